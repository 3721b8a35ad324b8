// The editable text. A plain textarea, so that typing, input methods and screen readers work as ever, lies over a
// copy of its text in which each piece has its colour.

import { textElement } from "../../kit/static/dom.js";
import { likelihood, piecesOf } from "./tokens.js";

export class TextView {
  tokens = [];
  #pieces = [];
  #tail = ""; // the text from the first edit on, which has no tokens yet
  #chosen = null; // a token's index

  /** `actions` has `beforeEdit(deletes)`, `edited()` and `choose(tokenIndex | null)`. */
  constructor(root, actions) {
    root.innerHTML = `<div class="sheet"><div class="colours" aria-hidden="true" dir="auto"><span></span><i></i></div>
      <textarea aria-label="Text" dir="auto" rows="1" spellcheck="false"
        placeholder="Write the start of a text, and the model continues it."></textarea></div>`;
    this.root = root;
    this.actions = actions;
    this.field = root.querySelector("textarea");
    [this.spans, this.rest] = root.querySelector(".colours").children;
    this.field.addEventListener("input", () => this.#edit());
    root.addEventListener("click", ({ clientX, clientY }) => {
      const span = document.elementsFromPoint(clientX, clientY).find((found) => found.parentNode === this.spans);
      actions.choose(span ? this.#pieces[[...this.spans.children].indexOf(span)].start : this.#tokenAtCaret());
    });
    this.field.addEventListener("keyup", ({ key }) => {
      if (/^(Arrow|Home|End|Page)/.test(key)) actions.choose(this.#tokenAtCaret());
    });
  }

  /** As the model wrote it. The textarea cannot hold a carriage return, and shows a symbol in its place. */
  get text() {
    return this.#pieces.map((piece) => piece.text).join("") + this.#tail;
  }

  get tail() {
    return this.#tail;
  }

  set busy(busy) {
    this.field.readOnly = busy;
    this.#draw(Math.max(0, this.#pieces.length - 2));
  }

  show(tokens, tail = "") {
    [this.tokens, this.#tail] = [[...tokens], tail];
    this.#draw(0);
  }

  append(tokens) {
    const { scrollTop, scrollHeight, clientHeight } = this.root;
    this.tokens = this.tokens.concat(tokens);
    this.#draw(Math.max(0, this.#pieces.length - 2)); // new tokens can finish a character that joins a grapheme
    if (scrollHeight - scrollTop - clientHeight < 40) this.showEnd();
  }

  showEnd() {
    this.root.scrollTop = this.root.scrollHeight;
  }

  pieceOf(tokenIndex) {
    return this.#pieces.find(({ start, end }) => start <= tokenIndex && tokenIndex < end);
  }

  /** Outline the piece that holds this token, or none. */
  mark(tokenIndex) {
    this.#chosen = tokenIndex;
    this.spans.querySelector(".chosen")?.classList.remove("chosen");
    const span = tokenIndex === null ? null : this.spans.children[this.#pieces.indexOf(this.pieceOf(tokenIndex))];
    span?.classList.add("chosen");
    return span;
  }

  /** Group and draw the tokens again, from the piece at `from` on. */
  #draw(from) {
    const fresh = piecesOf(this.tokens, this.#pieces[from]?.start ?? 0, this.field.readOnly);
    this.#keepPieces(from);
    for (const piece of fresh) {
      this.#pieces.push(piece);
      this.spans.append(this.#span(piece));
    }
    this.rest.textContent = typeable(this.#tail);
    const shown = typeable(this.text);
    if (this.field.value !== shown) this.field.value = shown;
    this.mark(this.#chosen);
  }

  #keepPieces(count) {
    for (let extra = this.#pieces.splice(count).length; extra > 0; extra--) this.spans.lastChild.remove();
  }

  #span({ start, end, text }) {
    const tokens = this.tokens.slice(start, end);
    const span = textElement("span", "", typeable(text));
    const logprob = tokens.reduce((sum, token) => sum + token.logprob, 0);
    if (!Number.isNaN(logprob)) span.dataset.likelihood = likelihood(logprob);
    span.classList.toggle("branch", tokens.some((token) => token.branch));
    span.classList.toggle("line-end", text.startsWith("\n"));
    return span;
  }

  /** What follows an edit was predicted from other text, so only the pieces before it keep their tokens. */
  #edit() {
    const [old, before, after] = [this.text, typeable(this.text), this.field.value];
    const shortest = Math.min(before.length, after.length);
    let [head, foot] = [0, 0];
    while (head < shortest && before[head] === after[head]) head++;
    while (foot < shortest - head && before.at(-1 - foot) === after.at(-1 - foot)) foot++;
    const text = old.slice(0, head) + after.slice(head, after.length - foot) + old.slice(old.length - foot);

    this.actions.beforeEdit(before.length > head + foot);
    let [count, length] = [0, 0];
    while (count < this.#pieces.length && length + this.#pieces[count].text.length <= head) {
      length += this.#pieces[count++].text.length;
    }
    this.#keepPieces(count);
    this.tokens = text ? this.tokens.slice(0, this.#pieces.at(-1)?.end ?? 0) : [];
    this.#tail = text.slice(length);
    this.rest.textContent = typeable(this.#tail);
    if (!text) this.#keepPieces(0);
    this.actions.edited();
  }

  #tokenAtCaret() {
    let offset = 0;
    return this.#pieces.find(({ text }) => (offset += text.length) > this.field.selectionStart)?.start ?? null;
  }
}

/** Control characters as their symbols, which are of the same length. */
function typeable(text) {
  return text.replace(/[\0-\x08\x0b-\x1f]/g, (control) => String.fromCharCode(0x2400 + control.charCodeAt(0)));
}
