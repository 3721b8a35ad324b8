// Keeps the open chat, the store and the list in step. It needs Gradio's `server` in scope.

const FILE_LIMITS = GIVEN;

class ChatLibrary {
  chat = newChat(); // the open one, as last saved or opened
  unsaved = false;
  #opening = null; // the chat that the server is drawing

  /** `talk` has `transcript`, `busy()`, `interrupt(next)`, `shown()` and `restoreSetup(setup)`. */
  constructor(root, talk) {
    this.talk = talk;
    this.store = new ChatStore(() => this.catchUp());
    this.list = new ChatList(root, {
      new: () => talk.interrupt(() => this.#mayLeave() && this.startNew()),
      open: (id) => id !== this.chat.id && talk.interrupt(() => this.#mayLeave() && this.#open(this.store.get(id))),
      rename: (id, title) => this.#rename(id, title),
      remove: (id) => (id === this.chat.id ? talk.interrupt(() => this.#remove(id)) : this.#remove(id)),
      import: (file) => this.#import(file),
      export: (all, format) => this.#export(all, format),
    });
  }

  /** The open chat as it stands, with any reply in progress. */
  get current() {
    const turns = this.talk.transcript.record().turns.filter((turn) => turn.reply);
    return { ...this.chat, title: (this.store.get(this.chat.id) ?? this.chat).title, turns };
  }

  /** Call it when the turns have changed. */
  save(setup = this.chat.setup) {
    this.#opening = null; // the visitor has gone on with this chat instead
    const chat = (this.chat = { ...this.current, setup });
    const wasUnsaved = this.unsaved;
    try {
      if (chat.turns.length) this.chat = this.store.save(chat);
      else {
        if (this.store.get(chat.id)?.revision === chat.revision) this.store.remove(chat.id);
        this.chat = newChat({ setup });
      }
      this.unsaved = false;
      if (chat.turns.length && this.chat.id !== chat.id) {
        this.list.notify("This chat was changed in another browser tab, so yours is saved as a copy.");
      } else if (wasUnsaved) this.list.notify();
    } catch (error) {
      this.unsaved = true;
      this.#warn(error, "the latest changes to this chat are not saved. Export it to keep them");
    }
    this.draw();
  }

  startNew() {
    this.#show(newChat(), []);
  }

  /** Follow what another browser tab has done to the open chat, unless that would disturb work here. */
  catchUp() {
    const stored = this.store.get(this.chat.id);
    const behind = this.chat.revision && stored?.revision !== this.chat.revision;
    if (behind && !this.unsaved && !this.talk.busy() && !this.#opening) stored ? this.#open(stored) : this.startNew();
    this.draw();
  }

  async #open(chat) {
    if (!chat) return;
    this.#opening = chat;
    const answer = await askServer("draw_turns", { version: RECORD_VERSION, turns: chat.turns });
    if (this.#opening !== chat) return;
    this.#opening = null;
    if (answer.refusal) return this.list.notify(answer.refusal, { problem: true });
    if (this.talk.busy()) return;
    this.#show(chat, answer.turns);
    this.talk.restoreSetup(chat.setup);
  }

  #show(chat, turns) {
    if (this.unsaved) this.list.notify();
    [this.chat, this.unsaved, this.#opening] = [chat, false, null];
    this.talk.transcript.restore({ version: RECORD_VERSION, turns });
    this.talk.shown();
    this.draw();
  }

  #mayLeave() {
    return !this.unsaved || confirm("The latest changes to this chat are not saved. Leave it and lose them?");
  }

  #rename(id, title) {
    const stored = this.store.get(id);
    try {
      if (stored) this.store.put({ ...stored, title });
    } catch (error) {
      this.#warn(error, "the chat keeps its name");
    }
    this.draw();
  }

  #remove(id) {
    const removed = this.store.get(id);
    if (!removed) return;
    this.store.remove(id);
    if (id === this.chat.id) this.startNew();
    else if (this.unsaved && !this.talk.busy()) this.save();
    const undo = () => {
      try {
        this.store.put(removed);
        this.list.notify();
      } catch (error) {
        this.#warn(error, "that chat cannot be restored yet", undo);
      }
      this.draw();
    };
    const stillFull = this.unsaved ? " There is still no room to save the open chat." : "";
    this.list.notify(`Deleted “${titleOf(removed)}”.${stillFull}`, { undo, problem: this.unsaved });
    this.draw();
  }

  async #import(file) {
    this.list.notify(`Reading ${file.name}…`);
    // One byte past the limit is enough for the server to refuse it.
    const answer = await base64Of(file.slice(0, FILE_LIMITS.maxBytes + 1)).then(
      (data) => askServer("import_chats", { name: file.name, data }),
      () => ({ refusal: `${file.name} cannot be read.` }),
    );
    if (answer.refusal) return this.list.notify(answer.refusal, { problem: true });
    try {
      const added = this.store.addAll(answer.chats);
      const joined = answer.joined ? ` Joined ${counted(answer.joined, "message")} to the one before.` : "";
      this.list.notify(`Imported ${counted(added.length, "chat")} from ${file.name}.${joined}`);
      if (!this.unsaved && !this.talk.busy()) this.#open(added[0]);
    } catch (error) {
      this.#warn(error, `nothing was imported from ${file.name}`);
    }
    this.draw();
  }

  #export(all, format) {
    const { current } = this;
    const others = all ? this.store.list().chats.filter(({ id }) => id !== current.id) : [];
    const chats = [current, ...others].filter(({ turns }) => turns.length);
    if (chats.length) exportChats(chats, format, FILE_LIMITS);
  }

  #warn(error, consequence, undo) {
    const advice = error.name === "QuotaExceededError" ? " Saved chats are safe; delete some to make room." : "";
    this.list.notify(`${storageFault(error)}, so ${consequence}.${advice}`, { problem: true, undo });
  }

  draw() {
    this.list.show(this.store.list(), this.current);
  }
}

/** Gradio answers a failed call with nothing. */
async function askServer(name, data) {
  const answer = await server[name](data).catch(() => null);
  return answer ?? { refusal: "The server did not answer. Try again." };
}

function base64Of(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: reject });
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.readAsDataURL(blob);
  });
}
