// The blind view. All that it knows of a battle is a token, and the turns as the server has disguised them.

const CHOICES = { a: "A is better", b: "B is better", tie: "Tie", both_bad: "Both are bad" };
const REMOTE = GIVEN.remote ? " It may run on another server, where your messages are then sent." : "";

const root = element.querySelector(".view");
let battle = null; // the token, once the first message has been answered
let outcome = null;
let over = false; // judged, or forgotten by the server
let waiting = false; // for the answer to a vote, or for the battle after a reload

const { columns, composer } = buildBoard(root, iconButton("new", "New battle", { showLabel: true }), {
  send: () => !waiting && exchange.acceptsMessage && exchange.interrupt(() => send(composer.take())),
  say: (text) => waiting || exchange.busy || send(text),
  stop: () => exchange.interrupt(),
  retry: () => waiting || exchange.interrupt(retry),
  new: () => waiting || exchange.interrupt(startAnew),
});
root.querySelector('[data-action="retry"]').lastChild.textContent = "Retry both";
const exchange = new Exchange(root, composer, { changed: refresh, keepsPartial: false });

const sides = ["A", "B"].map((name) => {
  const section = parseElement(`<section class="column-of" aria-label="Side ${name}">
    <header class="wrapping">
      <span class="letter tinted">${name}</span><h2></h2><span class="tag primary">Your pick</span>
    </header>
    <div class="about"><span class="unknown" aria-hidden="true">?</span><p>A model drawn at random. Vote to learn its name.${REMOTE}</p></div>
    <div class="transcript"></div>
  </section>`);
  columns.append(section);
  return { name, section, transcript: new Transcript(section.querySelector(".transcript"), {}) };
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
composer.root
  .querySelector(".context")
  .after(parseElement(`<p class="notice">A vote stores this conversation on the server, where the host can read it.</p>`));
ballot.querySelector(".choices").addEventListener("click", ({ target }) => target.value && vote(target.value));
ballot.querySelector(".primary").addEventListener("click", () => (startAnew(), composer.focus()));

function send(message) {
  if (over && message.trim()) startAnew();
  ask(sides[0].transcript.turns.length, message, () => composer.restore(message));
}

function retry() {
  const { turns } = sides[0].transcript;
  if (turns.length) ask(turns.length - 1, turns.at(-1).record.message);
}

function ask(index, message, giveBack) {
  const turns = sides.map(({ name, transcript }) => ({ name, transcript, index, message }));
  exchange.ask(turns, { battle, index, message }, giveBack);
}

function startAnew() {
  [battle, outcome, over, composer.refusal] = [null, null, false, ""];
  for (const { transcript } of sides) transcript.splice(0);
  refresh();
}

function vote(choice) {
  return consult(server.vote({ battle, outcome: choice }));
}

/** Show the battle as the server answers `call` with it. */
async function consult(call) {
  waiting = true;
  refresh();
  const answer = (await call.catch(() => null)) ?? { refusal: LOST };
  waiting = false;
  composer.refusal = answer.refusal ?? "";
  if (answer.sides) {
    outcome = answer.outcome;
    for (const { name, transcript } of sides) transcript.restore({ version: RECORD_VERSION, turns: answer.sides[name] });
  }
  refresh(answer);
}

function refresh(update) {
  battle = update?.battle ?? battle;
  over ||= Boolean(outcome || update?.over);
  root.dataset.stage = outcome ? "revealed" : over ? "over" : "hidden";
  composer.busy = exchange.busy;
  composer.field.placeholder = over ? "Write a message to start a new battle" : "Write a message to both models";
  const canVote = battle && sides[0].transcript.turns.length && !over && !waiting && !exchange.busy;
  for (const button of ballot.querySelectorAll(".choices button")) button.disabled = !canVote;
  ballot.querySelector("[role=status]").textContent = outcome ? `Vote saved: ${CHOICES[outcome]}.` : "";
  for (const { name, section, transcript } of sides) {
    transcript.busy = exchange.busy;
    section.querySelector("h2").textContent = transcript.turns[0]?.record.reply?.model_name ?? `Model ${name}`;
    section.querySelector(".tag").hidden = outcome !== name.toLowerCase();
  }
}

const saved = keepThroughReload("terrarium.compare.battle", exchange, () => ({
  battle: over ? null : battle,
  draft: composer.text,
}));
battle = saved?.battle ?? null;
composer.restore(saved?.draft);
if (battle) consult(server.resume(battle));
refresh();

onLink(({ prompt }) => prompt && (composer.take(), composer.restore(prompt)));
