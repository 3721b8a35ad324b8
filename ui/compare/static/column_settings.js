// A column's controls. They only show values and report changes; side_by_side.js decides which columns take them.

class ColumnSettings {
  /** `sliders` is SLIDERS of sampling_controls.py. `actions` has `set(name, value)` and `reset()`. */
  constructor(root, sliders, actions) {
    const slider = ([name, { label, lowest, highest, step }]) => {
      const field = `name="${name}" min="${lowest}" max="${highest}" step="${step}"`;
      return `<div class="setting">
        <span>${label} <small></small></span>
        <input class="text-box" type="number" aria-label="${label}" ${field}>
        <input type="range" aria-label="${label} slider" ${field}>
      </div>`;
    };
    root.innerHTML = `
      <label class="setting wide">System prompt
        <textarea class="text-box" name="system" rows="1" dir="auto"
          placeholder="Optional: how to behave"></textarea></label>
      ${Object.entries(sliders).map(slider).join("")}
      <label class="setting">Seed <input class="text-box" name="seed" placeholder="Random" autocomplete="off"></label>
      <label class="setting wide" hidden>Prompt format <select class="text-box" name="chat_format"></select></label>
      <button type="button" class="choice">Reset to defaults</button>`;
    Object.assign(this, { root, sliders });

    root.querySelector("button").addEventListener("click", () => actions.reset());
    root.addEventListener("input", ({ target }) => {
      const limits = sliders[target.name];
      if (!limits) return actions.set(target.name, target.value);
      if (Number.isNaN(target.valueAsNumber)) return; // half typed
      const number = Math.min(Math.max(target.valueAsNumber, limits.lowest), limits.highest);
      actions.set(target.name, limits.step === 1 ? Math.round(number) : number);
    });
    root.addEventListener("focusout", ({ target }) => target.name && (target.value = this.values[target.name] ?? ""));
  }

  /** `formats` is a list of [name, label]. `unsupported` has the reason for each control that is disabled. */
  show(values, { formats, unsupported }) {
    this.values = values;
    const format = this.root.querySelector("select");
    if (JSON.stringify(formats) !== this.formats) {
      format.replaceChildren(...formats.map(([name, label]) => new Option(label, name)));
      this.formats = JSON.stringify(formats);
    }
    format.parentElement.hidden = formats.length < 2;
    for (const field of this.root.querySelectorAll("[name]")) {
      if (field !== document.activeElement) field.value = values[field.name] ?? "";
      field.disabled = field.name in unsupported;
      field.title = unsupported[field.name] ?? "";
      if (field.type !== "range") continue;
      const hint = field.disabled ? "not on its server" : this.sliders[field.name].hint;
      field.parentElement.querySelector("small").textContent = hint;
      field.style.setProperty("--filled", `${(100 * (field.value - field.min)) / (field.max - field.min)}%`);
    }
  }

  /** One line that tells columns apart while their controls are folded away. */
  summary(changed, leftOut) {
    const { temperature, max_tokens, seed, system } = this.values;
    if (temperature === undefined) return "";
    const others = Object.keys(this.sliders).filter((name) => changed(name) && !/temperature|max_tokens/.test(name));
    return [
      `Temperature ${temperature}`,
      `up to ${max_tokens} tokens`,
      ...others.map((name) => `${this.sliders[name].label.toLowerCase()} ${this.values[name]}`),
      seed && `seed ${seed}`,
      ...leftOut.map((name) => `without ${this.sliders[name]?.label.toLowerCase() ?? name}`),
      system?.trim() && "system prompt",
    ]
      .filter(Boolean)
      .join(" · ");
  }
}
