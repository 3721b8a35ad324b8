// Small helpers that the other scripts share.

const ICONS = {
  clear: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  chats: "M4 6h16M4 12h16M4 18h10",
  close: "M6 6l12 12M18 6L6 18",
  compare: "M4 5h16v14H4zM12 5v14",
  continue: "M5 6l6 6-6 6M13 6l6 6-6 6",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  example: "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3",
  export: "M12 4v11M7 11l5 5 5-5M5 20h14",
  import: "M12 16V5M7 9l5-5 5 5M5 20h14",
  inspect: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L20 20",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  link: "M10 14a4.5 4.5 0 0 0 6.4 0l3-3A4.5 4.5 0 0 0 13 4.6l-1 1M14 10a4.5 4.5 0 0 0-6.4 0l-3 3A4.5 4.5 0 0 0 11 19.4l1-1",
  new: "M12 5v14M5 12h14",
  next: "M9 6l6 6-6 6",
  previous: "M15 6l-6 6 6 6",
  redo: "M15 14l5-5-5-5M20 9H10a5.5 5.5 0 0 0 0 11h3",
  retry: "M20 4v5h-5M20 9a8.3 8.3 0 1 0 .3 5",
  send: "M12 19V5M6 11l6-6 6 6",
  settings: "M4 7h9M19 7h1M4 17h1M11 17h9M16 4v6M8 14v6",
  stop: "M7 7h10v10H7z",
  undo: "M9 14L4 9l5-5M4 9h10a5.5 5.5 0 0 1 0 11h-3",
};

export function iconButton(
  action,
  label,
  { showLabel = false, icon: shape = action, primary = false, repeats = false } = {},
) {
  const icon = `<svg viewBox="0 0 24 24" aria-hidden="true"><path d="${ICONS[shape]}"/></svg>`;
  const content = showLabel ? `>${icon}${label}` : `aria-label="${label}" title="${label}">${icon}`;
  const classes = `icon${showLabel ? " labelled" : ""}${primary ? " primary" : ""}`;
  return `<button type="button" class="${classes}" data-action="${action}" ${repeats ? "data-repeats " : ""}${content}</button>`;
}

/** `html` must be trusted: ours, or escaped by the server. */
export function parseElement(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content.firstElementChild;
}

const heldByVisitor = new WeakSet(); // folds that updates may neither open nor close
addEventListener("click", ({ target }) => target.closest?.("summary") && heldByVisitor.add(target.closest("details")));

/** Make `node` look like `target` in place, so that selections, scroll positions and clicks survive streaming. */
export function morph(node, target) {
  if (node.nodeName !== target.nodeName) {
    node.replaceWith(target);
  } else if (node.nodeType === Node.TEXT_NODE) {
    if (target.data.startsWith(node.data)) node.appendData(target.data.slice(node.length));
    else node.data = target.data;
  } else if (!node.isEqualNode(target)) {
    if (!heldByVisitor.has(node)) {
      for (const name of node.getAttributeNames()) if (!target.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of target.attributes) node.setAttribute(name, value);
    }
    const [children, wanted] = [[...node.childNodes], [...target.childNodes]];
    wanted.forEach((child, index) => (children[index] ? morph(children[index], child) : node.append(child)));
    children.slice(wanted.length).forEach((child) => child.remove());
  }
}

export function morphContent(element, html) {
  const target = element.cloneNode();
  target.innerHTML = html;
  morph(element, target);
}

/** An element that holds untrusted text. */
export function textElement(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

/** Where to send other people, with no closing slash. The event `address-changed` says when a share link has opened. */
export function publicAddress() {
  return document.documentElement.dataset.publicAddress ?? (location.origin + location.pathname).replace(/\/+$/, "");
}

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Choose a value even if the list lacks it, as it may a checkpoint that is new or gone. */
export function chooseOption(select, value) {
  if (value && ![...select.options].some((option) => option.value === value)) select.append(new Option(value, value));
  select.value = value;
}

/** Offer these [value, label] pairs. The choice stays if it is among them. */
export function setOptions(select, pairs, fallback) {
  const chosen = select.value;
  select.replaceChildren(...pairs.map(([value, label]) => new Option(label, value)));
  select.value = pairs.some(([value]) => value === chosen) ? chosen : fallback;
}

/** Make a textarea as tall as its text. Returns the function to call after a script has changed that text. */
export function growingBox(textarea) {
  const fit = () => {
    textarea.style.height = "auto";
    textarea.style.height = `${textarea.scrollHeight}px`;
  };
  textarea.addEventListener("input", fit);
  onShown(textarea, fit); // a hidden box cannot be measured
  return fit;
}

export function isTouch() {
  return matchMedia("(pointer: coarse)").matches;
}

/** Enter sends, except with Shift, while an input method is composing, or on a touch keyboard, which has no Shift. */
export function isSendKey(event) {
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229 && !isTouch();
  if (sends) event.preventDefault();
  return sends;
}

/** A click on an element with a `data-action` calls that action with the element. */
export function onAction(root, actions) {
  root.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) actions[button.dataset.action]?.(button);
  });
}

/** Esc, wherever the focus is, while `root` is shown. */
export function onEscape(root, act) {
  addEventListener("keydown", ({ key, isComposing }) => key === "Escape" && !isComposing && root.offsetParent && act());
}

export function onShown(element, act) {
  new IntersectionObserver((changes) => changes.at(-1).isIntersecting && act()).observe(element);
}

/** The rectangle of this page that is on screen, which in a frame may be less than its window. */
export function visiblePart() {
  return new Promise((resolve) => {
    const observer = new IntersectionObserver(
      ([{ intersectionRect }]) => (observer.disconnect(), resolve(intersectionRect)),
    );
    observer.observe(document.body);
  });
}

export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** An element of another component, which Gradio may build a moment later. */
export async function found(selector) {
  while (!document.querySelector(selector)) await pause(10);
  return document.querySelector(selector);
}

/** Not crypto.randomUUID, which a plain-HTTP address lacks. */
export function randomId() {
  return [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36)).join("");
}

export function pickFile(use, accept = "") {
  const picker = Object.assign(document.createElement("input"), { type: "file", accept });
  picker.onchange = () => use(picker.files[0]);
  picker.click();
}

/** Null if the browser cannot read it. */
export function base64Of(blob) {
  return new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onerror: () => resolve(null) });
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.readAsDataURL(blob);
  });
}

export function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function copyText(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // There is no clipboard API on a plain-HTTP address other than localhost.
    const supply = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", supply);
    if (!copied) return;
  }
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1200);
}
