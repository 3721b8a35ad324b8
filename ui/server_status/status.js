// The browser's half of tab.py.

import { call } from "../kit/static/channel.js";
import {
  copyText,
  iconButton,
  morphContent,
  pause,
  publicAddress,
  setOptions,
  textElement,
} from "../kit/static/dom.js";
import { offer, onOffer } from "../kit/static/page.js";
import { clientSnippets } from "./snippets.js";

const REFRESH_MS = 2000;

export function start(root, { given }) {
  root.innerHTML = `
  <p class="problem" role="alert" hidden>The server does not answer, so these figures may be out of date.</p>
  <div class="report"><div class="working">Asking the server…</div></div>
  <section class="card connect" aria-label="Use from code">
    <header class="spread wrapping">
      <h2>Use from code</h2><select class="text-box" aria-label="Model in the example"></select>
    </header>
    <div class="clients spread"><div role="group" aria-label="Client"></div>${iconButton("copy", "Copy code")}</div>
    <pre class="well" tabindex="0"><code></code></pre>
    <p class="hint caption"></p>
  </section>`;
  const [problem, report, models, clients, copy, code, hint] = [
    ".problem",
    ".report",
    "select",
    ".clients > div",
    "[data-action=copy]",
    ".connect code",
    ".hint",
  ].map((selector) => root.querySelector(selector));

  function showSnippet(client = clients.querySelector("[aria-pressed=true]").textContent) {
    for (const button of clients.children) button.setAttribute("aria-pressed", button.textContent === client);
    code.textContent = clientSnippets(publicAddress(), models.value, given.needsKey)[client];
    const key = given.hasKey ? "a key, which the host can give you" : "your login as its key, written USER:PASSWORD";
    hint.textContent = given.needsKey
      ? `The API needs ${key}. Put it in the variable TERRARIUM_API_KEY.`
      : `Any OpenAI client works, with the base URL ${publicAddress()}/v1 and any key.`;
  }

  models.addEventListener("change", () => showSnippet());
  for (const client of Object.keys(clientSnippets("", "", false))) {
    clients.appendChild(textElement("button", "", client)).addEventListener("click", () => showSnippet(client));
  }
  clients.firstChild.ariaPressed = true;
  onOffer(() => {
    setOptions(
      models,
      offer.models.map(([id]) => [id, id]),
      offer.default,
    );
    showSnippet();
  });
  copy.addEventListener("click", () => copyText(code.textContent, copy));
  addEventListener("address-changed", () => showSnippet());

  let onScreen = false;
  let polling = false;

  async function poll() {
    if (polling) return;
    polling = true;
    while (onScreen && !document.hidden) {
      const { html } = await call("report");
      problem.hidden = typeof html === "string";
      if (problem.hidden) morphContent(report, html);
      await pause(REFRESH_MS);
    }
    polling = false;
  }

  new IntersectionObserver((changes) => {
    onScreen = changes.at(-1).isIntersecting;
    poll();
  }).observe(root);
  document.addEventListener("visibilitychange", poll);
}
