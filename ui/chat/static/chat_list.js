// The bar above the conversation, and the list of saved chats beside it.

import { counted, iconButton, onEscape, parseElement, pickFile, textElement } from "../../kit/static/dom.js";
import { EXPORT_FORMATS } from "./chat_export.js";
import { titleOf } from "./chat_store.js";

export class ChatList {
  #chats = [];
  #openId = null;

  /** `actions` has `new()`, `open(id)`, `rename(id, title)`, `remove(id)`, `import(file)` and `export(all, format)`. */
  constructor(root, actions) {
    this.root = root;
    this.actions = actions;
    root.querySelector(".chat-bar").innerHTML = `
      <h2 class="one-line" dir="auto"></h2>
      ${iconButton("new", "New chat", { showLabel: true })}${exportMenu("Export")}
      ${iconButton("chats", "Chats", { showLabel: true })}`;
    this.aside = root.querySelector(".chat-list");
    this.aside.innerHTML = `
      <input class="text-box" type="search" aria-label="Search chats" placeholder="Search chats">
      <ul class="scrolls"></ul><p class="hint"></p>
      <div class="files spread">
        ${iconButton("import", "Import", { showLabel: true })}${exportMenu("Export all")}
      </div>`;
    [this.search, this.rows, this.hint] = this.aside.children;
    this.search.addEventListener("input", () => this.#draw());
    for (const part of [root.querySelector(".chat-bar"), this.aside]) {
      part.addEventListener("click", ({ target }) => this.#click(target));
    }
    document.addEventListener("click", ({ target }) => this.#closeMenus(target));
    onEscape(root, () => (this.#closeMenus(), this.#uncover()));
    root.querySelector(".talk").addEventListener("click", () => this.#uncover());

    // The list lies beside the conversation where there is room, and otherwise over it on request.
    new ResizeObserver(() => {
      const roomy = root.clientWidth >= 820;
      if (!root.clientWidth || roomy === this.roomy) return;
      this.roomy = roomy;
      root.classList.toggle("roomy", roomy);
      this.#reveal(roomy);
    }).observe(root);
    this.#reveal(false);
  }

  show({ chats, unreadable }, open) {
    [this.#chats, this.#openId, this.unreadable] = [chats, open.id, unreadable];
    this.root.querySelector(".chat-bar h2").textContent = titleOf(chats.find(({ id }) => id === open.id) ?? open);
    this.aside.querySelector(".export-menu").hidden = !chats.length;
    if (!this.rows.querySelector("input")) this.#draw(); // a name being typed must stay
  }

  #draw() {
    const wanted = this.search.value.trim().toLowerCase();
    const textsOf = (chat) => [titleOf(chat), ...chat.turns.flatMap(({ message, reply }) => [message, reply.text])];
    const matches = (text) => text.toLowerCase().includes(wanted);
    const found = this.#chats.filter((chat) => !wanted || textsOf(chat).some(matches));
    const focused = this.rows.contains(document.activeElement) && document.activeElement.closest("li").dataset.id;
    this.rows.replaceChildren(...found.map((chat) => this.#row(chat)));
    if (focused) [...this.rows.children].find((row) => row.dataset.id === focused)?.firstElementChild.focus();
    const hints = [
      !found.length && (wanted ? "No chat has these words." : "Your chats are kept here, in this browser only."),
      this.unreadable && `${counted(this.unreadable, "saved chat")} cannot be read by this release.`,
    ];
    this.hint.textContent = hints.filter(Boolean).join(" ");
  }

  #row(chat) {
    const row = parseElement(`<li class="strip"><button type="button" data-action="open"></button><div class="tools">
      ${iconButton("rename", "Rename chat", { icon: "edit" })}${iconButton("remove", "Delete chat", { icon: "clear" })}
    </div></li>`);
    row.dataset.id = chat.id;
    row.firstElementChild.ariaCurrent = chat.id === this.#openId;
    row.firstElementChild.append(
      Object.assign(textElement("span", "title one-line", titleOf(chat)), { dir: "auto" }),
      textElement("small", "one-line", `${shortDate(chat.updated)} · ${chat.turns.at(-1)?.reply.model_name}`),
    );
    return row;
  }

  #click(target) {
    const { action, format } = target.closest("[data-action]")?.dataset ?? {};
    const row = target.closest("li[data-id]");
    if (action === "chats") this.#reveal(this.aside.hidden);
    else if (action === "import")
      pickFile((file) => (this.#uncover(), this.actions.import(file)), ".jsonl,.json,.ndjson,.txt,.zip");
    else if (action === "rename") this.#rename(row);
    else if (format) this.actions.export(this.aside.contains(target), format);
    else if (action) this.actions[action](row?.dataset.id);
    if (format) this.#closeMenus();
    if (action === "open" || action === "new") this.#uncover();
  }

  #rename(row) {
    const before = row.querySelector(".title").textContent;
    const field = parseElement(`<input class="text-box" aria-label="Chat name" maxlength="80" dir="auto">`);
    field.value = before;
    row.replaceChildren(field);
    field.focus();
    field.select();
    field.addEventListener("keydown", (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      if (event.key === "Escape") field.value = before;
      event.stopPropagation();
      field.blur();
    });
    field.addEventListener(
      "blur",
      () => {
        if (field.value !== before) this.actions.rename(row.dataset.id, field.value.trim() || null);
        // Only this row is drawn again, so that the click which ended the renaming still finds its target.
        const chat = this.#chats.find(({ id }) => id === row.dataset.id);
        row.replaceWith(...(chat ? [this.#row(chat)] : []));
      },
      { once: true },
    );
  }

  #reveal(shown) {
    this.aside.hidden = !shown;
    this.root.querySelector('[data-action="chats"]').ariaExpanded = shown;
  }

  #uncover() {
    if (!this.roomy) this.#reveal(false);
  }

  #closeMenus(except) {
    for (const menu of this.root.querySelectorAll(".export-menu")) menu.open &&= menu.contains(except ?? null);
  }
}

function exportMenu(label) {
  const icon = parseElement(iconButton("export", label)).innerHTML;
  const choices = Object.entries(EXPORT_FORMATS).map(
    ([name, format]) => `<button type="button" class="spread" data-action="export" data-format="${name}">
      ${format.label} <small>.${format.extension}</small></button>`,
  );
  return `<details class="export-menu">
    <summary class="icon labelled">${icon}${label}</summary><div class="card">${choices.join("")}</div></details>`;
}

function shortDate(time) {
  const [date, now] = [new Date(time), new Date()];
  if (date.toDateString() === now.toDateString()) return date.toLocaleTimeString([], { timeStyle: "short" });
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString([], { year, month: "short", day: "numeric" });
}
