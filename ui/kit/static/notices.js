// Notices for the whole page, at the top of whatever part of it is on screen.

import { iconButton, parseElement, textElement, visiblePart } from "./dom.js";

const NEWS_MS = 10_000;
const holder = document
  .querySelector(".gradio-container")
  .appendChild(parseElement('<div class="notices-holder html-container"></div>'));
const shown = new Map();

/** Takes the place of the last notice on `topic`, and with no message only removes that. Mere news fades away. */
export function notify(topic, message, { problem = false, label, action, stays = problem || action } = {}) {
  shown.get(topic)?.remove();
  if (!message) return;
  const notice = textElement("div", `notice strip${problem ? " problem" : ""}`, "");
  notice.role = problem ? "alert" : "status";
  notice.append(textElement("span", "scrolls", message));
  if (action) notice.append(Object.assign(textElement("button", "action", label), { onclick: action }));
  notice.append(Object.assign(parseElement(iconButton("close", "Dismiss")), { onclick: () => notice.remove() }));
  shown.set(topic, holder.appendChild(notice));
  // An offer to change a tab is shown only with that tab.
  if (action && !problem) notice.dataset.tab = document.querySelector('#tabs [aria-selected="true"]').dataset.tabId;
  if (!stays) setTimeout(() => notice.remove(), NEWS_MS);
  // In a frame that is as tall as its content, the outer page scrolls, and a fixed box goes with it.
  visiblePart().then(({ top }) => (holder.style.top = `${top}px`));
}

/** Put a refusal beside the control that caused it, and bring it into view. */
export function showProblem(element, message = "") {
  if (element.textContent === message) return;
  element.textContent = message;
  if (message) element.scrollIntoView({ block: "nearest" });
}
