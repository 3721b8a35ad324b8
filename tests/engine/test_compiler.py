"""What compiles is right, and what cannot be right is refused."""

import random
import re

import pytest
import torch

from engines import load
from tests.support import parts
from tests.support.compiled import assert_agrees, save_model
from tests.support.models import greedy, ids_of

MIXERS = [
    "Attention('fused', keys=1, rotation='halves', window=9)",
    "Attention('fused', rotation='complex', slope=0.1, latent=True)",
    "Attention('by hand', keys=2, rotation='pairs', cap=2)",
    "Attention('einsum', rotation='partial', window=40, maps=2)",
    "Attention('each head', keys=2, slope=0.2, maps=2)",
    "Encoder()",
    *(f"shift({way!r})" for way in ("pad", "cat", "roll")),
    "shift('pad', 9)",
    "Convolution(4, groups=WIDTH, trimmed=True)",
    "Convolution(3, dilation=4)",
    "Convolution(2, groups=2)",
    *(f"Loop({way!r})" for way in ("gated", "dense", "matrix")),
    *(f"Recurrent({kind!r}, 2)" for kind in ("LSTM", "GRU", "RNN")),
    *(f"running({way!r})" for way in ("mean", "largest", "log", "linear")),
]
EXPERTS = [*(f"Experts({way!r})" for way in ("where", "mask", "all", "stacked")), "Experts('where', 5, 3)"]


def formula(code):
    return f"Formula(lambda m, x: {code})"


def random_plan(chance):
    def attention():
        options = {
            "way": ["fused", "by hand", "einsum", "each head"],
            "keys": [1, 2, 4],
            "rotation": [None, "halves", "pairs", "complex", "partial"],
            "window": [None, None, 1, 3, 12, 13, 14, 47],
            "slope": [0, 0, 0.1],
            "cap": [0, 0, 3],
            "latent": [False, True],
            "maps": [1, 1, 2],
        }
        return f"Attention(**{ ({name: chance.choice(values) for name, values in options.items()}) })"

    layers = []
    for _ in range(chance.randint(1, 3)):
        mlp = f"Mlp({chance.choice(list(parts.ACTIVATIONS))!r}, {chance.random() < 0.5})"
        layers.append(attention() if chance.random() < 0.5 else chance.choice(MIXERS[5:]))
        layers.append(chance.choice(EXPERTS) if chance.random() < 0.2 else mlp)
    plan = {"norm": list(parts.NORMS), "positions": [None, "learned", "waves"], "rounds": [1, 1, 2]}
    plan |= {"tied": [False, True], "skips": [False, True], "context": [24, 48, 64, 100]}
    return layers, {name: chance.choice(values) for name, values in plan.items()}


@pytest.mark.parametrize("layer", [*MIXERS, *EXPERTS])
def test_each_part_compiles(layer, tmp_path):
    model, engine = save_model(tmp_path, layer), load(tmp_path, device="cpu", trust_code=True)
    assert (engine.info.compiled, engine.info.backend, engine.info.notes) == (True, "native", ())
    assert_agrees(engine, model)


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 24))])
def test_random_models_compile(seed, tmp_path):
    layers, plan = random_plan(random.Random(seed))
    model, engine = save_model(tmp_path, *layers, seed=seed, **plan), load(tmp_path, device="cpu", trust_code=True)
    assert engine.info.compiled, (engine.info.notes, layers, plan)
    assert_agrees(engine, model)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("F.scaled_dot_product_attention(x, m.mix(x), x)", "no causal mask"),
        ("(x @ x.mT).softmax(-1) @ x", "no causal mask"),
        ("x.roll(-1, 1)", "later tokens|mixes positions"),
        ("F.conv1d(x.mT, m.gain[:, None, None].repeat(1, 1, 3), padding=1, groups=WIDTH).mT", "mixes positions"),
        ("x * 2 if x[0, -1, 0] > 0 else x", "looks at a value"),
        ("x * x.abs().max().item()", "looks at a value"),
        ("torch.from_numpy(x.numpy() * 2)", "looks at a value"),
        ("x * 2 if x.shape[1] > 150 else x", "when the text is longer"),
        ("x * (1 + (x.shape[1] > 150))", "when the text is longer"),
        ("x / x.shape[1]", "when the text is longer"),
        ("(x - x.mean(1, True)) / (x.std(1, keepdim=True, correction=0) + 1)", "mixes positions|later tokens"),
        ("F.group_norm(x.mT, HEADS).mT", "mixes positions|later tokens"),
        ("x.softmax(1)", "mixes positions|later tokens"),
        ("torch.fft.fft(x, dim=1).real", "does not know `"),
        ("x.flip(1).cumsum(1).flip(1)", "later tokens|mixes positions"),
    ],
)
def test_a_trap_is_refused_and_runs_on_its_own_code(code, reason, tmp_path, caplog):
    model, engine = save_model(tmp_path, formula(code), context=200), load(tmp_path, device="cpu", trust_code=True)
    assert (engine.info.compiled, engine.info.backend) == (False, "torch")
    assert re.search(rf"not compiled: .*({reason}).*, line \d+\)", engine.info.notes[0])
    assert re.search(reason, caplog.text)
    assert_agrees(engine, model)


