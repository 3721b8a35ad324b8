// The prompt-set desk. Every cell is plain text, exactly as it was written.

const EXAMPLE = `What is the capital of Australia?
Write one sentence about a snail.
Translate "good morning" into French.
The three primary colours are`;
const DOWNLOADS = { csv: ["CSV", "text/csv"], jsonl: ["JSON Lines", "application/jsonl"] };
const PARTS = ["text", "problem", "note", "status"];

const [table, downloads] = [element.querySelector("table"), element.querySelector(".downloads")];
let files;

function showReplies(results) {
  const names = ["", ...results.columns.map((column) => column.text)];
  fillRows(table.tHead, [[{ text: "Prompt" }, ...results.columns]], names);
  fillRows(table.tBodies[0], results.rows, names);
  table.style.setProperty("--models", results.columns.length);
  files = results.files;
  for (const button of downloads.children) button.disabled = !files;
}

/** Only what has changed is touched, so that selections and scroll positions survive streaming. */
function fillRows(section, rows, names) {
  if (section.rows.length !== rows.length || section.rows[0].cells.length !== names.length) section.replaceChildren();
  rows.forEach((cells, index) => {
    const row = section.rows[index] ?? section.insertRow();
    cells.forEach((content, column) => {
      const cell = row.cells[column] ?? row.appendChild(newCell(section === table.tHead, column));
      if (cell.dataset.model !== names[column]) cell.dataset.model = names[column];
      PARTS.forEach((part, at) => {
        const [node, text] = [cell.children[at].firstChild, content[part] ?? ""];
        if (node.data !== text) morph(node, new Text(text));
      });
    });
  });
}

function newCell(heading, column) {
  const cell = document.createElement(heading || !column ? "th" : "td");
  for (const part of PARTS) {
    cell.appendChild(Object.assign(textElement("div", part, ""), { dir: "auto" })).append(new Text());
  }
  if (column) cell.dataset.colour = column - 1;
  if (heading || !column) cell.scope = heading ? "col" : "row";
  else cell.append(parseElement(iconButton("copy", "Copy reply")));
  return cell;
}

table.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button) copyText(button.closest("td").querySelector(".text").textContent, button);
});

for (const [suffix, [label, type]] of Object.entries(DOWNLOADS)) {
  const button = downloads.appendChild(parseElement(iconButton("download", label, { showLabel: true })));
  button.ariaLabel = `Download ${label}`;
  button.addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([files[suffix]], { type }));
    Object.assign(document.createElement("a"), { href, download: `replies.${suffix}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

new Desk({ mode: "prompts", verb: "Run", example: EXAMPLE, show: showReplies });
