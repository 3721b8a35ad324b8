"""The checkpoints of a training run, tried on one text and prompt."""

from engines import Sampling
from engines.text.chat_formats import Continuation
from engines.text.table_tokenizers import CharacterTokenizer
from evaluation.scoring import Text
from evaluation.steps import step_trials
from tests.evaluation.support import Guesser, complete, pool_over
from tests.support.scripted import engine_over


def tried(text, prompt):
    def step():
        return engine_over(Guesser(4), CharacterTokenizer("test", "abc "), {"continue": Continuation()}, width=4)

    pool = pool_over(first=step(), second=step())
    trials = iter(step_trials(list(pool.catalog), Text.measure(lambda: [text]), prompt, Sampling(max_tokens=3)))
    return complete(pool, lambda entry: next(trials))


def test_a_prompt_that_the_model_cannot_read_does_not_stop_the_scores():
    trials = tried("a cab", "a?")
    assert [(trial.state, trial.scored, round(trial.bits_per_byte, 3)) for trial in trials] == [
        ("finished", True, 2)
    ] * 2
    assert all(trial.reply.note.startswith("There is no sample.") and "'?'" in trial.reply.note for trial in trials)
