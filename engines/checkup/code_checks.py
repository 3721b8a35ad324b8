"""Checks of the forward pass and its cache. They hold for any weights, so a failure is the code's."""

import numpy as np

from engines.checkup.findings import Verdict
from engines.checkup.subject import Subject
from engines.decoding.sampler import divergence
from engines.foreign.cache_check import STEP_RAISED
from engines.settings import Sampling

_SAME_PREDICTIONS, _ROUNDED_PREDICTIONS = 1e-3, 0.1  # mean KL divergence, in nats


def finite(subject: Subject) -> Verdict:
    logits = subject.logits
    broken = np.isnan(logits).any(axis=1) | ~np.isfinite(logits.max(axis=1))
    if not broken.any():
        return Verdict("pass", "No logit is NaN or infinite.")
    return Verdict(
        "fail",
        f"The logits are NaN or infinite at {broken.sum()} of {len(broken)} positions, first at {broken.argmax()}.",
        "If training diverged, the weights hold NaN: take an earlier checkpoint. Otherwise look for a row that the "
        "mask hides wholly, a division by zero, or an overflow in half precision.",
    )


def randomness(subject: Subject) -> Verdict:
    if not (gap := subject.gap(subject.forward(subject.ids), subject.logits)):
        return Verdict("pass", "The same ids give the same logits twice.")
    return Verdict(
        "fail",
        f"The same ids gave logits that differ by {gap:.2g}, so dropout or other noise is left on, or state is kept "
        "from one call to the next.",
        "eval() switches off only the layers that ask for it. Pass training=self.training to F.dropout, make "
        "dropout_p 0 outside training, and in Keras do not pass training=True.",
        {"gap": gap},
    )


def causality(subject: Subject) -> Verdict:
    ids, gap = subject.ids, 0.0
    if subject.foreign and subject.foreign.last_only:
        return Verdict("skip", "The model returns logits for the last position alone, which has no future to see.")
    for cut in (1, len(ids) // 2):
        changed = [*ids[:cut], *((token + 1) % subject.info.vocab_size for token in ids[cut:])]
        gap = max(gap, subject.gap(subject.forward(changed)[:cut], subject.logits[:cut]))
    if not gap:
        return Verdict("pass", "Changing later tokens leaves earlier logits alone.")
    return Verdict(
        "fail",
        f"Changing later tokens moved earlier logits by {gap:.2g}, so the model sees the future: there is no causal "
        "mask, or something gets round it. If it was trained so, its low training loss came from reading the answer.",
        "Pass is_causal=True (in Keras, use_causal_mask=True), pad convolutions on the left only, and normalise over "
        "features, not positions. If training had the fault too, train again.",
        {"gap": gap},
    )


def length(subject: Subject) -> Verdict:
    cuts = {1, 2, len(subject.ids) // 3 + 1}
    gap = max(subject.gap(subject.forward(subject.ids[:cut]), subject.logits[:cut]) for cut in cuts)
    if not gap:
        return Verdict("pass", "A prefix gets the same logits alone as within the whole text.")
    return Verdict(
        "fail",
        f"A prefix alone gets logits that differ by {gap:.2g} from those within the whole text, so the result depends "
        "on the input's length, and generation runs another function than training did.",
        "Look for a reshape in place of a transpose, positions counted from the end, or a scale by the length.",
        {"gap": gap},
    )


def batch(subject: Subject) -> Verdict:
    ids = subject.ids[:64]
    if subject.foreign:
        try:
            together = subject.foreign.forward([ids[::-1], ids])[1]
        except Exception:
            return Verdict("warn", "The model fails on a batch of two. Terrarium never needs one, but training would.")
        gap = subject.gap(together, subject.forward(ids))
    else:
        ids = ids[: subject.info.context_length - 1]
        settings = Sampling(max_tokens=1, prompt_logprobs=0)
        deltas = dict(subject.engine.stream_many([ids[::-1][: len(ids) // 2], ids], settings))
        scores = [token.logprob for token in deltas[1].prompt_logprobs]
        gap = subject.gap(np.array(scores), np.array(subject.engine.score(ids)))
    if not gap:
        return Verdict("pass", "A sequence gets the same logits alone as in a batch.")
    return Verdict(
        "fail",
        f"Another sequence in the batch moved the logits by {gap:.2g}, so rows of a batch are mixed.",
        "Look for a sum or reshape over the batch dimension, batch_first=False, or experts with a capacity limit.",
        {"gap": gap},
    )


def compiled(subject: Subject) -> Verdict:
    if not (model := subject.foreign):
        return Verdict("skip", "The model has a family, so there is nothing to compile.")
    if model.refusal:
        advice = "It runs on its own code, which is slower. docs/compiler.md says what to do about each reason."
        return Verdict("warn", f"The model was not compiled: {model.refusal}.", advice)
    if not subject.info.compiled:
        why = "Only torch models are compiled" if model.module is None else "Compiling is turned off"
        return Verdict("skip", f"{why}, so the model runs on its own code.")
    logits, precision = subject.engine.logits(subject.ids), subject.info.precision
    drift = float(divergence(subject.logits, logits).mean())
    if drift <= (_SAME_PREDICTIONS if precision == "float32" else _ROUNDED_PREDICTIONS):
        seen = f"The model was compiled, and at {precision} it predicts what its own forward pass does."
        return Verdict("pass", seen, figures={"kl": drift})
    return Verdict(
        "fail",
        f"The model was compiled, but at {precision} it differs from its own forward pass by {drift:.2g} nats a token.",
        "Check it again with --precision float32. If that fails too, serve it with --no-compile.",
        {"kl": drift},
    )


def cache(subject: Subject) -> Verdict:
    if model := subject.foreign:
        if not model.step and subject.info.compiled:
            return Verdict("skip", "The model offers no cached `step`, and needs none, since it is compiled.")
        if not model.step:
            return Verdict("skip", "The model offers no cached `step`, so every token takes a whole forward pass.")
        if (fault := model.cache_fault) and fault.startswith(STEP_RAISED):
            return Verdict("warn", fault, "It is not used. If it is a training step, nothing is wrong.")
    else:
        prompt = subject.ids[: max(1, min(8, len(subject.ids) // 2))]
        reply = [
            t for d in subject.engine.stream(prompt, Sampling(seed=0, max_tokens=24, logprobs=0)) for t in d.logprobs
        ]
        whole = subject.engine.score(prompt + [token.token_id for token in reply])[len(prompt) - 1 :]
        gap = subject.gap(np.array(whole), np.array([token.logprob for token in reply]))
        fault = f"Cached steps are off by {gap:.2g} from one pass over the same ids." if gap else None
    if fault:
        return Verdict(
            "fail", fault, "Mend the cache; the weights are not at fault. Until then the plain pass is used."
        )
    return Verdict("pass", "Cached steps give the same logits as one pass over the same ids.")
