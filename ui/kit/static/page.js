// What a view knows of the page: the models on offer, and the work that a link or another tab hands it.

import { call } from "./channel.js";
import { found, pause } from "./dom.js";
import "./guard.js";
import { post } from "./mail.js";
import { notify } from "./notices.js";

const RETRY_MS = 2000;
const listeners = [];
let opened;
while ((opened = await call("open", { query: location.search })).refusal) {
  notify("open", opened.refusal, { problem: true });
  await pause(RETRY_MS);
}

/** `offer` is { models, remote, runs, default }, as models.py gives it, and `sliders` is SLIDERS of setups.py. */
export const { offer, sliders, link } = opened;

/** Call `use` now, and whenever the models have changed. */
export function onOffer(use) {
  listeners.push(use);
  use();
}

export async function refreshOffer() {
  Object.assign(offer, (await call("open")).offer);
  listeners.forEach((use) => use());
}

export function nameOf(model) {
  return offer.models.find(([id]) => id === model)?.[1] ?? model;
}

/** Open a tab, whose view gets any `work` in its mail. */
export async function openTab(tab, work) {
  const button = `#tabs > .tab-wrapper [data-tab-id="${tab}"]`;
  (await found(button)).click();
  await found(`${button}[aria-selected="true"]`); // so that its notices are known as its own
  if (work) post(tab, work);
}

const leftOut = link.problems.length && ["Part of this link was left out.", ...link.problems].join("\n");
notify("open", leftOut, { problem: true });
await openTab(link.tab, link.work);
