// The Chat tab in the browser. Gradio runs this with `element`, `props`, `trigger` and `watch` in scope.

const LOST = "The request did not complete. Try again.";
const STORAGE_KEY = "terrarium.chat";

const root = element.querySelector(".chat");
let lastId = 0;
let request = null; // the one in flight

const transcript = new Transcript(root.querySelector(".transcript"), {
  retry: (index) => interrupt(() => ask(index, transcript.turns[index].record.message, () => {})),
  edit: (index, text) => interrupt(() => ask(index, text, () => transcript.openEditor(index, text))),
  undo: (index) => interrupt(() => undo(index)),
});
const composer = new Composer(root.querySelector(".composer"), {
  // Enter during a reply does nothing, but right after Stop it must not be lost.
  send: () => (!request || request.stopping) && interrupt(() => send(composer.take())),
  stop: () => request && interrupt(() => {}),
  clear: () => interrupt(() => cutTo(0)),
});

function send(text) {
  ask(transcript.turns.length, text, () => composer.restore(text));
}

/** Replace the turns from `index` on with a reply to `message`. If it is refused, they return and `giveBack` runs. */
function ask(index, message, giveBack) {
  const conversation = transcript.record(index);
  // A blank message is about to be refused, and should not flash up first.
  const replaced = message.trim() ? transcript.splice(index, new ShownTurn(message)) : transcript.turns.slice(index);
  request = { id: ++lastId, index, replaced, giveBack, started: false, stopping: false, next: () => {} };
  composer.refusal = "";
  refresh();
  trigger("submit", { id: request.id, conversation, message });
}

/** Run `next` once no reply is being written, stopping the one that is. */
function interrupt(next) {
  if (!request) return next();
  if (request.started && !request.stopping) trigger("stop");
  Object.assign(request, { stopping: true, next });
}

function undo(index) {
  composer.restore(transcript.turns[index].record.message);
  composer.focus();
  cutTo(index);
}

function cutTo(count) {
  transcript.splice(count);
  composer.refusal = "";
  refresh();
}

function show(turn) {
  // A Stop that overtook its request would find nothing to stop, so an early one waits until now.
  if (!request.started && request.stopping) trigger("stop");
  request.started = true;
  transcript.updateLast(turn);
  if (turn.record.reply.ending) finish();
  else refresh();
}

function refuse(message) {
  transcript.splice(request.index, ...request.replaced);
  request.giveBack();
  composer.refusal = message;
  request.next = () => {}; // a waiting Send would send the refused text again
  finish();
}

/** End a request that the server never will. */
function giveUp() {
  if (!request) return;
  const turn = transcript.turns[request.index];
  if (!request.started || !turn.record.reply.text) return refuse(LOST);
  turn.abandon(LOST);
  request.next = () => {};
  finish();
}

function finish() {
  const { next } = request;
  request = null;
  refresh();
  next();
}

function refresh() {
  transcript.busy = composer.busy = Boolean(request);
  const measured = transcript.turns.findLast((turn) => turn.record.reply?.statistics.context_length);
  composer.statistics = measured?.record.reply.statistics;
}

watch("value", () => {
  const update = JSON.parse(JSON.stringify(props.value)); // a copy: Gradio patches its own in place
  if (!request || update.id !== request.id) return;
  if (update.refusal) refuse(update.refusal);
  else show(update.turn);
});

root.addEventListener("lost", giveUp);

// Gradio reloads the page after any dropped connection, which must not cost the conversation or the draft.
addEventListener("pagehide", () => {
  giveUp();
  withStorage((storage) => {
    storage.removeItem(STORAGE_KEY); // if the new one is too large, the old one must not come back in its place
    storage.setItem(STORAGE_KEY, JSON.stringify({ transcript: transcript.snapshot(), draft: composer.text }));
  });
});

root.addEventListener("click", ({ target }) => {
  if (!request && target.matches(".examples button")) send(target.textContent);
});

withStorage((storage) => {
  const saved = JSON.parse(storage.getItem(STORAGE_KEY));
  if (!saved) return;
  transcript.restore(saved.transcript);
  composer.restore(saved.draft);
});
refresh();
composer.focus();
