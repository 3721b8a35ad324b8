// The link is shown too, since Safari only copies in direct answer to a click.

import { call } from "./channel.js";
import { copyText, iconButton, parseElement, publicAddress } from "./dom.js";
import { notify } from "./notices.js";

/** `describe()` gives { tab, setups, prompt }. */
export function copyLinkButton(parent, describe) {
  const button = parseElement(iconButton("link", "Copy link", { showLabel: true }));
  const field = parseElement('<input class="text-box link" readonly hidden aria-label="Link to this setup">');
  button.title = "A link that opens this tab with these models, settings and prompt";
  field.onblur = () => (field.hidden = true);
  button.onclick = async () => {
    const { query, refusal } = await call("link", describe());
    notify("link", refusal, { problem: true });
    if (!query) return;
    Object.assign(field, { value: `${publicAddress()}/${query}`, hidden: false });
    field.focus();
    field.select();
    copyText(field.value, button);
  };
  parent.append(button, field);
}
