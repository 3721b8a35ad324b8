// One column of the side-by-side view: a lane of the `Exchange`, with its model's controls.

import { chooseOption, iconButton, morphContent, onAction, parseElement, setOptions } from "../../kit/static/dom.js";
import { offer, onOffer } from "../../kit/static/page.js";
import { READS_ALONE, Setup } from "../../kit/static/setup.js";
import { Transcript } from "../../kit/static/transcript.js";
import { ColumnSettings } from "./column_settings.js";

export class Column {
  /** `actions` has `changed()` and `remove(column)`. */
  constructor({ setup, turns = [], editing = null }, exchange, actions) {
    this.element = parseElement(`<section class="column-of">
      <header class="wrapping">
        <span class="letter tinted"></span><select class="text-box"></select>
        ${iconButton("halt", "Stop this column", { icon: "stop" })}${iconButton("remove", "Remove column", { icon: "close" })}
        <p class="summary caption one-line"></p><p class="note"></p>
      </header>
      <div class="settings scrolls"></div><div class="about"></div><div></div>
    </section>`);
    this.setup = new Setup(setup, actions.changed);
    this.select = this.#part("select");
    this.select.onchange = () => this.setup.set("model", this.select.value);
    onOffer(() => setOptions(this.select, offer.models, this.setup.model));
    onAction(this.#part("header"), {
      halt: () => exchange.channel.stop(this.name),
      remove: () => actions.remove(this),
    });
    this.controls = new ColumnSettings(this.#part(".settings"), this.setup, exchange.undo);
    this.transcript = Object.assign(new Transcript(this.element.lastElementChild, exchange.actionsFor(this)), {
      editing,
    });
    this.transcript.show(turns);
  }

  showSetup(name) {
    [this.name, this.element.ariaLabel, this.select.ariaLabel] = [name, `Column ${name}`, `Model ${name}`];
    this.#part(".letter").textContent = name;
    chooseOption(this.select, this.setup.model);
    morphContent(this.#part(".about"), this.setup.about.card);
    this.controls.show();
    this.#part(".summary").textContent = this.#part(".summary").title = this.controls.summary();
  }

  showProgress(busy) {
    const [{ turns }, { format, system }] = [this.transcript, this.setup.values];
    this.#part("header .note").textContent = format === "continue" && (system || turns.length > 1) ? READS_ALONE : "";
    this.#part('[data-action="halt"]').hidden = !busy || turns.at(-1)?.reply.ending !== null;
    this.#part('[data-action="remove"]').disabled = busy;
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}
