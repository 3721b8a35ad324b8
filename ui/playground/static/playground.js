// The Playground's Text view. Gradio runs this with `element`, `props`, `trigger` and `watch` in scope.

const STORAGE_KEY = "terrarium.playground";
const DRAFT_VERSION = 1;
const UNDO_STEPS = 50;
const LOST = "The request did not complete. Try again.";
const ENDINGS = {
  finished: "Finished",
  token_limit: "Reached the token limit",
  context_full: "Filled the context",
  stopped: "Stopped",
  failed: "Failed",
};
const EXAMPLES = ["Once upon a time, at the edge of a forest,", "The capital of France is", "def fibonacci(n):"];

const root = element.querySelector(".playground");
root.innerHTML = `
  <div class="page scrolls"></div>
  <aside class="inspector scrolls" aria-label="Token"></aside>
  <div class="examples wrapping">
    ${EXAMPLES.map((example) => `<button type="button" class="choice">${example}</button>`).join("")}
  </div>
  <div class="controls wrapping">
    <p class="note" role="status" hidden></p><p class="problem" role="alert" hidden></p>
    <button type="button" class="main primary" data-action="continue" title="Ctrl+Enter">Continue</button>
    <button type="button" class="main primary" data-action="stop" title="Esc">Stop</button>
    ${iconButton("inspect", "Inspect", { showLabel: true })}
    ${iconButton("undo", "Undo")}${iconButton("redo", "Redo")}${iconButton("copy", "Copy text")}
    ${iconButton("clear", "Clear text")}
    <div class="figures statistics"></div>
  </div>`;
const control = (action) => root.querySelector(`.controls [data-action="${action}"]`);
control("inspect").title = "Colour the text without continuing it";

let source = null; // { model, scored } while the view's tokens are the whole text, and null once it is edited
let tokensModel = null; // whose ids the view's tokens are, edited or not
let setup = null; // of the last request, kept through a reload
let request = null; // the one in flight
let lastId = 0;
let chosen = null;
let remote = false; // whether the chosen model is, which leaves nothing to do here
const [past, future] = [[], []];

const view = new TextView(root.querySelector(".page"), {
  beforeEdit: () => (source || future.length) && checkpoint(),
  edited: () => {
    source = null;
    choose(null);
    report({});
  },
  choose,
});
const inspector = new Inspector(root.querySelector(".inspector"), {
  choose,
  branch: (index, token) => {
    const tokens = [...view.tokens.slice(0, index), token];
    interrupt(() => run(true, { tokens, source: { model: tokensModel, scored: true } }));
  },
});
const panel = new SetupChannel(({ linked, prompt }) => {
  if (linked && prompt) replace({ tail: prompt });
});

const actions = {
  continue: () => (!request || request.stopping) && interrupt(() => run(true)),
  inspect: () => interrupt(() => run(false)),
  stop: () => request && interrupt(() => {}),
  undo: () => interrupt(() => travel(past, future)),
  redo: () => interrupt(() => travel(future, past)),
  copy: (button) => copyText(view.text, button),
  clear: () => interrupt(() => replace({})),
};

function draft() {
  return { tokens: view.tokens, tail: view.tail, source, model: tokensModel };
}

function show({ tokens = [], tail = "", source: from = null, model = from?.model }) {
  [source, tokensModel] = [from, model];
  view.show(tokens, tail);
  choose(chosen < tokens.length ? chosen : null);
}

function checkpoint(saved = draft()) {
  past.push(saved);
  past.splice(0, past.length - UNDO_STEPS);
  future.length = 0;
}

function replace(next) {
  checkpoint();
  chosen = null;
  show(next);
  report({});
}

function travel(from, to) {
  if (!from.length) return;
  to.push(draft());
  show(from.pop());
  report({});
}

function choose(index, { reveal = false } = {}) {
  chosen = index;
  const span = view.mark(index);
  if (reveal) span?.scrollIntoView({ block: "nearest" });
  inspector.show(view.tokens, index, view.pieceOf(index));
}

/** Score the text, and with `write` continue it. `start` first takes the text's place, until the request is refused. */
function run(write, start) {
  if (remote) return;
  const before = draft();
  if (start) show(start);
  else view.showEnd();
  request = { id: ++lastId, before, write, read: 0, started: false, stopping: false, changed: Boolean(start) };
  report({ status: '<div class="working">Sending…</div>' });
  const ids = source && view.tokens.map((token) => token.id);
  trigger("submit", { id: request.id, write, passage: { text: view.text, ids, ...source } });
}

/** Run `next` once nothing is being written, stopping what is. */
function interrupt(next) {
  if (!request) return panel.whenSet(next);
  if (request.started && !request.stopping) trigger("stop");
  Object.assign(request, { stopping: true, next });
}

