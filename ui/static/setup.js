// The browser's half of setup_panel.py. It needs Gradio's `element`, `props`, `trigger` and `watch` in scope.

class SetupChannel {
  #lastId = 0;
  #pending = null; // the id of the answer that the panel still waits for
  #next = null;

  /** With `begin`, wait for what the page was opened with, and call `begin({ linked, prompt })` once. */
  constructor(begin) {
    this.begin = begin;
    this.#pending = begin ? "begun" : null;
    watch("value", () => this.#hear());
    element.addEventListener("lost", () => this.#settle());
    queueMicrotask(() => this.#hear()); // a tab that is opened late already has its answer
  }

  /** Set the panel's model, system prompt and settings. */
  restore(setup) {
    if (!setup) return;
    this.#pending = ++this.#lastId;
    trigger("restore", { id: this.#lastId, setup });
  }

  /** Run `next` once the panel is set, since a request reads the panel. Only the latest one waits. */
  whenSet(next) {
    if (this.#pending) this.#next = next;
    else next();
  }

  #hear() {
    const { begun, restored } = props.value || {};
    if (begun && this.begin) {
      const begin = this.begin;
      this.begin = null;
      begin(begun);
      setTimeout(() => trigger("ready")); // by then the panel's controls hold their new values
    }
    const answered = begun ? "begun" : restored;
    if (this.#pending) setTimeout(() => this.#pending === answered && this.#settle());
  }

  #settle() {
    const next = this.#next;
    this.#pending = this.#next = null;
    next?.();
  }
}
