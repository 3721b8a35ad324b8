// Keeps the open chat, the store and the list in step.

import { counted } from "../../kit/static/dom.js";
import { notify } from "../../kit/static/notices.js";
import { storageFault } from "../../kit/static/store.js";
import { Undo } from "../../kit/static/undo.js";
import { exportChats } from "./chat_export.js";
import { readChats } from "./chat_import.js";
import { ChatList } from "./chat_list.js";
import { ChatStore, newChat, titleOf } from "./chat_store.js";

export class ChatLibrary {
  chat = newChat(); // the open one, as last saved or opened
  #undo = new Undo();

  /** `limits` are those of a file: { maxBytes, maxChats }. */
  constructor(root, exchange, lane, limits) {
    Object.assign(this, { exchange, lane, limits, store: new ChatStore(() => this.#catchUp()) });
    const leave = (next) => exchange.channel.interrupt(() => this.#mayLeave() && next());
    this.list = new ChatList(root, {
      new: () => leave(() => this.startNew()),
      open: (id) => id !== this.chat.id && leave(() => this.#open(this.store.get(id))),
      rename: (id, title) => this.#attempt(() => this.store.rename(id, title), "the chat keeps its name"),
      remove: (id) => (id === this.chat.id ? exchange.channel.interrupt(() => this.#remove(id)) : this.#remove(id)),
      import: (file) => this.#import(file),
      export: (all, format) => this.#export(all, format),
    });
  }

  /** The open chat as it stands, with any reply in progress. */
  get current() {
    return {
      ...this.chat,
      title: (this.store.get(this.chat.id) ?? this.chat).title,
      turns: this.lane.transcript.turns,
    };
  }

  get unsaved() {
    return this.lane.transcript.turns !== this.chat.turns;
  }

  /** Go on where this browser tab was. Unsaved `turns` wait, since the tab that this one copies may still be writing. */
  resume({ chat = newChat(), turns, editing = null }) {
    const stored = this.store.get(chat.id);
    const unsaved = turns?.length && JSON.stringify(turns) !== JSON.stringify(stored?.turns);
    this.chat = unsaved ? chat : (stored ?? newChat());
    this.lane.transcript.editing = editing;
    this.#show(this.chat, unsaved ? turns : null);
    const action = () => this.save(this.lane.transcript.turns);
    if (unsaved) notify("saving", "The latest changes to this chat are not saved yet.", { label: "Save", action });
  }

  /** Another version is shown. That is no change to the chat, unless another browser tab has made one meanwhile. */
  saveView(turns) {
    const stored = this.store.get(this.chat.id);
    if (stored?.revision !== this.chat.revision) return this.save(turns);
    this.chat = { ...stored, turns };
    this.#attempt(() => this.store.put(this.chat), "this version will not be the one that opens", "saving");
  }

  save(turns, setup = this.chat.setup) {
    if (turns === this.chat.turns) return;
    const chat = { ...this.current, turns, setup };
    this.#attempt(
      () => {
        this.chat = this.store.save(chat);
        notify(
          "saving",
          this.chat.id !== chat.id && "This chat was changed in another browser tab, so yours is saved as a copy.",
        );
      },
      "the latest changes to this chat are not saved. Export it to keep them",
      "saving",
    );
  }

  startNew() {
    this.#show(newChat());
    this.exchange.composer.focus();
  }

  #open(chat) {
    if (!chat) return;
    const { own } = this.lane.setup;
    // A chat from another app has no model or settings of ours.
    if (chat.setup) this.lane.setup.adopt(chat.setup.model ? chat.setup : { ...own, ...chat.setup }, this.chat.setup);
    this.#show(chat);
  }

  #show(chat, turns = null) {
    if (chat.id !== this.chat.id) this.lane.transcript.abandonEdit();
    [this.chat, this.lane.asked, this.exchange.composer.refusal] = [chat, chat.setup, ""];
    notify("saving");
    this.exchange.undo.forget();
    this.lane.transcript.show(turns ?? chat.turns);
    this.#draw();
  }

  /** Follow what another browser tab has done to the open chat, unless that would disturb work here. */
  #catchUp() {
    const stored = this.store.get(this.chat.id);
    const behind = this.chat.revision && stored?.revision !== this.chat.revision;
    if (!behind || this.unsaved) this.#draw();
    else if (stored && JSON.stringify(stored.setup) !== JSON.stringify(this.chat.setup)) this.#open(stored);
    else this.#show(stored ?? newChat());
  }

  #mayLeave() {
    this.save(this.lane.transcript.turns, this.lane.asked);
    return !this.unsaved || confirm("The latest changes to this chat are not saved. Leave it and lose them?");
  }

  #remove(id) {
    const removed = id === this.chat.id ? this.current : this.store.get(id);
    if (!removed) return;
    const wasOpen = id === this.chat.id;
    this.store.remove(id);
    if (wasOpen) this.startNew();
    else if (!this.exchange.channel.busy) this.save(this.lane.transcript.turns, this.lane.asked); // there may be room now
    const restore = () => {
      if (!this.#attempt(() => this.store.put(removed), "that chat cannot be restored yet")) return false;
      if (wasOpen && !this.lane.transcript.turns.length) this.#open(removed);
    };
    this.#undo.record(restore, `Deleted “${titleOf(removed)}”.`);
    this.#draw();
  }

  async #import(file) {
    notify("chats", `Reading ${file.name}…`);
    const { chats, remarks, refusal } = await readChats(file, this.limits, this.store.room);
    if (refusal) return notify("chats", refusal, { problem: true });
    this.#attempt(() => {
      const added = this.store.addAll(
        chats.map(({ title, setup, turns, updated }) => ({ title, setup, turns, updated })),
      );
      const news = [`Imported ${counted(added.length, "chat")} from ${file.name}.`, ...remarks];
      notify("chats", news.join(" "), { stays: remarks.length });
      if (!this.unsaved) this.#open(added[0]);
    }, `nothing was imported from ${file.name}`);
  }

  #export(all, format) {
    const { current } = this;
    const others = all ? this.store.list().chats.filter(({ id }) => id !== current.id) : [];
    const chats = [current, ...others].filter(({ turns }) => turns.length);
    if (chats.length) exportChats(chats, format, this.limits);
  }

  /** Whether `write` succeeded. If not, the visitor is told why, and with what `consequence`. */
  #attempt(write, consequence, topic = "chats") {
    try {
      write();
      return true;
    } catch (error) {
      const advice = error.name === "QuotaExceededError" ? " Saved chats are safe; delete some to make room." : "";
      notify(topic, `${storageFault(error)}, so ${consequence}.${advice}`, { problem: true });
      return false;
    } finally {
      this.#draw();
    }
  }

  #draw() {
    this.list.show(this.store.list(), this.current);
    this.exchange.refresh();
  }
}
