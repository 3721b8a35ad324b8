// The Playground's Chat prompt view.

import { call } from "../../kit/static/channel.js";
import { copyText, counted, iconButton, onAction, onShown, textElement } from "../../kit/static/dom.js";
import { post, receive } from "../../kit/static/mail.js";
import { showProblem } from "../../kit/static/notices.js";
import { Store } from "../../kit/static/store.js";
import { bare } from "../../kit/static/versions.js";
import { tokenLabel } from "./tokens.js";

const TYPING_PAUSE_MS = 200;

export async function start(root) {
  const [store, setup] = [
    new Store("chat-prompt"),
    await new Promise((resolve) => receive("playground setup", resolve)),
  ];
  root.innerHTML = `
    <div class="question stack">
      <textarea class="text-box" aria-label="Chat message" rows="2" dir="auto"></textarea>
      <p class="hint"><span></span><button type="button" class="action" data-action="load">Use the open chat</button>
        <button type="button" class="action" data-action="unload" hidden>Leave its turns out</button></p>
      <p class="note" role="status"></p><p class="problem" role="alert"></p>
    </div>
    <div class="result scrolls" hidden>
      <header class="strip"><h3>Prompt</h3>${iconButton("copy-text", "Copy prompt", { icon: "copy" })}</header>
      <pre class="well" role="group" aria-label="Exact prompt"></pre>
      <header class="strip"><h3>Tokens and ids</h3>${iconButton("copy-ids", "Copy ids", { icon: "copy" })}</header>
      <ol class="wrapping" aria-label="Prompt tokens"></ol>
    </div>
    <div class="controls wrapping">
      <button type="button" class="main primary" data-action="continue">Continue from this prompt</button>
      <div class="figures statistics"></div>
    </div>`;
  const part = (selector) => root.querySelector(selector);
  const field = Object.assign(part("textarea"), { value: store.get("message") ?? "Hello!", oninput: () => refresh() });
  let [turns, prompt, abort] = [store.get("turns") ?? [], null, null];

  function useChat(chat) {
    if (!chat.turns.length) return (part(".note").textContent = "The Chat tab has no messages yet.");
    field.value = chat.draft || field.value;
    setup.adopt(chat.setup);
    refresh(bare(chat.turns));
  }

  function refresh(chosen = turns) {
    store.set({ turns: (turns = chosen), message: field.value });
    const after = turns.length ? ` after ${counted(turns.length, "turn")}` : "";
    part(".hint span").textContent = `What a chat with this model and system prompt sends for this message${after}.`;
    part('[data-action="unload"]').hidden = !turns.length;
    root.ariaBusy = part('[data-action="continue"]').disabled = true;
    abort?.abort(); // an answer that is on its way is already out of date
    const own = (abort = new AbortController());
    const ask = async () => {
      const answer = await call(
        "preview",
        { setup: setup.sent, conversation: { turns }, message: field.value },
        { abort: own },
      );
      if (!own.signal.aborted) show(answer);
    };
    if (root.offsetParent) setTimeout(ask, TYPING_PAUSE_MS); // while hidden, it asks for nothing
  }

  function show(answer) {
    prompt = answer.tokens && answer;
    root.ariaBusy = false;
    part(".result").hidden = part('[data-action="continue"]').disabled = !prompt;
    showProblem(part(".problem"), answer.refusal);
    const leftOut = [
      answer.dropped_messages && `the oldest ${counted(answer.dropped_messages, "message")}`,
      answer.dropped_characters && `the first ${counted(answer.dropped_characters, "character")} of the message`,
    ].filter(Boolean);
    part(".note").textContent = leftOut.length ? `Left out to fit the context: ${leftOut.join(" and ")}.` : "";
    part(".figures").textContent = prompt
      ? `${prompt.tokens.length.toLocaleString("en")} of ${counted(prompt.context, "token")}`
      : "";
    if (!prompt) return;
    part("pre").textContent = prompt.text;
    const item = ({ id, bytes, control }) => {
      const token = textElement("li", control ? "token control" : "token", "");
      token.append(textElement("code", "", tokenLabel(bytes)), textElement("small", "", id));
      return token;
    };
    part("ol").replaceChildren(...prompt.tokens.map(item));
  }

  onAction(root, {
    load: () => post("open chat", useChat),
    unload: () => refresh([]),
    "copy-text": (button) => copyText(prompt.text, button),
    "copy-ids": (button) => copyText(JSON.stringify(prompt.tokens.map((token) => token.id)), button),
    continue: () => post("playground", { setups: [setup.own], tokens: prompt.tokens }),
  });
  addEventListener("setup-changed", () => refresh());
  onShown(root, () => root.ariaBusy !== "false" && refresh());
}
