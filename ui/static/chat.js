// The Chat tab in the browser. Gradio runs this with `element`, `props`, `server`, `trigger` and `watch` in scope.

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
});
const library = new ChatLibrary(root, {
  transcript,
  interrupt,
  busy: () => Boolean(request || root.querySelector(".editor")),
  restoreSetup: (setup) => panel.restore(setup),
  shown: () => {
    composer.refusal = "";
    refresh();
    if (!transcript.turns.length) composer.focus();
  },
});
const panel = new SetupChannel(({ linked, prompt }) => {
  if (linked && !library.unsaved) library.startNew();
  if (linked && composer.text !== prompt) composer.restore(prompt);
  if (library.unsaved) library.save();
  library.catchUp();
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
  if (!request) return panel.whenSet(next);
  if (request.started && !request.stopping) trigger("stop");
  Object.assign(request, { stopping: true, next });
}

function undo(index) {
  composer.restore(transcript.turns[index].record.message);
  composer.focus();
  transcript.splice(index);
  composer.refusal = "";
  library.save();
  refresh();
}

function show({ turn, setup }) {
  // A Stop that overtook its request would find nothing to stop, so an early one waits until now.
  if (!request.started && request.stopping) trigger("stop");
  Object.assign(request, { started: true, setup });
  transcript.updateLast(turn);
  if (turn.record.reply.ending) finish();
  else refresh();
}

function refuse(message) {
  transcript.splice(request.index, ...request.replaced);
  request.giveBack();
  composer.refusal = message;
  request.next = () => {}; // a waiting Send would send the refused text again
  request.setup = null; // there is nothing new to save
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
  const { next, setup } = request;
  request = null;
  if (setup) library.save(setup);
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
  else show(update);
});

element.addEventListener("lost", giveUp);

// Gradio reloads the page after any dropped connection, which must not cost the conversation or the draft.
addEventListener("pagehide", () => {
  giveUp();
  const chat = { ...library.chat, turns: [] };
  remember(STORAGE_KEY, { transcript: transcript.snapshot(), draft: composer.text, chat, unsaved: library.unsaved });
  remember(`${STORAGE_KEY}.setup`, chat.setup);
});

// The Playground shows the prompt that this chat would send.
addEventListener("open-chat-wanted", ({ detail: give }) => give({ ...library.current, draft: composer.text }));

root.addEventListener("click", ({ target }) => {
  if (!request && target.matches(".examples button")) interrupt(() => send(target.textContent));
});

recall(STORAGE_KEY, (saved) => {
  transcript.restore(saved.transcript);
  composer.restore(saved.draft);
  Object.assign(library, { chat: saved.chat ?? library.chat, unsaved: saved.unsaved });
});
library.draw();
refresh();
composer.focus();
