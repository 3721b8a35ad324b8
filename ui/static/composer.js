// The message box, with its Send, Stop and Clear buttons, the context meter and a place for a refusal.

class Composer {
  /** `actions` has `send()`, `stop()` and `clear()`. */
  constructor(root, actions) {
    root.innerHTML = `
      <p class="problem" role="alert"></p>
      <div class="field text-box strip">
        <textarea aria-label="Message" placeholder="Write a message" rows="1" dir="auto"></textarea>
        ${iconButton("send", "Send", { primary: true })}${iconButton("stop", "Stop", { primary: true })}
      </div>
      <div class="under spread caption">
        <div class="context strip"><meter aria-label="Context used" high="0.75" optimum="0"></meter><span></span></div>
        ${iconButton("clear", "Clear", { showLabel: true })}
      </div>`;
    this.root = root;
    this.field = root.querySelector("textarea");
    this.field.addEventListener("input", () => fitHeight(this.field));
    // Text that was put in while the box was hidden could not be measured.
    new IntersectionObserver(() => fitHeight(this.field)).observe(root);
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Escape") actions.stop();
      if (!isSendKey(event)) return;
      event.preventDefault();
      actions.send();
    });
    root.addEventListener("click", ({ target, detail: clicks }) => {
      const action = target.closest("[data-action]")?.dataset.action;
      // Send and Stop take turns in one place, so a double click must not press both.
      if (!action || clicks > 1) return;
      actions[action]();
      this.focus();
    });
  }

  get text() {
    return this.field.value;
  }

  /** Empty the box and return what it held. */
  take() {
    const text = this.text;
    this.field.value = "";
    fitHeight(this.field);
    return text;
  }

  /** Put text back, ahead of anything typed since. */
  restore(text) {
    this.field.value = [text, this.field.value].filter(Boolean).join("\n\n");
    fitHeight(this.field);
  }

  focus() {
    // On a phone this would raise the keyboard over the reply.
    if (!matchMedia("(pointer: coarse)").matches) this.field.focus({ preventScroll: true });
  }

  set busy(busy) {
    this.root.classList.toggle("busy", busy);
  }

  set refusal(message) {
    this.root.querySelector(".problem").textContent = message;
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
