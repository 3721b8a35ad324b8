// The message box, with its Send and Stop buttons, the context meter and a place for a refusal.

import { iconButton, isSendKey, isTouch, onAction, growingBox } from "./dom.js";
import { showProblem } from "./notices.js";

export class Composer {
  /** `actions` has `send()`, `stop()` and `typed()`. */
  constructor(root, actions) {
    root.innerHTML = `
      <p class="problem scrolls" role="alert"></p>
      <div class="field text-box strip">
        <textarea aria-label="Message" placeholder="Write a message" rows="1" dir="auto"></textarea>
        ${iconButton("send", "Send", { primary: true })}${iconButton("stop", "Stop", { primary: true })}
      </div>
      <div class="under strip caption">
        <div class="context strip"><meter aria-label="Context used" high="0.75" optimum="0"></meter><span></span></div>
      </div>`;
    Object.assign(this, { root, field: root.querySelector("textarea"), typed: actions.typed });
    this.fit = growingBox(this.field);
    this.field.addEventListener("input", () => actions.typed());
    this.field.addEventListener("keydown", (event) => isSendKey(event) && actions.send());
    onAction(root.querySelector(".field"), actions);
    root.addEventListener("click", ({ target }) => target.closest("button") && this.focus());
  }

  get text() {
    return this.field.value;
  }

  set text(text) {
    this.field.value = text;
    this.fit();
    this.typed();
  }

  /** Put text back, ahead of anything typed since. */
  restore(text) {
    if (text !== this.text) this.text = [text, this.text].filter(Boolean).join("\n\n");
  }

  focus() {
    if (!isTouch()) this.field.focus({ preventScroll: true }); // or the keyboard would rise over the reply
  }

  set refusal(message) {
    showProblem(this.root.querySelector(".problem"), message);
  }

  /** Show how full the context was after a reply with these statistics. */
  set statistics(statistics) {
    const length = statistics?.prompt_tokens ? statistics.context_length : 0; // a remote model counts only at the end
    const used = length && Math.min(length, statistics.prompt_tokens + statistics.reply_tokens);
    const [meter, label] = this.root.querySelector(".context").children;
    meter.value = length && used / length;
    label.textContent = length ? `Context: ${used.toLocaleString("en")} of ${length.toLocaleString("en")} tokens` : "";
  }
}