function update(state) {
  // A Stop that overtook its request would find nothing to stop, so an early one waits until now.
  if (!request.started && request.stopping) trigger("stop");
  request.started = true;
  setup = state.setup;
  const tokens = state.tokens.slice(request.read).split("\n").slice(0, -1).map((line) => JSON.parse(line));
  if (tokens.length) {
    if (request.read || state.appends) view.append(tokens);
    else {
      chosen = null;
      show({ tokens, source: { model: state.model, scored: true } });
      view.showEnd();
    }
    Object.assign(request, { read: state.tokens.length, changed: true });
    inspector.count = view.tokens.length;
  }
  if (state.ending) finish(state);
  else report(state);
}

function refuse(error) {
  show(request.before);
  Object.assign(request, { changed: false, next: null });
  finish({ error });
}

/** End a request that the server never will. */
function giveUp() {
  if (request?.read) finish({ ending: "failed", error: LOST });
  else if (request) refuse(LOST);
}

function finish(state) {
  const { next, changed, before, write } = request;
  request = null;
  if (changed) checkpoint(before);
  report(write || state.ending !== "finished" ? state : { notes: state.notes });
  next?.();
}

/** Bring the controls up to date, and show a request's `status` (HTML), `notes`, `error` and figures. */
function report({ status, notes, error, written, rate, ending }) {
  root.classList.toggle("busy", Boolean(request));
  if (view.field.readOnly !== Boolean(request)) view.busy = Boolean(request);
  root.classList.toggle("blank", !request && !view.text);
  [control("undo").disabled, control("redo").disabled] = [!past.length, !future.length];
  for (const button of [control("continue"), control("inspect"), ...root.querySelectorAll(".examples button")]) {
    button.disabled = remote;
  }
  for (const [selector, text] of [[".note", remote ? props.remote_note : notes], [".problem", error]]) {
    Object.assign(root.querySelector(`.controls ${selector}`), { textContent: text ?? "", hidden: !text });
  }
  const scored = source ? view.tokens.filter((token) => "logprob" in token) : [];
  const perplexity = Math.exp(-scored.reduce((sum, token) => sum + token.logprob, 0) / scored.length);
  const rounded = perplexity < 1e6 ? perplexity.toLocaleString("en", { maximumSignificantDigits: 3 }) : "over 1M";
  const figures = [
    source && counted(view.tokens.length, "token") + (written ? `, ${written.toLocaleString("en")} new` : ""),
    scored.length && `Perplexity ${rounded}`,
    rate && `${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`,
    ENDINGS[ending],
  ];
  const listed = figures.filter(Boolean).map((figure) => `<span>${figure}</span>`);
  morphContent(root.querySelector(".figures"), status || listed.join(""));
}

watch("value", () => {
  const state = { ...props.value };
  if (!request || state.id !== request.id) return;
  if (state.refusal) refuse(state.refusal);
  else update(state);
});
element.addEventListener("lost", giveUp);

const modelPanel = element.closest("#playground-tab").querySelector(".model-panel");
function followCard() {
  if (remote === Boolean(modelPanel.querySelector(".model-card[data-remote]"))) return;
  remote = !remote;
  report({});
}
new MutationObserver(followCard).observe(modelPanel, { subtree: true, childList: true, attributeFilter: ["data-remote"] });

root.addEventListener("click", ({ target, detail: clicks }) => {
  const button = target.closest(".controls [data-action]");
  // Continue and Stop take turns in one place, so a double click must not press both.
  if (button && !(clicks > 1 && button.matches(".primary"))) actions[button.dataset.action](button);
  if (target.matches(".examples button")) interrupt(() => run(true, { tail: target.textContent }));
});
root.addEventListener("keydown", (event) => {
  if (event.key === "Escape") actions.stop();
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  actions.continue();
});
addEventListener("playground-continue", ({ detail: { model, tokens } }) => {
  interrupt(() => run(true, { tokens, source: { model, scored: false } }));
});

addEventListener("pagehide", () => {
  giveUp();
  // The text is kept apart, and first, because the tokens of a long one may not fit.
  remember(`${STORAGE_KEY}.text`, view.text);
  remember(`${STORAGE_KEY}.setup`, setup);
  remember(STORAGE_KEY, { version: DRAFT_VERSION, ...draft() });
});
recall(`${STORAGE_KEY}.text`, (tail) => show({ tail }));
recall(`${STORAGE_KEY}.setup`, (saved) => (setup = saved));
recall(STORAGE_KEY, (saved) => saved.version === DRAFT_VERSION && show(saved));
report({});
followCard();
