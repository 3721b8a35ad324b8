// What every desk does in the browser. Gradio runs this with `element`, `props`, `trigger` and `watch` in scope.

const LOST = "The request did not complete. Try again.";
const STORED_VERSION = 1;

Object.assign(ICONS, {
  upload: "M12 15V4M7 9l5-5 5 5M4 16v4h16v-4",
  download: "M12 4v11M7 10l5 5 5-5M4 16v4h16v-4",
  example: "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3",
});

class Desk {
  /** `show(results)` draws what the server sent. */
  constructor({ mode, verb, example, show }) {
    Object.assign(this, { mode, example, draw: show, root: element.querySelector(".desk") });
    this.request = null; // the one in flight
    this.lastId = 0;
    this.results = null;
    this.find(".tools").insertAdjacentHTML(
      "afterbegin",
      iconButton("upload", "Upload", { showLabel: true }) +
        (example ? iconButton("example", "Example", { showLabel: true }) : ""),
    );
    this.find(".tools").insertAdjacentHTML(
      "beforeend",
      `<input type="file" hidden><button type="button" class="main primary" data-action="start">${verb}</button>
       <button type="button" class="main primary" data-action="stop">Stop</button>`,
    );
    this.find(".outcome").innerHTML =
      '<p class="problem" role="alert"></p><p class="remark hint"></p><div class="progress"></div>';
    [this.field, this.format] = [this.find("textarea"), this.find(".tools select")];
    this.fields = [...this.root.querySelectorAll("[name]")];
    this.listen();
    this.keepThroughReload(`terrarium.evaluate.${mode}`);
    watch("value", () => this.receive(props.value));
    this.receive(props.value); // a link may have been read before this tab was built
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  listen() {
    const [picker, entry] = [this.find("[type=file]"), this.find(".entry")];
    const actions = {
      start: () => this.start(),
      stop: () => this.stop(),
      upload: () => picker.click(),
      example: () => this.fill({ text: this.example }),
    };
    // Start and Stop take turns in one place, so a double click must not press both.
    entry.addEventListener("click", ({ target, detail: clicks }) => {
      if (clicks < 2) actions[target.closest("[data-action]")?.dataset.action]?.();
    });
    picker.addEventListener("change", () => {
      this.upload(picker.files[0]);
      picker.value = ""; // so that the same file can be chosen again once it is mended
    });
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.start();
      if (event.key === "Escape") this.stop();
    });
    entry.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
    entry.addEventListener("drop", (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      this.upload(event.dataTransfer.files[0]);
    });
    this.root.addEventListener("lost", () => this.request && this.finish(LOST));
  }

  /** Gradio reloads the page after any dropped connection, which must not cost the text or the results. */
  keepThroughReload(key) {
    recall(`${key}.results`, (saved) => saved.version === STORED_VERSION && this.show(saved.results));
    recall(key, (saved) => {
      if (saved.version !== STORED_VERSION) return;
      this.fill(saved);
      this.setFields(saved.fields);
      if (saved.chosen) this.choose();
      if (saved.interrupted) this.finish("The page was reloaded, which ended this run.");
    });
    addEventListener("pagehide", () => {
      const [version, interrupted] = [STORED_VERSION, this.request?.started];
      remember(key, { version, ...this.content, chosen: this.choice.checked, interrupted });
      remember(`${key}.results`, this.results && { version, results: this.results });
    });
  }

  get content() {
    const fields = Object.fromEntries(this.fields.map(({ name, value }) => [name, value]));
    return { text: this.field.value, format: this.format?.value ?? "", fields };
  }

  setFields(values = {}) {
    for (const field of this.fields.filter(({ name }) => name in values)) {
      if (field.options) chooseOption(field, values[field.name]);
      else field.value = values[field.name];
    }
  }

  get choice() {
    return document.querySelector(`.desks .modes [value="${this.mode}"]`);
  }

  /** The switch is another component, which may be built a moment after this one. */
  choose() {
    if (this.choice) this.choice.checked = true;
    else requestAnimationFrame(() => this.choose());
  }

  fill({ text, format = "", remark = "" }) {
    this.field.value = text;
    if (this.format) this.format.value = format;
    this.find(".remark").textContent = remark;
  }

  begin() {
    this.request = { id: ++this.lastId, started: false, stopping: false };
    this.find(".outcome .problem").textContent = "";
    this.root.classList.add("busy");
    return this.request.id;
  }

  start() {
    if (!this.request) trigger("submit", { id: this.begin(), ...this.content });
  }

  stop() {
    if (!this.request) return;
    this.request.stopping = true;
    if (this.request.started) trigger("stop");
  }

  upload(file) {
    if (!file || this.request) return;
    const { uploadBytes, uploadLimit } = this.root.dataset;
    if (file.size > Number(uploadBytes)) return this.finish(`${file.name} is over the limit of ${uploadLimit}.`);
    const [id, reader] = [this.begin(), new FileReader()];
    reader.onload = () => trigger("upload", { id, name: file.name, data: reader.result.split(";base64,")[1] ?? "" });
    reader.onerror = () => this.finish(`The browser could not read ${file.name}.`);
    reader.readAsDataURL(file);
  }

  receive(value) {
    const request = this.request;
    if (typeof value?.linked === "string") {
      if (value.linked) this.fill({ text: value.linked });
      this.setFields(value.fields);
      return this.choose();
    }
    if (!request || value?.id !== request.id) return;
    const update = JSON.parse(JSON.stringify(value)); // a copy: Gradio patches its own in place
    if (update.opened) this.fill(update.opened);
    if (!update.results) return this.finish(update.refusal);
    // A Stop that overtook its request would find nothing to stop, so an early one waits until now.
    if (!request.started && request.stopping) trigger("stop");
    request.started = true;
    this.find(".remark").textContent = update.remark;
    this.show({ ...update.results, ...JSON.parse(update.conclusion ?? "{}") });
    if (update.done) this.finish();
    else morphContent(this.find(".progress"), update.progress);
  }

  show(results) {
    this.find(".results").hidden = false;
    this.draw((this.results = results));
  }

  finish(problem = "") {
    this.request = null;
    this.root.classList.remove("busy");
    this.find(".progress").replaceChildren();
    this.find(".outcome .problem").textContent = problem;
  }
}
