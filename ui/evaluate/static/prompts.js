// The prompt-set desk. Every cell is plain text, exactly as it was written.

import { Desk } from "../../kit/static/desk.js";
import { copyText, download, iconButton, morph, onAction, parseElement, textElement } from "../../kit/static/dom.js";

const EXAMPLE = `What is the capital of Australia?
Write one sentence about a snail.
Translate "good morning" into French.
The three primary colours are`;
const DOWNLOADS = { csv: "CSV", jsonl: "JSON Lines" };
const PARTS = ["text", "problem", "note", "status"];

const root = document.querySelector('[data-mode="prompts"]');
const table = root.querySelector("table");
let files;

function showReplies(results) {
  const names = ["", ...results.columns.map((column) => column.text)];
  fillRows(table.tHead, [[{ text: "Prompt" }, ...results.columns]], names);
  fillRows(table.tBodies[0], results.rows, names);
  table.style.setProperty("--models", results.columns.length);
  files = results.files;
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

onAction(table, { copy: (button) => copyText(button.closest("td").querySelector(".text").textContent, button) });

for (const [suffix, label] of Object.entries(DOWNLOADS)) {
  const button = root
    .querySelector(".downloads")
    .appendChild(parseElement(iconButton("export", label, { showLabel: true })));
  Object.assign(button, {
    ariaLabel: `Download ${label}`,
    onclick: () => download(`replies.${suffix}`, files[suffix]),
  });
}

export const promptDesk = new Desk(root, { verb: "Run", example: EXAMPLE, show: showReplies });
