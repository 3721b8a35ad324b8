// The frame that both kinds of comparison use: a toolbar, columns, and one message box under them.

import { onAction } from "../../kit/static/dom.js";
import { Exchange } from "../../kit/static/exchange.js";

const EXAMPLES = [
  "Explain how a rainbow forms.",
  "Write a short poem about a snail.",
  "Once upon a time, at the edge of a forest,",
];

/** Fills `root`, and returns its `Exchange`. The HTML of `above` and `below` has buttons for `actions`. */
export function buildBoard(root, { above, below, actions, ...view }) {
  const examples = EXAMPLES.map((text) => `<button type="button" class="choice">${text}</button>`);
  root.innerHTML = `<div class="toolbar strip">${above}</div>
    <div class="board card">
      <div class="columns"></div>
      <div class="foot"><div class="examples strip">${examples.join("")}</div><div class="composer"></div></div>
    </div>`;
  const exchange = new Exchange(root, view);
  root.querySelector(".under").insertAdjacentHTML("beforeend", below);
  for (const bar of root.querySelectorAll(".toolbar, .under"))
    onAction(bar, { retry: () => exchange.retryAll(), ...actions });
  return exchange;
}
