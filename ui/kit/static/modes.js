// The switch between a tab's views, which are the elements with a `data-mode`. The choice is kept in `store`.

import { parseElement, randomId } from "./dom.js";

/** Puts the switch first in `root`, and returns a function that chooses a mode. */
export function modeSwitch(root, store, labels, changed) {
  const [name, views] = [randomId(), [...root.querySelectorAll("[data-mode]")]];
  const radio = ({ dataset: { mode } }) =>
    `<label><input type="radio" name="${name}" value="${mode}">${labels[mode]}</label>`;
  const group = parseElement(
    `<div class="modes" role="radiogroup" aria-label="View">${views.map(radio).join("")}</div>`,
  );
  const choose = (wanted) => {
    const { mode } = (views.find((view) => view.dataset.mode === wanted) ?? views[0]).dataset;
    group.querySelector(`[value="${mode}"]`).checked = true;
    for (const view of views) view.hidden = view.dataset.mode !== mode;
    store.set({ mode });
    changed?.(mode);
  };
  group.onchange = ({ target }) => choose(target.value);
  root.prepend(group);
  choose(store.get("mode"));
  return choose;
}
