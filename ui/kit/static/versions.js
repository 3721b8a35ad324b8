// A conversation is the list of turns that is shown. A turn may carry its other versions, as `earlier` and `later`:
// each is a list of turns too, that form of the turn and whatever followed it.

/** Every version of the conversation from `index` on, oldest first, and which of them is shown. */
function versionsAt(turns, index) {
  if (index === turns.length) return { all: [], shown: -1 };
  const { earlier = [], later = [], ...turn } = turns[index];
  return { all: [...earlier, [turn, ...turns.slice(index + 1)], ...later], shown: earlier.length };
}

function showing(turns, index, all, shown) {
  if (!all.length) return turns.slice(0, index);
  const [earlier, [first, ...rest], later] = [all.slice(0, shown), all[shown], all.slice(shown + 1)];
  const turn = { ...first, ...(earlier.length && { earlier }), ...(later.length && { later }) };
  return [...turns.slice(0, index), turn, ...rest];
}

export function versionCount(turn) {
  return turn ? 1 + (turn.earlier?.length ?? 0) + (turn.later?.length ?? 0) : 0;
}

export function switchVersion(turns, index, step) {
  const { all, shown } = versionsAt(turns, index);
  return all[shown + step] ? showing(turns, index, all, shown + step) : turns;
}

/** Show `turn` at `index`, as its newest version. An attempt at the same message that got no text is not kept. */
export function addVersion(turns, index, turn) {
  const blank = ([first, ...rest]) => !rest.length && !first.reply.text && first.message === turn.message;
  const kept = versionsAt(turns, index).all.filter((version) => !blank(version));
  return showing(turns, index, [...kept, [turn]], kept.length);
}

/** Without the last message and its replies. A version that has another message, or goes on, takes their place. */
export function withoutLast(turns) {
  const [index, { message }] = [turns.length - 1, turns.at(-1)];
  const kept = versionsAt(turns, index).all.filter(([first, ...rest]) => rest.length || first.message !== message);
  return showing(turns, index, kept, kept.length - 1);
}

/** As the server takes them: what is shown, and no more. */
export function bare(turns) {
  return turns.map(({ message, reply }) => ({ message, reply }));
}
