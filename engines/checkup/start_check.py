"""Notices a model that was trained with a start token and is given none."""

import numpy as np

from engines.checkup.findings import Verdict
from engines.checkup.subject import Subject
from engines.decoding.sampler import log_softmax

_SPAN, _MOST_SPANS, _MOST_CANDIDATES = 24, 6, 6
_PLAIN_GAIN = 0.25  # nats a token


def start_token(subject: Subject) -> Verdict:
    """Short openings are scored with each likely token before them, on the same tokens as without one."""
    engine = subject.engine
    if start := engine.encode(""):
        return Verdict("pass", f"Every prompt starts with {engine.decode(start, keep_special=True).strip()!r}.")
    if subject.info.kind == "chat" and not subject.foreign:
        return Verdict("skip", "The chat template writes whatever a conversation starts with.")
    length = min(_SPAN, subject.info.context_length - 1)
    lines = (
        engine.encode(line.strip(), parse_special=False)[:length]
        for line in subject.text.replace(". ", ".\n").splitlines()
    )
    spans = [ids for ids in lines if len(ids) > 2][:_MOST_SPANS]
    if not spans or not (tokens := subject.special_ids[:_MOST_CANDIDATES]):
        return Verdict("skip", "The tokenizer has no special token that a text could start with.")

    def loss(before: list[int]) -> float:
        scored = [
            log_softmax(subject.forward(before + ids)[len(before) : -1])[range(len(ids) - 1), ids[1:]] for ids in spans
        ]
        return float(-np.concatenate(scored).mean())

    plain = loss([])
    with_it, token = min((loss([token]), token) for token in tokens)
    figures = {"without": plain, "with": with_it, "token": token}
    if plain - with_it < _PLAIN_GAIN:
        return Verdict("pass", "It has no start token, and none would help it much.", figures=figures)
    return Verdict(
        "warn",
        f"It has no start token, but {engine.decode([token], keep_special=True).strip()!r} before a text lowers its "
        f"loss from {plain:.2f} to {with_it:.2f} nats a token, so it was probably trained with one.",
        f"Add this line to terrarium.toml: start_token = {token}",
        figures,
    )