@pytest.mark.parametrize("code", ["F.dropout(x, 0.1)", "x + torch.randn_like(x)", "x * torch.rand(WIDTH)"])
def test_noise_is_refused_at_its_line(code, tmp_path):
    save_model(tmp_path, "Mlp()")
    source = (tmp_path / "model.py").read_text()
    line = source.partition("return self.down(")[0].count("\n") + 1
    (tmp_path / "model.py").write_text(source.replace("return self.down(", f"x = {code}\n        return self.down("))
    note = load(tmp_path, trust_code=True).info.notes[0]
    assert re.search(rf"(dropout is on|random numbers).*\(model\.py, line {line}\)", note)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "x * (1 + (torch.arange(x.shape[1]) >= 2400))[:, None]",
        "torch.cat([x[:, :2400], -x[:, 2400:]], 1)",
        "x + F.pad(x, (0, 0, 2400, 0))[:, : x.shape[1]]",
        "x + F.pad(x, (0, 0, 30, 0))[:, : x.shape[1]]",
        "torch.where((torch.arange(x.shape[1]) % 2400 == 0)[:, None], m.mix(x), x)",
        "x + x[:, (torch.arange(x.shape[1]) - 2400).clamp(min=0)]",
        "x + x[:, torch.arange(x.shape[1]) % 2400]",
        "x + x[:, :1]",
        "x * torch.arange(x.shape[1]).div(max(x.shape[1], 2400)).cos()[:, None]",
        "F.scaled_dot_product_attention(x, x, x, torch.ones(2 * x.shape[1:2]).tril().triu(-2300).bool())",
        "F.scaled_dot_product_attention(x, x, x, (lambda t: (t[:, None] >= t) & (t[:, None] // 2400 == t // 2400))"
        "(torch.arange(x.shape[1])))",
        "F.scaled_dot_product_attention(x, x, x, (lambda t: (t[:, None] >= t) & ((t[:, None] - t < 2300) | (t < 4)))"
        "(torch.arange(x.shape[1])))",
    ],
    ids=range(12),
)
def test_what_starts_later_than_any_check_reaches_is_right_or_refused(code, tmp_path):
    model, engine = save_model(tmp_path, formula(code), context=2500), load(tmp_path, device="cpu", trust_code=True)
    assert engine.info.context_length == 2500
    assert_agrees(engine, model)


def test_a_fault_that_only_the_check_can_see_is_refused(tmp_path):
    model = save_model(tmp_path, formula("x * 2 if x.shape[1] == 7 else x"))
    engine = load(tmp_path, trust_code=True)
    assert re.search(r"failed its check: .* on 7 tokens \(model\.py, line \d+\)", engine.info.notes[0])
    assert_agrees(engine, model)


def test_state_that_one_call_leaves_for_the_next_is_refused(tmp_path):
    save_model(tmp_path, formula("(setattr(m, 'calls', getattr(m, 'calls', 0) + 1), x * m.calls)[1]"))
    info = load(tmp_path, trust_code=True).info
    assert (info.compiled, "keeps state from one call to the next" in info.notes[0]) == (False, True)


@pytest.mark.parametrize(
    "build",
    [
        "model.head.register_forward_hook(lambda m, x, y: y.masked_fill(torch.arange(VOCAB) == 3, -torch.inf))",
        pytest.param("model.compile(backend='eager')", marks=pytest.mark.slow),
    ],
    ids=["a masked token", "torch.compile"],
)
def test_what_training_code_adds_around_a_model_is_no_obstacle(build, tmp_path):
    model = save_model(tmp_path, "Attention()")
    with (tmp_path / "model.py").open("a") as code:
        code.write(f"plain = build\ndef build(folder):\n    model = plain(folder)\n    {build}\n    return model\n")
    engine, ids = load(tmp_path, trust_code=True), list(range(20))
    got, wanted = torch.tensor(engine.logits(ids)), model(torch.tensor([ids]))[0]
    assert (engine.info.compiled, bool(got[:, 3].isneginf().all())) == (True, "masked" in build)
    torch.testing.assert_close(got[:, 4:], wanted[:, 4:], rtol=0, atol=1e-3)


def test_a_loss_that_the_logits_do_not_need_is_no_obstacle(tmp_path):
    code = "(F.cross_entropy(x[0], torch.zeros(x.shape[1]).long()), x.mean(1), m.mix(x))[-1]"
    model, engine = save_model(tmp_path, formula(code)), load(tmp_path, trust_code=True)
    assert engine.info.compiled
    assert_agrees(engine, model)


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["Attention(rotation='halves')", "Recurrent('GRU')"])
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_reply_past_the_context_sees_the_last_window(layer, backend, tmp_path):
    model, ids = save_model(tmp_path, layer, positions="learned", context=16), [1, 2, 3]
    engine = load(tmp_path, device="cpu", backend=backend, trust_code=True)
    for _ in range(40):
        ids.append(int(model(torch.tensor([ids[-16:]]))[0, -1].argmax()))
    deltas = list(engine.stream(ids[:3], greedy(40)))
    assert (engine.info.compiled, ids_of(deltas), len(set(ids[16:])) > 2) == (True, ids[3:], True)
    assert (deltas[-1].usage.prompt_tokens, deltas[-1].usage.completion_tokens) == (3, 40)
    assert ids_of(engine.stream(ids[:3], greedy(40))) == ids[3:]


@pytest.mark.slow
def test_a_loop_too_long_to_record_keeps_its_context(tmp_path):
    model = save_model(tmp_path, *["Loop('gated')"] * 3, context=2048)
    engine = load(tmp_path, trust_code=True)
    assert (engine.info.compiled, engine.info.context_length) == (True, 2048)
    assert_agrees(engine, model)
