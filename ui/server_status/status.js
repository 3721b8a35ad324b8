// The browser's half of tab.py.

import { call } from "../kit/static/channel.js";
import { copyText, iconButton, morphContent, onShown, pause, publicAddress, setOptions } from "../kit/static/dom.js";
import { offer, onOffer } from "../kit/static/page.js";
import { clientSnippets } from "./snippets.js";

const REFRESH_MS = 2000;

export function start(root, { given }) {
  const radio = (name, index) =>
    `<label><input type="radio" name="client" value="${name}" ${index ? "" : "checked"}>${name}</label>`;
  root.innerHTML = `
    <p class="problem" role="alert" hidden>The server does not answer, so these figures may be out of date.</p>
    <div class="report"><div class="working">Asking the server…</div></div>
    <section class="card connect" aria-label="Use from code">
      <header class="spread wrapping">
        <h2>Use from code</h2><select class="text-box" aria-label="Model in the example"></select>
      </header>
      <div class="clients spread">
        <div class="modes" role="radiogroup" aria-label="Client">${Object.keys(clientSnippets("", "")).map(radio).join("")}</div>
        ${iconButton("copy", "Copy code")}
      </div>
      <pre class="well" tabindex="0"><code></code></pre>
      <p class="hint caption"></p>
    </section>`;
  const part = (selector) => root.querySelector(selector);
  const [problem, models, code] = [".problem", "select", ".connect code"].map(part);
  let polling = false;

  function showSnippet() {
    code.textContent = clientSnippets(publicAddress(), models.value, given.needsKey)[part(".modes :checked").value];
    const key = given.hasKey ? "a key, which the host can give you" : "your login as its key, written USER:PASSWORD";
    part(".connect .hint").textContent = given.needsKey
      ? `The API needs ${key}. Put it in the variable TERRARIUM_API_KEY.`
      : `Any OpenAI client works, with the base URL ${publicAddress()}/v1 and any key.`;
  }

  async function poll() {
    if (polling) return;
    for (polling = true; root.offsetParent && !document.hidden; await pause(REFRESH_MS)) {
      const { html } = await call("report");
      problem.hidden = Boolean(html);
      if (html) morphContent(part(".report"), html);
    }
    polling = false;
  }

  const ids = () => offer.models.map(([id]) => [id, id]);
  onOffer(() => (setOptions(models, ids(), offer.default), showSnippet()));
  root.addEventListener("change", showSnippet);
  addEventListener("address-changed", showSnippet);
  part(".clients button").onclick = ({ currentTarget }) => copyText(code.textContent, currentTarget);
  onShown(root, poll);
  document.addEventListener("visibilitychange", poll);
}
