// The visitor's saved chats, in localStorage. Each has a key of its own, so a write can harm no other chat: not when
// it comes from another browser tab, and not when it fails for lack of room.

import { randomId } from "../../kit/static/dom.js";

const CHAT_VERSION = 2; // a chat of format 1 is one whose turns have no other versions
const CAPACITY = 4_000_000; // characters: most of the 5 million that browsers allow, so that there is room to chat
const CHAT_KEY_PREFIX = "terrarium.chats.";

export function newChat(fields) {
  return { version: CHAT_VERSION, id: randomId(), revision: null, title: null, setup: null, turns: [], ...fields };
}

/** The name that the visitor gave a chat, or else the start of its text. */
export function titleOf({ title, turns }) {
  const text = title || turns[0]?.message.trim() || turns[0]?.reply?.text.trim() || "New chat";
  const characters = [...text.slice(0, 400).replace(/\s+/g, " ")];
  return characters.slice(0, 80).join("") + (characters.length > 80 ? "…" : "");
}

export class ChatStore {
  #parsed = new Map(); // by key: { text, chat }

  /** `changedElsewhere` is called when another browser tab has changed the chats. */
  constructor(changedElsewhere) {
    addEventListener("storage", ({ key }) => (key === null || key.startsWith(CHAT_KEY_PREFIX)) && changedElsewhere());
  }

  /** Newest first. `unreadable` counts entries that are damaged or from a newer release, which are left as they are. */
  list() {
    const entries = this.#keys().map((key) => this.#read(key));
    const chats = entries.filter(Boolean).sort((first, second) => second.updated - first.updated);
    return { chats, unreadable: entries.length - chats.length };
  }

  get(id) {
    return this.#keys().includes(CHAT_KEY_PREFIX + id) ? this.#read(CHAT_KEY_PREFIX + id) : null;
  }

  /**
   * Save a chat that was last read or saved at `chat.revision`, and return it as saved. If it has changed in the
   * store since, it is saved under a new id. One with no turns is not kept. Throws if the browser refuses.
   */
  save(chat) {
    const stored = this.get(chat.id);
    const overtaken = stored && stored.revision !== chat.revision;
    if (!chat.turns.length) {
      if (!overtaken) this.remove(chat.id);
      return overtaken ? newChat({ turns: chat.turns }) : { ...chat, revision: null };
    }
    const saved = { ...chat, title: (stored ?? chat).title, revision: randomId(), updated: Date.now() };
    if (overtaken) Object.assign(saved, { id: randomId(), title: `${titleOf(saved)} (copy)` });
    this.put(saved);
    return saved;
  }

  put(chat) {
    localStorage.setItem(CHAT_KEY_PREFIX + chat.id, JSON.stringify(chat));
  }

  rename(id, title) {
    if (this.get(id)) this.put({ ...this.get(id), title });
  }

  /** Add all of these chats, or throw and add none. Those with no time are listed in the order given. */
  addAll(chats) {
    const now = Date.now();
    const added = chats.map((chat, index) => newChat({ ...chat, revision: randomId(), updated: chat.updated ?? now - index }));
    try {
      added.forEach((chat) => this.put(chat));
    } catch (error) {
      added.forEach(({ id }) => this.remove(id));
      throw error;
    }
    return added;
  }

  /** How many characters an import may add. */
  get room() {
    return this.#keys().reduce((left, key) => left - localStorage.getItem(key).length, CAPACITY);
  }

  remove(id) {
    localStorage.removeItem(CHAT_KEY_PREFIX + id);
    this.#parsed.delete(CHAT_KEY_PREFIX + id);
  }

  #keys() {
    try {
      return Object.keys(localStorage).filter((key) => key.startsWith(CHAT_KEY_PREFIX));
    } catch {
      return []; // storage is blocked, which the first save reports
    }
  }

  #read(key) {
    const text = localStorage.getItem(key);
    if (this.#parsed.get(key)?.text !== text) this.#parsed.set(key, { text, chat: parseChat(text) });
    return this.#parsed.get(key).chat;
  }
}

function parseChat(text) {
  try {
    const chat = JSON.parse(text);
    const isTurn = ({ message, reply, earlier = [], later = [] }) =>
      typeof message === "string" &&
      typeof reply.text === "string" &&
      [...earlier, ...later].every((turns) => turns.length && turns.every(isTurn));
    const readable = [1, CHAT_VERSION].includes(chat.version) && chat.turns.every(isTurn);
    return readable ? { ...chat, version: CHAT_VERSION } : null;
  } catch {
    return null;
  }
}
