// Small helpers that the other scripts share.

const ICONS = {
  clear: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  chats: "M4 6h16M4 12h16M4 18h10",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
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
  stop: "M7 7h10v10H7z",
  undo: "M9 14L4 9l5-5M4 9h10a5.5 5.5 0 0 1 0 11h-3",
};

function iconButton(action, label, { showLabel = false, icon: shape = action, primary = false } = {}) {
  const icon = `<svg viewBox="0 0 24 24" aria-hidden="true"><path d="${ICONS[shape]}"/></svg>`;
  const content = showLabel ? `>${icon}${label}` : `aria-label="${label}" title="${label}">${icon}`;
  const classes = `icon${showLabel ? " labelled" : ""}${primary ? " primary" : ""}`;
  return `<button type="button" class="${classes}" data-action="${action}" ${content}</button>`;
}

/** `html` must be trusted: ours, or escaped by the server. */
function parseElement(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content.firstElementChild;
}

/** Make `node` look like `target` in place, so that selections, scroll positions and clicks survive streaming. */
function morph(node, target) {
  if (node.nodeName !== target.nodeName) {
    node.replaceWith(target);
  } else if (node.nodeType === Node.TEXT_NODE) {
    if (target.data.startsWith(node.data)) node.appendData(target.data.slice(node.length));
    else node.data = target.data;
  } else if (!node.isEqualNode(target)) {
    if (!node.heldByVisitor) {
      for (const name of node.getAttributeNames()) if (!target.hasAttribute(name)) node.removeAttribute(name);
      for (const { name, value } of target.attributes) node.setAttribute(name, value);
    }
    const [children, wanted] = [[...node.childNodes], [...target.childNodes]];
    wanted.forEach((child, index) => (children[index] ? morph(children[index], child) : node.append(child)));
    children.slice(wanted.length).forEach((child) => child.remove());
  }
}

function morphContent(element, html) {
  const target = element.cloneNode();
  target.innerHTML = html;
  morph(element, target);
}

/** An element that holds untrusted text. */
function textElement(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

/** Where to send other people, with no closing slash. The event `address-changed` says when a share link has opened. */
function publicAddress() {
  return document.documentElement.dataset.publicAddress ?? (location.origin + location.pathname).replace(/\/+$/, "");
}

function linkTo(query) {
  return `${publicAddress()}/${query}`;
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Call `use({ models, runs, default })` soon, and whenever a model is added. See model_lists.py. */
function onModels(use) {
  const ask = () => server.models().then((offer) => offer?.models && use(offer), console.warn);
  addEventListener("models-changed", ask);
  ask();
}

/** Choose a value even if the list lacks it so far, since today's list may not have arrived. */
function chooseOption(select, value) {
  if (value && ![...select.options].some((option) => option.value === value)) select.append(new Option(value, value));
  select.value = value;
}

/** Offer these [value, label] pairs. The choice stays if it is among them. */
function setOptions(select, pairs, fallback) {
  const chosen = select.value;
  select.replaceChildren(...pairs.map(([value, label]) => new Option(label, value)));
  select.value = pairs.some(([value]) => value === chosen) ? chosen : fallback;
}

function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

/** Enter sends, except with Shift, while an input method is composing, or on a touch keyboard, which has no Shift. */
function isSendKey(event) {
  const composing = event.isComposing || event.keyCode === 229;
  return event.key === "Enter" && !event.shiftKey && !composing && !matchMedia("(pointer: coarse)").matches;
}

/** Use this tab's storage, if the browser allows it and it has room. */
function withStorage(use) {
  try {
    use(sessionStorage);
  } catch (error) {
    console.warn("This work will not survive a reload.", error);
  }
}

/** Keep `value` in this tab's storage, for `recall` after a reload. */
function remember(key, value) {
  withStorage((storage) => {
    storage.removeItem(key); // if the new one is too large, the old one must not come back in its place
    storage.setItem(key, JSON.stringify(value ?? null));
  });
}

function recall(key, use) {
  withStorage((storage) => {
    const value = JSON.parse(storage.getItem(key));
    if (value) use(value);
  });
}

async function copyText(text, button) {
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
