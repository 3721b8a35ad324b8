// Shows one conversation: a list of turns (see conversation.py), which is replaced and never changed in place.

import { call } from "./channel.js";
import {
  copyText,
  growingBox,
  iconButton,
  isSendKey,
  morph,
  morphContent,
  onAction,
  parseElement,
  textElement,
} from "./dom.js";
import { notify } from "./notices.js";

export const ENDINGS = {
  finished: "Finished",
  token_limit: "Reached the token limit",
  context_full: "Filled the context",
  stopped: "Stopped",
  failed: "Failed",
};
const FOLLOW_MARGIN = 40; // scrolling down to within this many pixels of the end makes the view follow new text
const SENDING = { blocks: [], notices: '<div class="working">Sending…</div>', statistics: "" };
const drawings = new WeakMap(); // by reply: its HTML, from turn_view.py

/** The record of a turn that the server has drawn. */
export function drawn({ record, ...drawing }) {
  drawings.set(record.reply, drawing);
  return record;
}

/** A reply that the server will never end, with what has arrived. Without an error it was stopped. */
export function endedEarly(reply, error) {
  const ended = { ...reply, ending: error ? "failed" : "stopped", error: error || null };
  drawings.set(ended, { ...drawings.get(reply), notices: "" });
  return ended;
}

export class Transcript {
  turns = [];
  editing = null; // { index, original, text }
  #shown = [];
  #following = true;
  #lastTop = 0;

