// The blind view. All that it knows of a battle is a token, and the turns as the server has disguised them.

import { iconButton, parseElement } from "../../kit/static/dom.js";
import { offer } from "../../kit/static/page.js";
import { Store } from "../../kit/static/store.js";
import { drawn, Transcript } from "../../kit/static/transcript.js";
import { buildBoard } from "./board.js";

const CHOICES = { a: "A is better", b: "B is better", tie: "Tie", both_bad: "Both are bad" };

/** Returns the function that takes a link's work. */
export function blindBattle(root) {
  const store = new Store("blind");
  const draft = store.get("draft");
  let battle = store.get("battle") ?? null; // the token, once the first message has been answered
  let outcome = null;
  let over = false; // judged, or forgotten by the server

  const exchange = buildBoard(root, {
    above: iconButton("new", "New battle", { showLabel: true }),
    below: `<p>A vote stores this conversation on the server, where the host can read it.</p>
      ${iconButton("retry", "Retry both", { showLabel: true })}`,
    actions: { new: () => exchange.channel.interrupt(abandon) },
    lanes: () => sides,
    sending: () => over && startAnew(),
    request: ([{ index, message }]) => ["battle", { battle, index, message }],
    ended: (last) => ([battle, over] = [last.battle ?? battle, over || Boolean(last.over)]),
    changed: refresh,
  });
  const { channel, composer } = exchange;

  const remote = offer.remote.length ? " It may run on another server, where your messages are then sent." : "";
  const sides = ["A", "B"].map((name) => {
    const section = parseElement(`<section class="column-of" aria-label="Side ${name}">
      <header class="wrapping"><span class="letter tinted">${name}</span><h2></h2><span class="tag primary">Your pick</span></header>
      <div class="about"><span class="unknown" aria-hidden="true">?</span><p>A model drawn at random. Vote to learn its name.${remote}</p></div>
      <div></div>
    </section>`);
    root.querySelector(".columns").append(section);
    return { name, section, transcript: new Transcript(section.lastElementChild) };
  });

  const buttons = Object.entries(CHOICES).map(
    ([value, label]) => `<button type="button" class="choice" value="${value}">${label}</button>`,
  );
  const ballot = parseElement(`<div class="ballot">
    <div class="choices strip" role="group" aria-label="Vote">${buttons.join("")}</div>
    <div class="verdict strip"><p role="status"></p>
      <button type="button" class="choice primary">Next battle</button>
      <button type="button" class="choice" data-show="leaderboard">See the leaderboard</button>
    </div>
  </div>`);
  composer.root.before(ballot);
  ballot.firstElementChild.onclick = ({ target }) => target.value && consult("vote", { battle, outcome: target.value });
  ballot.querySelector(".primary").onclick = () => (startAnew(), composer.focus());

  function startAnew() {
    [battle, outcome, over, composer.refusal] = [null, null, false, ""];
    for (const { transcript } of sides) transcript.show([]);
    exchange.refresh();
  }

  function abandon() {
    const left = !over && battle;
    startAnew();
    if (left) offerBack(left, "Left the battle without a vote.");
  }

  function offerBack(token, message) {
    exchange.undo.record(() => consult("resume", { battle: (battle = token) }), message);
  }

  /** Show the battle as the server answers with it. */
  function consult(name, data) {
    const end = (answer) => {
      [composer.refusal, outcome] = [answer.refusal, answer.outcome ?? null];
      over = Boolean(outcome || answer.over);
      if (answer.sides) for (const side of sides) side.transcript.show(answer.sides[side.name].map(drawn));
      else if (!sides[0].transcript.turns.length) {
        if (!over) offerBack(battle, "The battle could not be fetched.");
        battle = null; // or a message would go to turns that are not shown
      }
      exchange.refresh();
    };
    channel.run(name, data, { end });
    exchange.refresh();
  }

  function refresh() {
    root.dataset.stage = outcome ? "revealed" : over ? "over" : "hidden";
    composer.field.placeholder = over ? "Write a message to start a new battle" : "Write a message to both models";
    for (const button of ballot.firstElementChild.children) button.disabled = !battle || over || channel.busy;
    ballot.querySelector("[role=status]").textContent = outcome ? `Vote saved: ${CHOICES[outcome]}.` : "";
    for (const { name, section, transcript } of sides) {
      section.querySelector("h2").textContent = transcript.turns[0]?.reply.model_name || `Model ${name}`;
      section.querySelector(".tag").hidden = outcome !== name.toLowerCase();
    }
    store.set({ battle: over ? null : battle, draft: exchange.savedDraft });
  }

  composer.restore(draft);
  if (battle) consult("resume", { battle });
  return ({ prompt }) => composer.restore(prompt);
}
