// A view's work in this browser tab's storage, saved as it changes. It outlives a reload and a discarded tab, goes
// with a duplicate, and is never touched by another tab. Values must not be changed in place.

import { notify } from "./notices.js";

const VERSION = 1;
const [LARGE, PAUSE_MS] = [20_000, 500]; // a large value that keeps changing is written at intervals
const waiting = new Map(); // by key: the write that is due after the pause, if any
let leaving = false;

export class Store {
  #values = new Map();

  constructor(name) {
    this.prefix = `terrarium.work.${name}.`;
  }

  get(field) {
    try {
      const stored = JSON.parse(sessionStorage.getItem(this.prefix + field));
      return stored?.version === VERSION ? stored.value : undefined;
    } catch {
      return undefined; // storage is blocked, which the first write reports
    }
  }

  set(fields) {
    for (const [field, value] of Object.entries(fields)) {
      if (this.#values.has(field) && this.#values.get(field) === value) continue;
      this.#values.set(field, value);
      write(this.prefix + field, value);
    }
  }
}

function write(key, value) {
  if (waiting.has(key) && !leaving) return waiting.set(key, () => write(key, value));
  const text = JSON.stringify({ version: VERSION, value });
  try {
    sessionStorage.removeItem(key); // if the new one is too large, the old one must not come back in its place
    sessionStorage.setItem(key, text);
  } catch (error) {
    if (!write.failed) notify("store", `${storageFault(error)}, so a reload would lose some work.`, { problem: true });
    write.failed = true;
  }
  if (text.length < LARGE || leaving) return;
  waiting.set(key, null);
  setTimeout(() => {
    const due = waiting.get(key);
    waiting.delete(key);
    due?.();
  }, PAUSE_MS);
}

/** Why a write failed, as the start of a sentence. */
export function storageFault(error) {
  return error.name === "QuotaExceededError" ? "This browser's storage is full" : "This browser blocks storage";
}

addEventListener("pageshow", () => (leaving = false));
addEventListener("pagehide", () => {
  leaving = true;
  waiting.forEach((due) => due?.());
  waiting.clear();
});
