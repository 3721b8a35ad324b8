// The browser's half of controls.py, whose listeners call `heard` and `takeUpdates`.

import { post, receive } from "./mail.js";

const unsent = new Map(); // by view: the props that each control has yet to get

export function heard(view, name, value) {
  post(`${view} controls`, [name, value]);
}

addEventListener("input", ({ target }) => {
  const [view, name] = controlOf(target);
  const value = target.matches('[type="number"], [type="range"]') ? target.valueAsNumber : target.value;
  if (name && !Number.isNaN(value)) heard(view, name, value); // NaN is a number half typed
});

// Gradio fills an emptied number box with its lowest value, and says nothing. The real value is shown again instead.
addEventListener("focusout", ({ target }) => {
  const [view, name] = controlOf(target);
  if (name && target.type === "number") setTimeout(() => post(`${view} left`, name));
});

function controlOf(element) {
  return element.closest?.('[id*="--"]')?.id.split("--") ?? [];
}

export function takeUpdates(view, names) {
  const updates = unsent.get(view) ?? {};
  unsent.delete(view);
  return names.map((name) => ({ __type__: "update", ...updates[name] }));
}

export class Controls {
  #shown = new Map();
  #inUse = null;

  /** `view` is the component's id, and `apply` is what its `start` was given. */
  constructor(view, apply) {
    Object.assign(this, { view, apply });
  }

  listen(set) {
    receive(`${this.view} controls`, ([name, value]) => {
      this.#inUse = name;
      set(name, value);
      this.#inUse = null;
    });
    receive(`${this.view} left`, (name) => {
      const value = JSON.parse(this.#shown.get(`${name} value`) ?? "null");
      this.#shown.delete(`${name} value`);
      if (value !== null && !document.getElementById(`${this.view}--${name}`).contains(document.activeElement))
        this.show({ [name]: { value } });
    });
  }

  /** `wanted` has each control's props. Only changes are sent, and no value to the control that is being typed in. */
  show(wanted) {
    const updates = unsent.get(this.view) ?? {};
    for (const [name, props] of Object.entries(wanted)) {
      for (const [prop, value] of Object.entries(props)) {
        const [key, text] = [`${name} ${prop}`, JSON.stringify(value)];
        if (name === this.#inUse && prop === "value") delete updates[name]?.value;
        else if (this.#shown.get(key) !== text) (updates[name] ??= {})[prop] = value;
        this.#shown.set(key, text);
      }
    }
    if (!Object.keys(updates).length) return;
    unsent.set(this.view, updates);
    this.apply();
  }
}
