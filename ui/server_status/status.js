// The browser's half of tab.py.

const REFRESH_MS = 2000;

const root = element.querySelector(".server-status");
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
  ".problem", ".report", "select", ".clients > div", "[data-action=copy]", ".connect code", ".hint",
].map((selector) => root.querySelector(selector));

function showSnippet(client = clients.querySelector("[aria-pressed=true]").textContent) {
  for (const button of clients.children) button.setAttribute("aria-pressed", button.textContent === client);
  code.textContent = clientSnippets(publicAddress(), models.value, props.needs_key)[client];
  const key = props.has_key ? "a key, which the host can give you" : "your login as its key, written USER:PASSWORD";
  hint.textContent = props.needs_key
    ? `The API needs ${key}. Put it in the variable TERRARIUM_API_KEY.`
    : `Any OpenAI client works, with the base URL ${publicAddress()}/v1 and any key.`;
}

chooseOption(models, props.default_model);
onModels((offer) => {
  setOptions(models, offer.models.map(([id]) => [id, id]), offer.default);
  showSnippet();
});
models.addEventListener("change", () => showSnippet());
for (const client of Object.keys(clientSnippets("", "", false))) {
  clients.appendChild(textElement("button", "", client)).addEventListener("click", () => showSnippet(client));
}
showSnippet(clients.firstChild.textContent);
copy.addEventListener("click", () => copyText(code.textContent, copy));
addEventListener("address-changed", () => showSnippet());

let onScreen = false;
let polling = false;

async function poll() {
  if (polling) return;
  polling = true;
  while (onScreen && !document.hidden) {
    const html = await server.report().catch(() => null);
    problem.hidden = typeof html === "string";
    if (problem.hidden) morphContent(report, html);
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
  polling = false;
}

new IntersectionObserver((changes) => {
  onScreen = changes.at(-1).isIntersecting;
  poll();
}).observe(root);
document.addEventListener("visibilitychange", poll);
