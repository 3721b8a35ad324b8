// One turn's elements, changed in place as its reply grows. transcript.js handles its buttons.

import { iconButton, morph, morphContent, parseElement, textElement } from "./dom.js";
import { versionCount } from "./versions.js";

export const ENDINGS = {
  finished: "Finished",
  token_limit: "Reached the token limit",
  context_full: "Filled the context",
  stopped: "Stopped",
  failed: "Failed",
};
const PAGER = `<div class="versions strip caption" role="group" aria-label="Versions">
  ${iconButton("previous", "Previous version", { repeats: true })}<span></span>${iconButton("next", "Next version", { repeats: true })}
</div>`;
const REPLY_TOOLS = [
  iconButton("edit-reply", "Edit reply", { icon: "edit" }),
  iconButton("inspect", "Open in the Playground"),
  iconButton("compare", "Open the prompt in Compare"),
  iconButton("redo", "Retry from here", { icon: "retry" }),
  iconButton("retry", "Retry"),
  iconButton("undo", "Undo"),
].join("");

export class ShownTurn {
  #blocks = [];

  constructor(parent, editable) {
    const own = (html) => (editable ? html : "");
    this.element = parent.appendChild(
      parseElement(`<article class="turn">
      <div class="asked">
        <div class="bubble" dir="auto"></div>
        <div class="tools">${iconButton("copy-message", "Copy message", { icon: "copy" })}${own(iconButton("edit", "Edit message"))}</div>
      </div>
      <div class="reply">
        <div class="author"></div><div class="text" dir="auto"></div><div class="notices"></div>
        <div class="under wrapping">
          <ul class="statistics"></ul>${own(iconButton("continue", "Continue", { showLabel: true }))}
          <div class="end strip">
            <div class="tools">${iconButton("copy-reply", "Copy reply", { icon: "copy" })}${own(REPLY_TOOLS)}</div>${own(PAGER)}
          </div>
        </div>
      </div>
    </article>`),
    );
  }

  /** Without a `drawing`, the reply is plain text. */
  update(turn, drawing) {
    if (turn === this.turn && drawing === this.drawing) return;
    const { message, reply, prefilled } = turn;
    if (message !== this.turn?.message) this.#part(".bubble").textContent = message;
    Object.assign(this, { turn, drawing });
    const { blocks, notices = "", statistics = "" } = drawing ?? {};
    this.#showBlocks(blocks ?? (reply.text ? [textElement("div", "plain", reply.text).outerHTML] : []));
    const problem = reply.error && Object.assign(textElement("p", "problem", reply.error), { role: "alert" }).outerHTML;
    morphContent(this.#part(".notices"), notices + (problem || ""));
    const facts = [prefilled && "From a given start", ENDINGS[reply.ending]].filter(Boolean);
    morphContent(this.#part(".statistics"), statistics + facts.map((fact) => `<li>${fact}</li>`).join(""));
    this.#part(".author").textContent = reply.model_name;
    this.element.classList.toggle("unfinished", Boolean(reply.text) && reply.ending !== "finished");
    if (this.#part(".versions")) this.#showPager(turn);
  }

  #showBlocks(blocks) {
    const text = this.#part(".text");
    blocks.forEach((html, index) => {
      if (index >= this.#blocks.length) text.append(parseElement(html));
      else if (html !== this.#blocks[index]) morph(text.children[index], parseElement(html));
    });
    while (text.children.length > blocks.length) text.lastElementChild.remove();
    this.#blocks = blocks;
  }

  #showPager(turn) {
    const [previous, label, next] = this.#part(".versions").children;
    const [shown, count] = [(turn.earlier?.length ?? 0) + 1, versionCount(turn)];
    this.#part(".versions").hidden = count === 1;
    label.textContent = `${shown}/${count}`;
    [previous.ariaDisabled, next.ariaDisabled] = [shown === 1, shown === count]; // `disabled` would drop the focus
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}
