// The browser's half of channel.py. A call ends with its last update, or with { refusal }, and never throws.

import { onEscape, randomId } from "./dom.js";
import { notify } from "./notices.js";

export const LOST = "The connection was lost, so the request did not complete. Try again.";
const LOGGED_OUT = "Your login has ended. Log in again to go on; your work is kept.";
const SILENCE_MS = 30_000; // the server sends something every few seconds
const SLOWEST_BYTES_PER_MS = 2; // of an upload, as in server/bodies.py
const STOP_MS = 5000; // how long the server has to end a reply itself, with its last text and figures
const HUB = "https://huggingface.co";

/** `update` gets the state so far. An aborted call ends with an empty refusal. */
export async function call(name, data = {}, { update, abort = new AbortController(), headers } = {}) {
  const body = JSON.stringify(data);
  const options = {
    method: "POST",
    body,
    signal: abort.signal,
    headers: { "Content-Type": "application/json", ...headers },
  };
  const heard = (answer, patience = SILENCE_MS) => {
    const silence = setTimeout(() => abort.abort(LOST), patience);
    return answer.catch(() => null).finally(() => clearTimeout(silence));
  };
  const response = await heard(fetch(`page/${name}`, options), SILENCE_MS + body.length / SLOWEST_BYTES_PER_MS);
  if (response && !response.ok) return { refusal: await refusalOf(response) };
  const reader = response?.body.pipeThrough(new TextDecoderStream()).getReader();
  let [state, rest] = [null, ""];
  while (reader) {
    const value = (await heard(reader.read()))?.value;
    if (value === undefined || abort.signal.aborted) break;
    const [before, events] = [state, (rest + value).split("\n\n")];
    rest = events.pop();
    for (const event of events) if (event.startsWith("data:")) state = patched(state, JSON.parse(event.slice(5)));
    if (state !== before && !("refusal" in state)) update?.(state); // once, however many had piled up
    if (events.at(-1) === "event: end") return state;
  }
  return { refusal: abort.signal.aborted && abort.signal.reason !== LOST ? "" : LOST };
}

/** See patches.py. What did not change stays the same object. */
function patched(old, patch) {
  if (Array.isArray(patch)) return patch[0] === "+" ? old + patch[1] : patch[1];
  const copy = Array.isArray(old) ? [...old] : { ...old };
  for (const [key, part] of Object.entries(patch)) copy[key] = patched(old[key], part);
  return copy;
}

async function refusalOf(response) {
  if (response.status === 401) {
    notify("login", LOGGED_OUT, { problem: true, label: "Log in", action: () => location.reload() });
    return LOGGED_OUT;
  }
  const detail = (await response.json().catch(() => null))?.detail;
  return typeof detail === "string" ? detail : `The request did not complete (error ${response.status}). Try again.`;
}

/** The hub's page, which frames a ZeroGPU Space, has the headers that name the visitor's quota. */
function quotaHeaders() {
  return new Promise((resolve) => {
    if (!window.supports_zerogpu_headers) return resolve({});
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    parent.postMessage("zerogpu-headers", HUB, [port2]);
    setTimeout(resolve, 2000, {});
  });
}

/** A view's work, one call at a time. Esc stops it while `root` is shown. */
export class Channel {
  #running = null;

  constructor(root) {
    onEscape(root, () => this.stop());
  }

  get busy() {
    return Boolean(this.#running);
  }

  /** `end` gets the last update or the refusal. What it returns is called last, after any work that waited. */
  async run(name, data, { update, end }) {
    const running = (this.#running = { id: randomId(), abort: new AbortController() });
    const heard = (state) => {
      // A Stop that overtook its call would find nothing to stop, so an early one waits until now.
      if (!running.started && running.stopping) call("stop", { call: running.id });
      running.started = true;
      update?.(state);
    };
    const headers = { ...(await quotaHeaders()), "X-Call": running.id };
    const outcome = await call(name, data, { update: heard, abort: running.abort, headers });
    this.#running = null;
    const last = end(outcome);
    running.next?.();
    last?.();
  }

  stop(column) {
    const running = this.#running;
    if (!running || running.stopping) return;
    if (running.started) call("stop", { call: running.id, column });
    if (!column) running.stopping = setTimeout(() => running.abort.abort(), STOP_MS);
  }

  /** Run `next` once nothing is running, stopping what is. Only the latest one waits. */
  interrupt(next) {
    if (!this.#running) return next();
    this.#running.next = next;
    this.stop();
  }

  /** Enter during a reply does nothing, but right after Stop it must not be lost. */
  submit(next) {
    if (!this.#running || this.#running.stopping) this.interrupt(next);
  }
}
