// The frame that both kinds of comparison use: a toolbar, columns, and one message box under them.

ICONS.settings = "M4 7h9M19 7h1M4 17h1M11 17h9M16 4v6M8 14v6";

const EXAMPLES = [
  "Explain how a rainbow forms.",
  "Write a short poem about a snail.",
  "Once upon a time, at the edge of a forest,",
];

/** Fills `root`. `actions` are the composer's and those of the `tools`, and `say(text)` sends an example. */
function buildBoard(root, tools, actions) {
  const examples = EXAMPLES.map((text) => `<button type="button" class="choice">${text}</button>`);
  root.innerHTML = `<div class="toolbar strip">${tools}</div>
    <div class="board card">
      <div class="columns"></div>
      <div class="foot">
        <div class="examples strip">${examples.join("")}</div>
        <div class="composer"></div>
      </div>
    </div>`;
  onAction(root.querySelector(".toolbar"), actions);
  root.querySelector(".examples").addEventListener("click", ({ target }) => {
    if (target.matches("button")) actions.say(target.textContent);
  });
  const composer = new Composer(root.querySelector(".composer"), actions);
  const retry = parseElement(iconButton("retry", "Retry all", { showLabel: true }));
  composer.root.querySelector('[data-action="clear"]').before(retry);
  return { columns: root.querySelector(".columns"), composer };
}

function onAction(parent, actions) {
  parent.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) actions[button.dataset.action](button);
  });
}

/** Runs `apply` on the link that opened the page, which may arrive before or after the tab is built. */
function onLink(apply) {
  const check = () => props.value?.linked && apply(JSON.parse(JSON.stringify(props.value.linked)));
  watch("value", check);
  check();
}

/** Gradio reloads the page after any dropped connection. `snapshot()` is kept through that, and returned here. */
function keepThroughReload(key, exchange, snapshot) {
  addEventListener("pagehide", () => {
    exchange.giveUp();
    remember(key, { version: 1, ...snapshot() });
  });
  let saved;
  recall(key, (value) => (saved = value));
  return saved?.version === 1 ? saved : null;
}
