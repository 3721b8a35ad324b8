// The scoring desk: the server draws the chart, and the text is coloured here, for whichever models are switched on.

import { Desk } from "../../kit/static/desk.js";
import { morphContent, textElement } from "../../kit/static/dom.js";

const EXAMPLE = `A terrarium is a small garden in a closed glass case. Water rises from the soil by day, gathers on the glass and runs back down at night, so the plants can live for years without being watered.

def days_until_dry(water_ml, loss_per_day):
    return water_ml / loss_per_day

Un terrarium fermé ne demande presque aucun entretien. 苔は湿った場所を好みます。`;

// The bits at which a colour is at full strength: of one model's surprise, and of the gap between models.
const [FULL_SURPRISE, FULL_GAP] = [16, 8];

const root = document.querySelector('[data-mode="score"]');
const [surprise, legend, coloured, readout] = [".surprise", ".legend", ".coloured", ".readout"].map((selector) =>
  root.querySelector(selector),
);
let shown = { models: [], spans: [] };
let chosen = -1; // the span in the readout

function showScores(results) {
  morphContent(root.querySelector(".chart"), results.chart);
  surprise.hidden = !results.spans?.length;
  if (surprise.hidden) return;
  shown = results;
  legend.replaceChildren(
    ...shown.models.map((model) => Object.assign(swatch("button", model), { type: "button", ariaPressed: "true" })),
  );
  coloured.replaceChildren(
    ...shown.spans.map(([text], index) => Object.assign(textElement("span", "", text), { index })),
  );
  paint();
  describe(-1);
}

function swatch(tag, model) {
  const node = textElement(tag, "name", model.name);
  node.dataset.colour = model.colour;
  return node;
}

function paint() {
  const active = [...legend.children].flatMap((button, index) => (button.ariaPressed === "true" ? [index] : []));
  const spans = [...coloured.children];
  shown.spans.forEach(([, ...all], index) => {
    const bits = active.map((model) => all[model]);
    const most = Math.max(...bits);
    const strength = active.length > 1 ? (most - Math.min(...bits)) / FULL_GAP : most / FULL_SURPRISE;
    spans[index].dataset.colour = shown.models[active[bits.indexOf(most)]].colour;
    spans[index].style.setProperty("--strength", Math.min(1, strength).toFixed(2));
  });
  const meaning =
    active.length > 1
      ? "Each piece takes the colour of the model that was most surprised by it. Stronger means a wider gap. Press a name to leave it out."
      : "Stronger means more surprised.";
  surprise.querySelector(".hint").textContent = meaning + (shown.whole ? "" : " Only the start of the text is shown.");
}

function describe(index) {
  coloured.children[chosen]?.classList.remove("chosen");
  coloured.children[(chosen = index)]?.classList.add("chosen");
  if (index < 0) return readout.replaceChildren("Point at a piece, or use the arrow keys, to see its cost in bits.");
  const [text, ...bits] = shown.spans[index];
  const costs = shown.models.map((model, at) => {
    const cost = swatch("span", model);
    cost.append(" ", textElement("b", "", `${bits[at].toFixed(1)} bits`));
    return cost;
  });
  readout.replaceChildren(textElement("code", "boxed", text.replaceAll("\n", "↵")), ...costs);
}

legend.addEventListener("click", ({ target }) => {
  const pressed = legend.querySelectorAll('[aria-pressed="true"]');
  if (!target.matches("button") || (pressed.length === 1 && pressed[0] === target)) return;
  target.ariaPressed = String(target.ariaPressed !== "true");
  paint();
});
coloured.addEventListener("pointerover", ({ target }) => target !== coloured && describe(target.index));
coloured.addEventListener("keydown", (event) => {
  const next = chosen + { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!coloured.children[next]) return;
  event.preventDefault();
  describe(next);
  coloured.children[next].scrollIntoView({ block: "nearest" });
});

export const scoreDesk = new Desk(root, { verb: "Score", example: EXAMPLE, show: showScores });
