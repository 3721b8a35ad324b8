"""Run a prompt set: the table as data, which `static/prompts.js` draws, and the files to download."""

from collections.abc import Iterable, Sequence
from typing import Any

from engines import RequestError
from evaluation.exports import EXPORTS
from evaluation.prompt_sets import FORMATS, PromptSet, detect_format, read_prompt_set
from evaluation.replies import Replies, Reply
from hosting.limits import LimitError
from ui.evaluate.controls import Values
from ui.evaluate.desk import ControlledDesk, Submission

MAX_PROMPTS = 200
_CELLS_PER_SECOND = 600
_ENDINGS = {"stop": "Finished", "length": "Reached the limit", "cancelled": "Stopped", "error": "Failed"}


class PromptDesk(ControlledDesk[Replies]):
    mode = "prompts"

    def _open(self, text: str, name: str) -> dict[str, str]:
        prompt_set = self._read(text, name, None)
        # The file's name is forgotten, so its format is pinned if the content alone would be read differently.
        pinned = "" if detect_format(text) == prompt_set.format else prompt_set.format
        return {"remark": f"{name}: {prompt_set.summary}", "format": pinned}

    def _prepare(self, submission: Submission, values: Values) -> tuple[Iterable[Replies], str]:
        if submission.format not in ("", *FORMATS):
            raise RequestError(f"The format must be one of: {', '.join(FORMATS)}.")
        prompt_set, controls = self._read(submission.text, "The prompt set", submission.format), self._controls
        sampling, system = controls.sampling(values), controls.system(values)
        runs = [Replies(entry, prompt_set.cases, sampling, system) for entry in controls.models(values)]
        return runs, prompt_set.summary

    def _read(self, text: str, name: str, format: str | None) -> PromptSet:
        if len(text) > (most := self._limits.history_characters):
            raise LimitError(f"{name} has {len(text):,} characters, and the limit is {most:,}. Split it.")
        prompt_set = read_prompt_set(text, name, format, most=MAX_PROMPTS)
        for case in prompt_set.cases:
            self._limits.check_message(case.prompt, f"prompt, on line {case.line},")
            self._limits.check_message(case.system, f"system prompt, on line {case.line},")
        return prompt_set

    def _update_seconds(self, runs: Sequence[Replies]) -> float:
        """Each update costs the server and the browser a pass over the whole table."""
        return max(super()._update_seconds(runs), len(runs) * len(runs[0].cases) / _CELLS_PER_SECOND)

    def _render(self, runs: Sequence[Replies]) -> dict[str, Any]:
        return {
            "columns": [_column(run) for run in runs],
            "rows": [
                [{"text": case.prompt, "status": case.details}, *(_cell(run[index], run) for run in runs)]
                for index, case in enumerate(runs[0].cases)
            ],
        }

    def _conclude(self, runs: Sequence[Replies], submission: Submission) -> dict[str, Any]:
        return {"files": {suffix: export(runs) for suffix, export in EXPORTS.items()}}


def _column(run: Replies) -> dict[str, str]:
    continues = run.info is not None and run.info.chat_formats[0] == "continue"
    return {"text": run.entry.name, "status": "Continues the prompt" * continues, "problem": run.error or ""}


def _cell(reply: Reply, run: Replies) -> dict[str, str]:
    status = [f"{reply.tokens:,} token{'s' * (reply.tokens != 1)}"] if reply.tokens else []
    status += [_ENDINGS[reply.ending]] if reply.ending else []
    kind = "problem" if reply.ending == "error" else "note"
    # A failure of the whole model is told once, at the top of its column.
    return {"text": reply.text, "status": " · ".join(status), kind: (reply.note != run.error and reply.note) or ""}
