// The Compare tab: the switch between its three views, and the leaderboard, which the server draws.

import { call } from "../../kit/static/channel.js";
import { onShown, textElement } from "../../kit/static/dom.js";
import { receive } from "../../kit/static/mail.js";
import { modeSwitch } from "../../kit/static/modes.js";
import { Store } from "../../kit/static/store.js";
import { blindBattle } from "./blind.js";
import { sideBySide } from "./side_by_side.js";

const VIEWS = { "side-by-side": "Side by side", blind: "Blind battle", leaderboard: "Leaderboard" };

export function start(root) {
  root.innerHTML = `<div data-mode="side-by-side"></div><div data-mode="blind" id="compare-blind"></div>
    <section data-mode="leaderboard" class="leaderboard card" aria-label="Ratings"><div class="working">Counting votes…</div></section>`;
  const [columns, blind, leaderboard] = root.children;
  const show = modeSwitch(root, new Store("compare"), VIEWS);
  const takers = { "side-by-side": sideBySide(columns), blind: blindBattle(blind) };
  root.addEventListener("click", ({ target }) => target.dataset.show && show(target.dataset.show));
  onShown(leaderboard, async () => {
    const { html, refusal } = await call("standings");
    leaderboard.innerHTML = html ?? textElement("p", "problem", refusal).outerHTML;
  });
  receive("compare", (work) => {
    show(work.show ?? "side-by-side");
    takers[work.show ?? "side-by-side"]?.(work);
  });
}
