// One column of the side-by-side view: a model, the settings that the visitor gave it, and a conversation.

class Column {
  #about = { card: "", defaults: {}, formats: [], unsupported: {} }; // from the server's `describe`

  /** Each of `actions` gets this column first. */
  constructor({ model, settings }, offer, actions) {
    const own = Object.fromEntries(Object.entries(actions).map(([name, act]) => [name, act.bind(null, this)]));
    this.element = parseElement(`<section class="column-of">
      <header class="wrapping">
        <span class="letter tinted"></span><select class="text-box"></select>
        ${iconButton("stop", "Stop this column")}${iconButton("remove", "Remove column", { icon: "close" })}
        <p class="summary caption one-line"></p>
      </header>
      <div class="settings scrolls"></div><div class="about"></div><div class="transcript"></div>
    </section>`);
    this.select = this.#part("header select");
    this.select.append(...offer.models.map(([id, name]) => new Option(name, id)));
    chooseOption(this.select, model);
    this.select.addEventListener("change", () => own.choose());
    onAction(this.#part("header"), own);
    this.settings = settings;
    this.controls = new ColumnSettings(this.#part(".settings"), offer.sliders, own);
    this.transcript = new Transcript(this.#part(".transcript"), own);
  }

  get model() {
    return this.select.value;
  }

  get setup() {
    return { model: this.model, settings: this.#honoured };
  }

  /** The settings over the model's defaults. */
  get values() {
    return { ...this.#about.defaults, ...this.settings };
  }

  /** The settings that a remote model's server does not take are kept for the next model, but not sent. */
  get #honoured() {
    return Object.fromEntries(Object.entries(this.settings).filter(([name]) => !this.#about.unsupported[name]));
  }

  /** A model's own defaults and facts are known once it has loaded, so ask again after a reply. */
  async describe() {
    const { model } = this;
    const about = await server.describe(model).catch(() => null);
    if (!about || model !== this.model) return;
    this.#about = about;
    this.#part(".about").innerHTML = about.card;
  }

  show(name, busy) {
    this.name = name;
    this.element.ariaLabel = `Column ${name}`;
    this.select.ariaLabel = `Model ${name}`;
    this.#part(".letter").textContent = name;
    this.controls.show({ ...this.#about.defaults, ...this.#honoured }, this.#about);
    const summary = this.#part(".summary");
    const changed = (setting) => this.controls.values[setting] !== this.#about.defaults[setting];
    const leftOut = Object.keys(this.#about.unsupported).filter((setting) => setting in this.settings);
    const where = this.#about.remote ? "On another server · " : ""; // the card says so only until the first reply
    summary.textContent = summary.title = where + this.controls.summary(changed, leftOut);
    this.showProgress(busy);
  }

  showProgress(busy) {
    this.transcript.busy = busy;
    const reply = this.transcript.turns.at(-1)?.record.reply;
    this.#part('header [data-action="stop"]').hidden = !reply || Boolean(reply.ending);
    this.#part('[data-action="remove"]').disabled = busy;
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}
