"""Training run: bits per byte against step, beside what each step makes of one prompt."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape
from typing import Any

from engines import RequestError
from evaluation.scoring import Text
from evaluation.steps import StepTrial, spread, step_trials
from ui.kit.desk import Desk, Submission, check_length
from ui.kit.links import read_setup
from ui.kit.status import error_html
from ui.workshop.step_plot import plot_html

MAX_STEPS = 24
_NUMBERS = ("seed", "temperature", "max_tokens")
_STATES = {"waiting": "Waiting", "loading": "Loading", "running": "Scoring", "stopped": "Stopped", "failed": "Failed"}


class RunDesk(Desk[StepTrial]):
    mode = "run"

    def _prepare(self, submission: Submission) -> tuple[Iterable[StepTrial], str]:
        fields, catalog = submission.fields, self._pool.catalog
        check_length(submission.text, "This text")
        self._limits.check_message(prompt := fields.get("prompt", ""), "prompt")
        text = Text.measure(lambda: [submission.text])
        sampling = read_setup({name: fields.get(name, "") for name in _NUMBERS}).sampling
        sampling = replace(sampling, seed=sampling.seed or 0)

        catalog.refresh()
        if not (steps := [entry for entry in catalog if entry.run and entry.run == fields.get("run")]):
            raise RequestError("This training run no longer has several checkpoints. Reload the page to see the runs.")
        shown = spread(steps, MAX_STEPS)
        count = f"{len(shown)} checkpoints" + (f" of {len(steps):,}, evenly spread" if shown != steps else "")
        return step_trials(shown, text, prompt, sampling), f"{text.size:,} bytes, {count}, seed {sampling.seed}"

    def _render(self, runs: Sequence[StepTrial]) -> dict[str, Any]:
        scores = {trial: trial.bits_per_byte for trial in runs if trial.scored and trial.bits_per_byte is not None}
        points = [(trial.entry.step, score) for trial, score in scores.items() if trial.entry.step is not None]
        numbers = [trial.entry.step for trial in runs if trial.entry.step is not None]
        best = min(scores, key=scores.__getitem__) if len(set(scores.values())) > 1 else None
        # The steps share a tokenizer, so they share this warning, and can still be compared with one another.
        warning = next((trial.warning for trial in runs if trial.warning), None)
        return {
            "step-plot": plot_html(points, numbers) + (f'<p class="note">{escape(warning)}</p>' if warning else ""),
            "steps": "".join(_step(trial, scores.get(trial), best=trial is best) for trial in runs),
        }


def _step(trial: StepTrial, score: float | None, *, best: bool) -> str:
    entry, reply = trial.entry, trial.reply
    name = entry.id.rpartition("@")[2] if entry.step is None else f"Step {entry.step:,}"
    figure = _STATES.get(trial.state, "") if score is None else f"<b>{score:.3f}</b> bits per byte"
    tag = '<span class="tag tinted">Best</span>' if best else ""
    parts = [
        f'<div class="heading spread wrapping"><h4>{escape(name)}{tag}</h4><span class="hint">{figure}</span></div>'
    ]
    if reply.text or reply.ending in ("stop", "length"):
        prompt = escape(trial.prompt) + ("\n" if trial.info and trial.info.kind == "chat" else "")
        parts.append(f'<p class="sample" dir="auto"><span class="given">{prompt}</span>{escape(reply.text)}</p>')
    if reply.note:
        parts.append(f'<p class="note">{escape(reply.note)}</p>')
    if trial.error:
        parts.append(error_html(trial.error))
    return f'<li class="stack">{"".join(parts)}</li>'
