"""Checkup: one model's findings, each shown as it arrives."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from html import escape
from typing import Any

from engines import Finding, ModelPool
from evaluation.checkups import Checkup
from hosting.limits import Limits
from ui.kit.channel import Channel
from ui.kit.desk import Desk, Submission, check_length
from ui.kit.model_card import origins_html
from ui.kit.status import error_html, progress_html, working_html

_LABELS = {"fail": "Failed", "warn": "Warning", "pass": "Passed", "skip": "Skipped"}


class CheckupDesk(Desk[Checkup]):
    mode = "checkup"

    def __init__(self, channel: Channel, pool: ModelPool, limits: Limits) -> None:
        super().__init__(channel, pool, limits)
        # One at a time over all visitors, since a checkup may load a second copy of its model.
        self._examiner = ThreadPoolExecutor(1, "terrarium-checkup")

    def _prepare(self, submission: Submission) -> tuple[Iterable[Checkup], str]:
        check_length(submission.text, "This text")
        entry = self._pool.catalog[submission.fields.get("model") or self._pool.catalog.default.id]
        text = submission.text if submission.text.strip() else None
        return [Checkup(entry, text, self._pool, self._examiner)], ""

    def _progress(self, run: Checkup, runs: Sequence[Checkup]) -> str:
        if run.state != "running":
            return progress_html(run.loading)
        return working_html(f"Checking {run.entry.name}" if run.begun else "Waiting for another checkup to end")

    def _render(self, runs: Sequence[Checkup]) -> dict[str, Any]:
        [checkup] = runs
        findings = list(checkup.findings)
        return {"verdict": _verdict(checkup, findings), "findings": "".join(map(_finding, findings))}


def _verdict(checkup: Checkup, findings: Sequence[Finding]) -> str:
    if checkup.error:
        return error_html(checkup.error)
    if checkup.state not in ("finished", "stopped"):
        return ""
    if failed := [finding.title for finding in findings if finding.status == "fail"]:
        verdict = f"failed: {', '.join(failed)}"
    elif any(finding.doubts_the_load for finding in findings):
        verdict = "runs, but may not be the model that was trained"
    else:
        verdict = "is sound" if checkup.state == "finished" else "was not checked to the end"
    counts = Counter[str](finding.status for finding in findings)
    tally = " · ".join(f"{label} {counts[status]}" for status, label in _LABELS.items() if counts[status])
    title = escape(f"{checkup.entry.name} {verdict}")
    return f'<div class="heading spread wrapping"><h3>{title}</h3><p class="hint">{tally}</p></div>'


def _finding(finding: Finding) -> str:
    advice = f'<p class="advice well"><b>Next:</b> {escape(finding.advice)}</p>' if finding.advice else ""
    sample = f'<p class="sample well" dir="auto">{escape(finding.sample)}</p>' if finding.sample else ""
    origins = origins_html(finding.origins) if finding.origins else ""
    return (
        f'<li data-status="{finding.status}"><span class="mark tag">{_LABELS[finding.status]}</span>'
        f"<h4>{escape(finding.title)}</h4><div><p>{escape(finding.meaning)}</p>{advice}{sample}{origins}</div></li>"
    )