  /** `actions` is `Exchange.actionsFor`. Without it, turns can only be copied. */
  constructor(root, actions) {
    Object.assign(this, { root, actions });
    Object.assign(root, { className: "transcript scrolls", tabIndex: 0, role: "log", ariaLabel: "Conversation" });
    const at = (button) => this.#shown.findIndex(({ element }) => element.contains(button));
    onAction(root, {
      ...actions,
      "copy-message": (button) => copyText(this.turns[at(button)].message, button),
      "copy-reply": (button) => copyText(this.turns[at(button)].reply.text, button),
      "copy-code": (button) => copyText(button.closest("figure").querySelector("code").textContent, button),
      edit: (button) => this.#edit(at(button)),
    });
    root.addEventListener("scroll", () => this.#noticeScrolling());
    // A wheel scrolls a frame or two after its event, and an update in between would undo that.
    const leaveEnd = ({ deltaY }) => (this.#following &&= deltaY >= 0 || this.#lastTop === 0);
    root.addEventListener("wheel", leaveEnd, { passive: true });
    new ResizeObserver(() => this.#follow()).observe(root);
  }

  set busy(busy) {
    this.root.ariaBusy = busy;
  }

  /** With `live`, the last reply is about to be written. The view goes to the end, unless it is to `stay`. */
  show(turns, { live = false, stay = false } = {}) {
    if (live) drawings.set(turns.at(-1).reply, SENDING);
    this.turns = turns;
    this.#following ||= !stay;
    if (this.editing && turns[this.editing.index]?.message !== this.editing.original) this.#abandonEdit();
    this.#draw();
    this.#fetchDrawings();
  }

  updateLast(shown) {
    if (shown === this.lastUpdate) return; // drawing forces a layout
    this.lastUpdate = shown;
    this.#noticeScrolling(); // the scroll event may not have come yet
    this.turns = [...this.turns.slice(0, -1), { ...this.turns.at(-1), ...drawn(shown) }];
    this.#draw();
  }

  #draw() {
    for (const { element } of this.#shown.splice(this.turns.length)) element.remove();
    this.turns.forEach((turn, index) => (this.#shown[index] ??= new ShownTurn(this.root, this.actions)).update(turn));
    if ((this.editor?.editing ?? null) !== this.editing) this.#showEditor();
    this.#follow();
  }

  /** Stored turns are plain text until the server has drawn them, and stay so if it cannot. */
  async #fetchDrawings() {
    const turns = this.turns
      .filter(({ reply }) => !drawings.has(reply))
      .map(({ message, reply }) => ({ message, reply }));
    if (!turns.length) return;
    const answer = await call("draw", { turns });
    notify("draw", answer.refusal && `Replies are shown as plain text. ${answer.refusal}`, { problem: true });
    answer.drawings?.forEach((drawing, index) => drawings.set(turns[index].reply, drawing));
    this.#draw();
  }

  #edit(index) {
    this.#abandonEdit();
    const original = this.turns[index].message;
    this.editing = { index, original, text: original };
    this.#showEditor();
    this.editor.querySelector("textarea").focus();
  }

  /** What was typed goes to the message box. */
  #abandonEdit() {
    const { text, original } = this.editing ?? {};
    this.editing = null;
    if (text !== original) this.actions.rescue(text);
  }

  #showEditor() {
    this.editor?.remove();
    if (!this.editing) return (this.editor = null);
    const editor = (this.editor = parseElement(`<form class="editor text-box">
      <textarea aria-label="Edited message" rows="1" dir="auto"></textarea>
      <div class="strip"><button type="reset" class="choice">Cancel</button><button class="choice primary">Save and send</button></div>
    </form>`));
    const field = Object.assign(editor.firstElementChild, { value: this.editing.text });
    const keep = (editing) => {
      this.editing = editor.editing = editing;
      this.actions.changed();
    };
    editor.editing = this.editing;
    editor.onreset = () => (editor.remove(), keep(null));
    editor.onsubmit = (event) => (event.preventDefault(), this.actions.edit(this.editing.index, field.value));
    field.oninput = () => keep({ ...this.editing, text: field.value });
    field.onkeydown = (event) => {
      if (isSendKey(event)) editor.requestSubmit();
      if (event.key === "Escape") editor.reset();
    };
    this.#shown[this.editing.index].element.firstElementChild.append(editor);
    growingBox(field)();
  }

  #follow() {
    if (!this.#following) return;
    this.root.scrollTop = this.root.scrollHeight;
    this.#lastTop = this.root.scrollTop;
  }

  #noticeScrolling() {
    const { scrollTop, scrollHeight, clientHeight } = this.root;
    const below = scrollHeight - scrollTop - clientHeight;
    if (scrollTop < this.#lastTop && below > 1) this.#following = false;
    else if (scrollTop > this.#lastTop && below < FOLLOW_MARGIN) this.#following = true;
    this.#lastTop = scrollTop;
  }
}

class ShownTurn {
  #blocks = [];

  constructor(parent, editable) {
    const tool = (...button) => (editable ? iconButton(...button) : "");
    this.element = parent.appendChild(
      parseElement(`<article class="turn">
      <div class="asked">
        <div class="bubble" dir="auto"></div>
        <div class="tools">${iconButton("copy-message", "Copy message", { icon: "copy" })}${tool("edit", "Edit message")}</div>
      </div>
      <div class="reply">
        <div class="author"></div><div class="text" dir="auto"></div><div class="notices"></div>
        <div class="under spread">
          <ul class="statistics"></ul>
          <div class="tools">${iconButton("copy-reply", "Copy reply", { icon: "copy" })}${tool("retry", "Retry")}${tool("undo", "Undo")}</div>
        </div>
      </div>
    </article>`),
    );
  }

  update(turn) {
    const [{ message, reply }, drawing] = [turn, drawings.get(turn.reply)];
    if (turn === this.turn && drawing === this.drawing) return;
    const part = (name) => this.element.querySelector(`.${name}`);
    if (message !== this.turn?.message) part("bubble").textContent = message;
    Object.assign(this, { turn, drawing });
    const {
      blocks = [textElement("div", "plain", reply.text).outerHTML],
      notices = "",
      statistics = "",
    } = drawing ?? {};
    const text = part("text");
    blocks.forEach((html, index) => {
      if (index >= this.#blocks.length) text.append(parseElement(html));
      else if (html !== this.#blocks[index]) morph(text.children[index], parseElement(html));
    });
    while (text.children.length > blocks.length) text.lastElementChild.remove();
    this.#blocks = blocks;
    const problem = reply.error
      ? Object.assign(textElement("p", "problem", reply.error), { role: "alert" }).outerHTML
      : "";
    morphContent(part("notices"), notices + problem);
    morphContent(part("statistics"), statistics + (ENDINGS[reply.ending] ? `<li>${ENDINGS[reply.ending]}</li>` : ""));
    part("author").textContent = reply.model_name;
  }
}
