// The browser's half of masthead.py, and what belongs to the page as a whole: its address and its height.

import { call } from "../kit/static/channel.js";
import { copyText, found, iconButton, parseElement, pause, textElement, visiblePart } from "../kit/static/dom.js";
import "../kit/static/page.js";

const ASK_AGAIN_MS = 1000;

export function start(masthead, { given }) {
  if (given.hasAddress) {
    const place = parseElement(
      '<div class="public-address card strip" role="group" aria-label="Public address"></div>',
    );
    masthead.querySelector(".tagline").replaceWith(place);
    showAddress(place);
  }
  if (given.hasLogin) {
    const button = iconButton("leave", "Log out", { showLabel: true }).replace('type="button"', "");
    masthead.append(parseElement(`<form method="post" action="logout" title="Log out">${button}</form>`));
  }
  keepTabInAddress();
  if (window !== parent) fitFrame();
}

async function showAddress(place) {
  const { url, state = "opening" } = await call("address");
  if (state === "opening") {
    place.replaceChildren(textElement("span", "one-line", "Opening the public link…"));
    await pause(ASK_AGAIN_MS);
    showAddress(place);
  } else if (url) {
    const link = Object.assign(textElement("a", "one-line", url.split("://")[1]), {
      href: url,
      target: "_blank",
      title: url,
    });
    const copy = parseElement(iconButton("copy", "Copy the public address"));
    copy.onclick = () => copyText(url, copy);
    place.replaceChildren(link, copy);
    document.documentElement.dataset.publicAddress = url;
    dispatchEvent(new Event("address-changed"));
  } else {
    place.replaceChildren(textElement("span", "one-line", "No public link"));
    place.title = "The link could not be opened, or has closed. The server's terminal says why.";
  }
}

/** Once a link has been read, the address names only the open tab, so a reload does not apply the link again. */
async function keepTabInAddress() {
  const bar = await found("#tabs > .tab-wrapper");
  const update = () => {
    const kept = new URLSearchParams(
      [...new URLSearchParams(location.search)].filter(([name]) => name.startsWith("__")),
    );
    const tab = bar.querySelector('[aria-selected="true"]').dataset.tabId;
    for (const notice of document.querySelectorAll(".notice[data-tab]")) notice.hidden = notice.dataset.tab !== tab;
    if (tab !== "chat") kept.set("tab", tab);
    history.replaceState(null, "", location.pathname + (kept.size ? `?${kept}` : ""));
  };
  new MutationObserver(update).observe(bar, { subtree: true, attributeFilter: ["aria-selected"] });
  update();
}

/** A frame that sizes itself to its content, as a Space's does, is no measure of the screen. What shows of it is. */
function fitFrame() {
  const { style } = document.documentElement;
  let width = innerWidth;
  const measure = async () => {
    if (width !== (width = innerWidth)) style.removeProperty("--window");
    const { top, bottom } = await visiblePart();
    const clipped = top === 0 && bottom > 0 && bottom < Math.min(innerHeight, document.body.offsetHeight) - 1;
    if (clipped && !style.getPropertyValue("--window")) style.setProperty("--window", `${bottom}px`);
  };
  addEventListener("resize", measure);
  measure();
}
