// The way back from whatever destroys something.

import { notify } from "./notices.js";

const MOST_STEPS = 50;

/** A step is a function that reverses a change. It may return the step that reverses it in turn, for Redo. */
export class Undo {
  past = [];
  future = [];

  /** With a `message`, the step is offered in a notice. A step that returns false has failed, and stays. */
  record(step, message) {
    this.past = [...this.past.slice(1 - MOST_STEPS), { step, message }];
    this.future = [];
    this.#offer();
  }

  undo() {
    this.#travel(this.past, this.future);
  }

  redo() {
    this.#travel(this.future, this.past);
  }

  /** Call it when new work has been done, which the steps would destroy. */
  forget() {
    [this.past, this.future] = [[], []];
    this.#offer();
  }

  #travel(from, to) {
    const step = from.at(-1)?.step() ?? null;
    if (step === false) return;
    from.pop();
    if (step) to.push({ step });
    this.#offer();
  }

  #offer() {
    notify(this, this.past.at(-1)?.message, { label: "Restore", action: () => this.undo() });
  }
}
