// One conversation: holds its record (see conversation.py) and shows the turns that turn_view.py renders.

const RECORD_VERSION = 1;
const FOLLOW_MARGIN = 40; // scrolling down to within this many pixels of the end makes the view follow new text

class Transcript {
  /** `actions` may have `retry(index)`, `undo(index)` and `edit(index, text)`. */
  constructor(root, actions) {
    this.root = root;
    this.actions = actions;
    this.turns = [];
    this.following = true;
    root.classList.add("scrolls");
    root.tabIndex = 0;
    root.role = "log";
    root.ariaLabel = "Conversation";
    root.addEventListener("click", (event) => this.#click(event));

    this.lastTop = 0;
    root.addEventListener("scroll", () => this.#noticeScrolling());
    // A wheel scrolls a frame or two after its event, and an update in between would undo that.
    const leaveEnd = ({ deltaY }) => (this.following &&= deltaY >= 0 || this.lastTop === 0);
    root.addEventListener("wheel", leaveEnd, { passive: true });
    new ResizeObserver(() => this.#follow()).observe(root);
  }

  /** The record of the first `count` turns. */
  record(count = this.turns.length) {
    return { version: RECORD_VERSION, turns: this.turns.slice(0, count).map((turn) => turn.record) };
  }

  /** Keep the first `count` turns, then show `turns`. Returns those taken away, which can be put back. */
  splice(count, ...turns) {
    const removed = this.turns.splice(count, Infinity, ...turns);
    removed.forEach((turn) => turn.element.remove());
    this.root.append(...turns.map((turn) => turn.element));
    this.following = true;
    this.#follow();
    return removed;
  }

  /** Plain data for `restore`. */
  snapshot() {
    return { version: RECORD_VERSION, turns: this.turns.map((turn) => turn.shown) };
  }

  restore({ version, turns }) {
    if (version !== RECORD_VERSION) return;
    this.splice(0, ...turns.map((shown) => new ShownTurn(shown.record.message).update(shown)));
  }

  updateLast(shown) {
    this.#noticeScrolling(); // the scroll event may not have come yet
    this.turns.at(-1).update(shown);
    this.#follow();
  }

  set busy(busy) {
    this.root.ariaBusy = busy;
  }

  openEditor(index, text) {
    this.turns[index].openEditor(text, (edited) => this.actions.edit(index, edited));
  }

  #follow() {
    if (!this.following) return;
    this.root.scrollTop = this.root.scrollHeight;
    this.lastTop = this.root.scrollTop;
  }

  #noticeScrolling() {
    const { scrollTop, scrollHeight, clientHeight } = this.root;
    const below = scrollHeight - scrollTop - clientHeight;
    if (scrollTop < this.lastTop && below > 1) this.following = false;
    else if (scrollTop > this.lastTop && below < FOLLOW_MARGIN) this.following = true;
    this.lastTop = scrollTop;
  }

  #click({ target }) {
    const reasoning = target.closest("summary")?.parentElement;
    if (reasoning) reasoning.heldByVisitor = true; // from now on, updates neither open nor close it
    const button = target.closest("[data-action]");
    if (!button) return;
    const index = this.turns.findIndex((turn) => turn.element.contains(button));
    const { message, reply } = this.turns[index].record;
    const action = button.dataset.action;
    if (action === "copy") copyText(button.closest(".reply") ? reply.text : message, button);
    else if (action === "copy-code") copyText(button.closest("figure").querySelector("code").textContent, button);
    else if (action === "edit") this.openEditor(index, message);
    else this.actions[action](index);
  }
}

class ShownTurn {
  constructor(message) {
    this.shown = { record: { message, reply: null }, blocks: [] }; // the server's first update brings the reply
    this.element = parseElement(`<article class="turn">
      <div class="asked">
        <div class="bubble" dir="auto"></div>
        <div class="tools">${iconButton("copy", "Copy message")}${iconButton("edit", "Edit message")}</div>
      </div>
      <div class="reply">
        <div class="author"></div>
        <div class="text" dir="auto"></div>
        <div class="notices"><div class="working">Sending…</div></div>
        <div class="under spread">
          <ul class="statistics"></ul>
          <div class="tools">
            ${iconButton("copy", "Copy reply")}${iconButton("retry", "Retry")}${iconButton("undo", "Undo")}
          </div>
        </div>
      </div>
    </article>`);
    this.#part("bubble").textContent = message;
  }

  get record() {
    return this.shown.record;
  }

  update(shown) {
    const { record, blocks, notices, statistics } = shown;
    const text = this.#part("text");
    blocks.forEach((html, index) => {
      if (index >= this.shown.blocks.length) text.append(parseElement(html));
      else if (html !== this.shown.blocks[index]) morph(text.children[index], parseElement(html));
    });
    while (text.children.length > blocks.length) text.lastElementChild.remove();
    morphContent(this.#part("notices"), notices);
    morphContent(this.#part("statistics"), statistics);
    this.#part("author").textContent = record.reply.model_name;
    this.shown = shown;
    return this;
  }

  /** End a reply that the server never will, keeping what has arrived. */
  abandon(error) {
    Object.assign(this.record.reply, { ending: "failed", error });
    const problem = parseElement(`<p class="problem" role="alert"></p>`);
    problem.textContent = error;
    this.update({ ...this.shown, notices: this.shown.notices + problem.outerHTML });
  }

  openEditor(text, save) {
    this.#part("editor")?.remove();
    const editor = parseElement(`<form class="editor text-box">
      <textarea aria-label="Edited message" rows="1" dir="auto"></textarea>
      <div><button type="reset">Cancel</button><button type="submit" class="primary">Save and send</button></div>
    </form>`);
    const field = editor.querySelector("textarea");
    editor.addEventListener("reset", () => editor.remove());
    editor.addEventListener("submit", (event) => {
      event.preventDefault();
      editor.remove();
      save(field.value);
    });
    field.addEventListener("input", () => fitHeight(field));
    field.addEventListener("keydown", (event) => {
      if (event.key === "Escape") editor.reset();
      if (!isSendKey(event)) return;
      event.preventDefault();
      editor.requestSubmit();
    });
    this.#part("asked").append(editor);
    field.value = text;
    fitHeight(field);
    field.focus();
  }

  #part(name) {
    return this.element.querySelector(`.${name}`);
  }
}
