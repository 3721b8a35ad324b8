// One request at a time, answered in several transcripts. kit/channel.py is the other half.

const LOST = "The request did not complete. Try again.";

class Exchange {
  #lastId = 0;
  #request = null;

  /** `changed(update)` runs after every change. With `keepsPartial`, text that has arrived outlives a lost request. */
  constructor(root, composer, { changed, keepsPartial }) {
    Object.assign(this, { composer, changed, keepsPartial });
    root.addEventListener("lost", () => this.giveUp());
    watch("value", () => this.#receive(JSON.parse(JSON.stringify(props.value)))); // Gradio patches its own in place
  }

  get busy() {
    return Boolean(this.#request);
  }

  /** Enter during a reply does nothing, but right after Stop it must not be lost. */
  get acceptsMessage() {
    return !this.#request || this.#request.stopping;
  }

  /**
   * Each of `turns` is { name, transcript, index, message }: the turns from `index` on give way to a reply to
   * `message`. If the request is refused, they return and `giveBack` runs.
   */
  ask(turns, data, giveBack = () => {}) {
    for (const turn of turns) {
      const { transcript, index, message } = turn;
      // A blank message is about to be refused, and should not flash up first.
      turn.replaced = message.trim() ? transcript.splice(index, new ShownTurn(message)) : transcript.turns.slice(index);
    }
    this.#request = { id: ++this.#lastId, turns, giveBack, started: false, stopping: false, next: null };
    this.composer.refusal = "";
    this.changed();
    trigger("submit", { id: this.#request.id, ...data });
  }

  /** Run `next` once no reply is being written, stopping those that are. */
  interrupt(next = () => {}) {
    if (!this.#request) return next();
    if (this.#request.started && !this.#request.stopping) trigger("stop");
    Object.assign(this.#request, { stopping: true, next });
  }

  /** End a request that the server never will. */
  giveUp() {
    if (!this.#request) return;
    this.#request.next = null;
    if (!this.keepsPartial || !this.#request.started) return this.#refuse({ refusal: LOST });
    const lastTurns = this.#request.turns.map(({ transcript }) => transcript.turns.at(-1));
    for (const turn of lastTurns.filter((turn) => !turn.record.reply.ending)) {
      if (!turn.record.reply.text) turn.shown.notices = ""; // it is no longer loading or reading
      turn.abandon(LOST);
    }
    this.#finish();
  }

  #receive(update) {
    const request = this.#request;
    if (!request || update?.id !== request.id) return;
    if ("refusal" in update) return this.#refuse(update);
    // A Stop that overtook its request would find nothing to stop, so an early one waits until now.
    if (!request.started && request.stopping) trigger("stop");
    request.started = true;
    for (const turn of request.turns) {
      const shown = update.turns[turn.name];
      const text = JSON.stringify(shown);
      if (text !== turn.lastShown) turn.transcript.updateLast(shown); // each one forces a layout
      turn.lastShown = text;
    }
    if (update.done) this.#finish(update);
    else this.changed(update);
  }

  #refuse(update) {
    const request = this.#request;
    for (const { transcript, index, replaced } of request.turns) transcript.splice(index, ...replaced);
    // An empty refusal is a Stop that left nothing to show, and the visitor may have sent other words since.
    const { next } = request;
    request.next = null;
    this.composer.refusal = update.refusal;
    this.#finish(update);
    if (!update.refusal) next?.();
    if (!this.busy) request.giveBack();
  }

  #finish(update) {
    const { next } = this.#request;
    this.#request = null;
    this.changed(update);
    next?.();
  }
}
