// The Playground's Text view.

import { Channel } from "../../kit/static/channel.js";
import { copyText, counted, iconButton, morphContent, onAction, textElement } from "../../kit/static/dom.js";
import { post, receive } from "../../kit/static/mail.js";
import { showProblem } from "../../kit/static/notices.js";
import { nameOf } from "../../kit/static/page.js";
import { modelPanel } from "../../kit/static/panel.js";
import { Store } from "../../kit/static/store.js";
import { ENDINGS } from "../../kit/static/shown_turn.js";
import { Undo } from "../../kit/static/undo.js";
import { Inspector } from "./inspector.js";
import { TextView } from "./text_view.js";

const SENDING = '<div class="working">Sending…</div>';
const EXAMPLES = ["Once upon a time, at the edge of a forest,", "The capital of France is", "def fibonacci(n):"];

export async function start(root, { given: remoteNote, apply }) {
  const [store, channel, history] = [new Store("playground"), new Channel(root), new Undo()];
  const setupChanged = () => (report(), root.dispatchEvent(new Event("setup-changed", { bubbles: true })));
  const setup = await modelPanel("playground", { store, apply, prompt: () => view.text, changed: setupChanged });
  root.innerHTML = `
    <div class="page scrolls"></div>
    <aside class="inspector scrolls" aria-label="Token"></aside>
    <div class="examples wrapping">${EXAMPLES.map((text) => `<button type="button" class="choice" data-action="example">${text}</button>`).join("")}</div>
    <div class="controls wrapping">
      <p class="note" role="status"></p><p class="problem" role="alert"></p>
      <button type="button" class="main primary" data-action="send" title="Ctrl+Enter">Continue</button>
      <button type="button" class="main primary" data-action="stop" title="Esc">Stop</button>
      ${iconButton("inspect", "Inspect", { showLabel: true })}${iconButton("undo", "Undo")}${iconButton("redo", "Redo")}
      ${iconButton("copy", "Copy text")}${iconButton("clear", "Clear text")}
      <div class="figures statistics"></div>
    </div>`;
  const control = (action) => root.querySelector(`.controls [data-action="${action}"]`);
  control("inspect").title = "Colour the text without continuing it";

  let source = null; // { model, scored } while the view's tokens are the whole text, and null once it is edited
  let tokensModel = null; // whose ids the view's tokens are, edited or not
  let deleting = null; // whether the current run of edits deletes; null when there is none
  let chosen = null;
  let state = {}; // of the last request

  const view = new TextView(root.querySelector(".page"), {
    beforeEdit: (deletes) => deletes !== deleting && (checkpoint(), (deleting = deletes)),
    edited: () => ((source = null), choose(null), report({})),
    choose,
  });
  const inspector = new Inspector(root.querySelector(".inspector"), {
    choose,
    branch: (index, token) =>
      run(true, { tokens: [...view.tokens.slice(0, index), token], source: { model: tokensModel, scored: true } }),
  });

  function draft() {
    return { tokens: view.tokens, tail: view.tail, source, model: tokensModel };
  }

  function show({ tokens = [], tail = "", source: from = null, model = from?.model }) {
    [source, tokensModel, deleting] = [from, model, null];
    view.show(tokens, tail);
    choose(chosen < tokens.length ? chosen : null);
  }

  function stepTo(saved) {
    return () => {
      const back = stepTo(draft());
      show(saved);
      return back;
    };
  }

  function checkpoint(saved = draft()) {
    history.record(stepTo(saved));
    deleting = null;
  }

  function change(act) {
    channel.interrupt(() => (act(), report({})));
  }

  function replace(next) {
    change(() => (checkpoint(), (chosen = null), show(next)));
  }

  function choose(index, { reveal = false } = {}) {
    const span = view.mark((chosen = index));
    if (reveal) span?.scrollIntoView({ block: "nearest" });
    inspector.show(view.tokens, index, view.pieceOf(index));
  }

  /** Score the text, and with `write` continue it. `start` first takes the text's place, unless the request is refused. */
  function run(write, start) {
    if (setup.remote) return;
    if (channel.busy) return channel.interrupt(() => run(write, start));
    const before = draft();
    let read = 0;
    if (start) show(start);
    else view.showEnd();
    const update = (now) => {
      const tokens = now.tokens
        .slice(read)
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line));
      if (tokens.length && (read || now.appends)) view.append(tokens);
      else if (tokens.length) {
        chosen = null;
        show({ tokens, source: { model: now.model, scored: true } });
        view.showEnd();
      }
      [read, inspector.count] = [now.tokens.length, view.tokens.length];
      report({ ...now, ending: null });
    };
    const end = ({ refusal, ...last }) => {
      if (refusal !== undefined && !read) show(before);
      else if (read || start) checkpoint(before);
      if (refusal !== undefined) report({ error: refusal, ending: read && (refusal ? "failed" : "stopped") });
      else report(write || last.ending !== "finished" ? last : { notes: last.notes });
    };
    const passage = { text: view.text, ids: source && view.tokens.map((token) => token.id), ...source };
    channel.run("continue", { setup: setup.sent, write, passage }, { update, end });
    report({ status: SENDING });
  }

  function unscored(tokens) {
    return { tokens, source: { model: setup.model, scored: false } };
  }

  /** Colour a chat's reply, after the very prompt that the chat would send. */
  function inspectTurn(turn) {
    const end = ({ tokens, refusal }) => (report({ error: refusal }), () => tokens && run(false, unscored(tokens)));
    channel.run("preview", { setup: setup.sent, ...turn }, { end });
    report({ status: SENDING });
  }

  /** Bring the controls up to date, and show a request's `status` (HTML), `notes`, `error` and figures. */
  function report(next = state) {
    const { status, notes, error, written, rate, ending } = (state = next);
    root.classList.toggle("busy", channel.busy);
    if (view.field.readOnly !== channel.busy) view.busy = channel.busy;
    root.classList.toggle("blank", !channel.busy && !view.text);
    [control("undo").disabled, control("redo").disabled] = [!history.past.length, !history.future.length];
    for (const button of [control("send"), control("inspect"), ...root.querySelectorAll(".examples button")])
      button.disabled = setup.remote;
    const foreign = !channel.busy && view.tokens.some((token) => "logprob" in token) && tokensModel !== setup.model;
    const whose =
      foreign &&
      `The colours are those of ${nameOf(tokensModel)}. Inspect makes them anew with ${nameOf(setup.model)}.`;
    root.querySelector(".controls .note").textContent = setup.remote
      ? remoteNote
      : [notes, whose].filter(Boolean).join(" ");
    showProblem(root.querySelector(".controls .problem"), error ?? "");
    const scored = source ? view.tokens.filter((token) => "logprob" in token) : [];
    const perplexity = Math.exp(-scored.reduce((sum, token) => sum + token.logprob, 0) / scored.length);
    const rounded = perplexity < 1e6 ? perplexity.toLocaleString("en", { maximumSignificantDigits: 3 }) : "over 1M";
    const figures = [
      source && counted(view.tokens.length, "token") + (written ? `, ${written.toLocaleString("en")} new` : ""),
      scored.length && `Perplexity ${rounded}`,
      rate && `${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`,
      ENDINGS[ending],
    ];
    const listed = figures.filter(Boolean).map((figure) => textElement("span", "", figure).outerHTML);
    morphContent(root.querySelector(".figures"), status || listed.join(""));
    store.set({ text: view.text, draft: draft() }); // the text apart, since the tokens of a long one may not fit
  }

  onAction(root, {
    send: () => channel.submit(() => run(true)),
    inspect: () => run(false),
    example: (button) => run(true, { tail: button.textContent }),
    stop: () => channel.stop(),
    undo: () => change(() => history.undo()),
    redo: () => change(() => history.redo()),
    copy: (button) => copyText(view.text, button),
    clear: () => replace({}),
  });
  root.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    channel.submit(() => run(true));
  });

  show(store.get("draft") ?? { tail: store.get("text") });
  report({});
  post("playground setup", setup);
  receive("playground", ({ setups, shared, prompt, tokens, turn }) => {
    document.querySelector('#playground-views [data-tab-id="text"]').click();
    setup.adopt(setups[0] ?? shared);
    if (tokens) run(true, unscored(tokens));
    else if (turn && !setup.remote) channel.interrupt(() => inspectTurn(turn));
    else if (prompt) replace({ tail: prompt });
  });
}
