// One token's probability and the alternatives to it.

import { iconButton, parseElement, textElement } from "../../kit/static/dom.js";
import { LIKELIHOODS, likelihood, percentage, tokenLabel } from "./tokens.js";

export class Inspector {
  /** `actions` has `choose(tokenIndex)` and `branch(tokenIndex, token)`. */
  constructor(root, actions) {
    this.root = root;
    const legend = LIKELIHOODS.map(([, label], index) => `<span data-likelihood="${index}">${label}</span>`).join("");
    root.innerHTML = `
      <p class="hint">Choose a coloured token to see what else the model considered.</p>
      <div class="chosen-token stack" hidden>
        <header class="strip"><h3 class="caption"></h3>
          ${iconButton("previous", "Previous token", { repeats: true })}${iconButton("next", "Next token", { repeats: true })}</header>
        <div class="parts wrapping" role="group" aria-label="Tokens of this character"></div>
        <p class="hint"></p>
        <ol aria-label="Alternatives"></ol>
      </div>
      <div class="legend wrapping"><p class="caption">Probability of at least</p>${legend}</div>`;
    root.addEventListener("click", ({ target }) => {
      const { action, index, rank } = target.closest("button")?.dataset ?? {};
      if (action) actions.choose(this.index + (action === "next" ? 1 : -1), { reveal: true });
      else if (index) actions.choose(Number(index));
      else if (rank) {
        const [id, bytes, logprob] = this.#options()[rank];
        actions.branch(this.index, { id, bytes, logprob, alternatives: this.token.alternatives, branch: true });
      }
    });
  }

  /** Show the token at `index`, which is one of those in `piece`; or nothing, if `index` is null. */
  show(tokens, index, piece) {
    const [hint, details] = this.root.children;
    [hint.hidden, details.hidden] = [index !== null, index === null];
    if (index === null) return;
    [this.index, this.token] = [index, tokens[index]];
    const [header, parts, explanation, list] = details.children;
    const [title, previous, next] = header.children;
    title.replaceChildren(textElement("code", "", tokenLabel(this.token.bytes)), `id ${this.token.id}`);
    [previous.disabled, next.disabled] = [index === 0, index === tokens.length - 1];

    const members = piece.end - piece.start > 1 ? tokens.slice(piece.start, piece.end) : [];
    parts.replaceChildren(
      ...(members.length ? [textElement("p", "hint", `${piece.text.trim()} takes ${members.length} tokens`)] : []),
      ...members.map((member, place) => {
        const button = textElement("button", "token", tokenLabel(member.bytes));
        button.dataset.index = piece.start + place;
        button.ariaPressed = piece.start + place === index;
        return button;
      }),
    );
    explanation.textContent = this.token.alternatives
      ? "Choose a token to continue from it."
      : "No probability: the model read nothing before this token.";
    list.replaceChildren(...this.#options().map((option, rank) => this.#row(option, rank)));
  }

  /** Call it as tokens arrive. */
  set count(count) {
    this.root.querySelector('[data-action="next"]').disabled = this.index >= count - 1;
  }

  /** The likeliest tokens, and then the one in the text if it is not among them. */
  #options() {
    const { id, bytes, logprob, alternatives } = this.token;
    if (!alternatives) return [];
    return alternatives.some(([other]) => other === id) ? alternatives : [...alternatives, [id, bytes, logprob]];
  }

  #row([id, bytes, logprob], rank) {
    const row = parseElement(`<li><button type="button" class="spread" data-rank="${rank}"></button></li>`);
    const button = row.firstElementChild;
    button.append(textElement("code", "", tokenLabel(bytes)), textElement("span", "", percentage(logprob)));
    button.title = `id ${id}, log-probability ${logprob}`;
    button.ariaCurrent = id === this.token.id;
    button.dataset.likelihood = likelihood(logprob);
    button.style.setProperty("--share", `${100 * Math.exp(logprob)}%`);
    return row;
  }
}
