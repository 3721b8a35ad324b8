// The Playground's Chat prompt view. Gradio runs this with `element`, `props`, `trigger` and `watch` in scope.

const TYPING_PAUSE_MILLISECONDS = 200;

const root = element.querySelector(".chat-prompt");
root.innerHTML = `
  <div class="question">
    <textarea class="text-box" aria-label="Chat message" rows="2" dir="auto">Hello!</textarea>
    <p class="hint"><span></span><button type="button" data-action="load">Use the open chat</button>
      <button type="button" data-action="unload" hidden>Leave its turns out</button></p>
    <p class="note" role="status" hidden></p><p class="problem" role="alert" hidden></p>
  </div>
  <div class="result scrolls">
    <header><h3>Prompt</h3>${iconButton("copy-text", "Copy prompt", { icon: "copy" })}</header>
    <pre class="well" aria-label="Exact prompt"></pre>
    <header><h3>Tokens and ids</h3>${iconButton("copy-ids", "Copy ids", { icon: "copy" })}</header>
    <ol class="wrapping" aria-label="Prompt tokens"></ol>
  </div>
  <div class="controls wrapping">
    <button type="button" class="main primary" data-action="continue">Continue from this prompt</button>
    <div class="figures statistics"></div>
  </div>`;
const part = (selector) => root.querySelector(selector);
const panel = new SetupChannel();
let turns = [];
let prompt = null;
let lastId = 0;
let timer = null;

const actions = {
  load: () => dispatchEvent(new CustomEvent("open-chat-wanted", { detail: useChat })),
  unload: () => setTurns([]),
  "copy-text": (button) => copyText(prompt.text, button),
  "copy-ids": (button) => copyText(JSON.stringify(prompt.tokens.map((token) => token.id)), button),
  continue: () => {
    document.querySelector('#playground-views [data-tab-id="text"]').click();
    dispatchEvent(new CustomEvent("playground-continue", { detail: prompt }));
  },
};

function useChat(chat) {
  if (!chat.turns.length) return say(".note", "The Chat tab has no messages yet.");
  if (chat.draft) part("textarea").value = chat.draft;
  panel.restore(chat.setup);
  setTurns(chat.turns);
}

function setTurns(chosen) {
  turns = chosen;
  const after = turns.length ? ` after ${counted(turns.length, "turn")}` : "";
  part(".hint span").textContent = `What a chat with this model and system prompt sends for this message${after}.`;
  part('[data-action="unload"]').hidden = !turns.length;
  refresh();
}

function refresh() {
  clearTimeout(timer);
  lastId++; // an answer that is on its way is already out of date
  root.ariaBusy = part('[data-action="continue"]').disabled = true;
  const ask = () => trigger("submit", { id: lastId, conversation: { turns }, message: part("textarea").value });
  if (root.offsetParent) timer = setTimeout(() => panel.whenSet(ask), TYPING_PAUSE_MILLISECONDS);
}

function say(selector, text) {
  Object.assign(part(selector), { textContent: text ?? "", hidden: !text });
}

function show(answer) {
  prompt = answer.prompt && JSON.parse(answer.prompt);
  root.ariaBusy = false;
  part(".result").hidden = part('[data-action="continue"]').disabled = !prompt;
  say(".problem", answer.refusal);
  const leftOut = [
    prompt?.dropped_messages && `the oldest ${counted(prompt.dropped_messages, "message")}`,
    prompt?.dropped_characters && `the first ${counted(prompt.dropped_characters, "character")} of the message`,
  ].filter(Boolean);
  say(".note", leftOut.length ? `Left out to fit the context: ${leftOut.join(" and ")}.` : "");
  const used = prompt?.tokens.length.toLocaleString("en");
  part(".figures").textContent = prompt ? `${used} of ${counted(prompt.context, "token")}` : "";
  if (!prompt) return;
  part("pre").textContent = prompt.text;
  part("ol").replaceChildren(
    ...prompt.tokens.map(({ id, bytes, control }) => {
      const item = textElement("li", control ? "token control" : "token", "");
      item.append(textElement("code", "", tokenLabel(bytes)), textElement("small", "", id));
      return item;
    }),
  );
}

watch("value", () => props.value.id === lastId && show(JSON.parse(JSON.stringify(props.value))));
element.addEventListener("lost", () => show({ refusal: "The request did not complete. Type to try again." }));
root.addEventListener("input", refresh);
root.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action]");
  if (button) actions[button.dataset.action](button);
});
addEventListener("playground-setup-changed", refresh);
// While it is hidden the view asks for nothing, and catches up when it shows again.
const catchUp = (entries) => entries.at(-1).isIntersecting && root.ariaBusy === "true" && refresh();
new IntersectionObserver(catchUp).observe(root);
part(".result").hidden = true;
setTurns([]);
