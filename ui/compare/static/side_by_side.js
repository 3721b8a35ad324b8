// The side-by-side view. Gradio runs this with `element`, `props`, `server`, `trigger` and `watch` in scope.

const offer = GIVEN;
const root = element.querySelector(".view");
let columns = [];

const board = buildBoard(
  root,
  `<label class="toggle strip" title="Every column takes the settings of column A, and a change in one changes all">
    <input type="checkbox">Link settings</label>
  ${iconButton("settings", "Settings", { showLabel: true })}
  ${iconButton("add", "Add column", { showLabel: true, icon: "new" })}
  ${iconButton("link", "Copy link", { showLabel: true })}
  <input class="text-box link" readonly hidden aria-label="Link to this setup">`,
  {
    send: () => exchange.acceptsMessage && exchange.interrupt(() => send(composer.take())),
    say: (text) => exchange.busy || send(text),
    stop: () => exchange.interrupt(),
    retry: () => exchange.interrupt(() => retry(columns)),
    clear: () => exchange.interrupt(clear),
    settings: (button) => (button.ariaExpanded = root.classList.toggle("adjusting")),
    add: addColumn,
    link: copyLink,
  },
);
const { composer } = board;
const [linked, address] = root.querySelectorAll(".toolbar input");
const exchange = new Exchange(root, composer, { changed: showProgress, keepsPartial: true });

const COLUMN_ACTIONS = {
  choose(column) {
    delete column.settings.chat_format; // the next model may not have it
    describe([column]);
  },
  set(column, name, value) {
    (linked.checked && name !== "chat_format" ? columns[0] : column).settings[name] = value;
    showSettings();
  },
  reset(column) {
    for (const each of linked.checked ? columns : [column]) each.settings = {};
    showSettings();
  },
  stop: (column) => trigger("stop", { column: column.name }),
  remove: (column) => setColumns(columns.filter((other) => other !== column)),
  retry: (column) => exchange.interrupt(() => retry([column])),
  edit: (column, index, message) =>
    exchange.interrupt(() => ask([{ column, index, message }], () => column.transcript.openEditor(index, message))),
  undo(column, index) {
    const [{ record }] = column.transcript.splice(index);
    if (composer.text !== record.message) composer.restore(record.message); // another column may have put it there
    showProgress();
  },
};

function send(message) {
  const turns = columns.map((column) => ({ column, index: column.transcript.turns.length, message }));
  ask(turns, () => composer.restore(message));
}

function retry(some) {
  const turns = some.flatMap((column) => {
    const index = column.transcript.turns.length - 1;
    return index < 0 ? [] : { column, index, message: column.transcript.turns[index].record.message };
  });
  if (turns.length) ask(turns);
}

function ask(turns, giveBack) {
  const data = { columns: {}, messages: {} };
  for (const { column, index, message } of turns) {
    data.columns[column.name] = { ...column.setup, conversation: column.transcript.record(index) };
    data.messages[column.name] = message;
  }
  const shown = turns.map(({ column: { name, transcript }, ...turn }) => ({ name, transcript, ...turn }));
  exchange.ask(shown, data, giveBack);
}

function clear() {
  for (const column of columns) column.transcript.splice(0);
  composer.refusal = "";
  showProgress();
}

function newColumn(setup) {
  // A checkpoint may have gone, or the host may have restarted with other models.
  const offered = !offer.current || offer.models.some(([id]) => id === setup.model);
  return new Column(offered ? setup : { model: offer.default, settings: {} }, offer, COLUMN_ACTIONS);
}

function addColumn() {
  const unused = offer.models.find(([id]) => columns.every((column) => column.model !== id));
  setColumns([...columns, newColumn({ model: unused?.[0] ?? columns.at(-1).model, settings: {} })]);
}

function setColumns(wanted) {
  const added = wanted.filter((column) => !columns.includes(column));
  for (const column of columns) if (!wanted.includes(column)) column.element.remove();
  board.columns.append(...added.map((column) => column.element));
  columns = wanted;
  board.columns.dataset.count = columns.length;
  board.columns.classList.toggle("fewest", columns.length <= offer.fewest);
  root.querySelector('[data-action="add"]').disabled = columns.length >= offer.most;
  showSettings();
  describe(added);
}

async function describe(some) {
  if (!root.offsetParent) return; // behind a blind battle, news of which models have loaded would be a clue
  await Promise.all(some.map((column) => column.describe()));
  showSettings();
}

function showSettings() {
  if (linked.checked) {
    const { chat_format: _, ...shared } = columns[0].values;
    for (const column of columns.slice(1)) {
      const { chat_format } = column.settings; // each model has formats of its own
      column.settings = chat_format ? { ...shared, chat_format } : { ...shared };
    }
  }
  columns.forEach((column, index) => column.show("ABCD"[index], exchange.busy));
  showProgress();
}

function showProgress(update) {
  composer.busy = exchange.busy;
  for (const column of columns) column.showProgress(exchange.busy);
  // The meter follows the column that is nearest to filling its context.
  const share = (used) => (used.prompt_tokens + used.reply_tokens) / used.context_length;
  const measured = columns
    .map(({ transcript }) => transcript.turns.findLast((turn) => turn.record.reply?.statistics.context_length))
    .flatMap((turn) => turn?.record.reply.statistics ?? []);
  composer.statistics = measured.sort((one, other) => share(other) - share(one))[0];
  if (update?.done) describe(columns);
}

async function copyLink(button) {
  const prompt = composer.text || (columns[0].transcript.turns[0]?.record.message ?? "");
  const answer = await server.link({ columns: columns.map((column) => column.setup), prompt }).catch(() => null);
  composer.refusal = answer?.query ? "" : (answer?.refusal ?? LOST);
  if (!answer?.query) return;
  // Shown as well, since Safari only copies in direct answer to a click.
  Object.assign(address, { value: linkTo(answer.query), hidden: false });
  address.focus();
  address.select();
  copyText(address.value, button);
}

new IntersectionObserver(() => describe(columns)).observe(root);
address.addEventListener("blur", () => (address.hidden = true));
linked.addEventListener("change", showSettings);
root.querySelector('[data-action="settings"]').ariaExpanded = false;

const saved = keepThroughReload("terrarium.compare.columns", exchange, () => ({
  columns: columns.map((column) => ({ ...column.setup, transcript: column.transcript.snapshot() })),
  linked: linked.checked,
  draft: composer.text,
}));
linked.checked = saved?.linked;
composer.restore(saved?.draft);
setColumns((saved?.columns ?? offer.first.map((model) => ({ model, settings: {} }))).map(newColumn));
saved?.columns.forEach(({ transcript }, index) => columns[index].transcript.restore(transcript));
showProgress();

onModels((current) => {
  Object.assign(offer, current, { current: true });
  for (const column of columns) {
    const { model } = column;
    setOptions(column.select, offer.models, offer.default);
    if (column.model !== model) COLUMN_ACTIONS.choose(column);
  }
});

onLink((link) => {
  linked.checked = false;
  composer.take();
  composer.restore(link.prompt);
  setColumns(link.columns.map(newColumn));
});
