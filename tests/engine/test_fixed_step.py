"""The step that CUDA records as a graph, run on the CPU as a plain call."""

import gc
import weakref
from functools import lru_cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from engines import backends, load
from engines.backends.eager import graph_runner, slots
from engines.backends.eager.graph_runner import GraphRunner
from engines.backends.eager.runner import TorchRunner
from engines.layers import Chain, Experts, FeedForward, Matrix, Network, linear, short_convolution
from engines.runner import Segment
from tests.engine import test_contract as contract
from tests.support.models import GOLDEN, feed, greedy, ids_of

# One for each kind of operation: windows and caps, distance biases, convolutions, recurrences, experts, latent heads.
folder = contract.folders(
    ["gemma2", "bloom", "lfm2", "mamba", "rwkv", "mixtral", "deepseek_v3"], fast=["qed", "aetheris"]
)
test_whole_chunked_stepwise_and_resumed_runs_agree = contract.test_whole_chunked_stepwise_and_resumed_runs_agree
test_a_ragged_batch_equals_each_alone = contract.test_a_ragged_batch_equals_each_alone
test_streams_agree_alone_together_and_from_the_cache = contract.test_streams_agree_alone_together_and_from_the_cache


@pytest.fixture(autouse=True)
def fixed_steps_on_the_cpu(monkeypatch):
    monkeypatch.setattr(backends, "FIXED_STEP_DEVICES", {"cpu"})
    monkeypatch.setattr(slots, "BATCHES", (1, 4))
    monkeypatch.setattr(slots, "CONTEXTS", (20, 8192))  # tiny models cross a boundary too


def load_fixed(folder, precision="float32"):
    engine = load(folder, device="cpu", backend="torch", precision=precision, trust_code=True)
    assert engine.scheduler.runner.graphs, engine.info.notes
    return engine


shared_engine = lru_cache(1)(load_fixed)


@pytest.fixture
def engine(folder):
    return shared_engine(folder)


def prefilled(runner, ids):
    state = runner.new_state()
    feed(runner, state, ids, [1000])
    return state


def decode(runner, states, tokens):
    for state in states:
        state.reserve(state.length + 1)
    return runner.step([Segment(state, [token], 1) for state, token in zip(states, tokens, strict=True)]).copy()


def test_sequences_come_go_pause_and_fork_without_touching_each_other(engine):
    runner, random = engine.scheduler.runner, np.random.default_rng(0)
    texts = [contract.some_ids(engine, seed) for seed in range(6)]
    wholes = [engine.logits(ids) for ids in texts]
    states = [prefilled(runner, ids[: 2 + 2 * index]) for index, ids in enumerate(texts)]
    for _ in range(40):
        chosen = random.permutation(6)[: random.integers(1, 6)]  # five fit no bucket
        wanted = [wholes[who][states[who].length] for who in chosen]
        found = decode(runner, [states[who] for who in chosen], [texts[who][states[who].length] for who in chosen])
        contract.assert_same(engine, found, wanted)
        if random.random() < 0.3:
            states[chosen[0]] = states[chosen[0]].fork(states[chosen[0]].length)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_lower_precisions_stay_near_float32(engine, folder, precision):
    ids, runner = contract.some_ids(engine)[:40], load_fixed(folder, precision).scheduler.runner
    exact = engine.logits(ids)
    for sizes in ([1], [1000]):
        errors = (feed(runner, runner.new_state(), ids, sizes) - exact).std(axis=1) / exact.std()
        assert 0 < np.median(errors) < 0.05  # the median, as rounding may send a token to another expert


class Recording(TorchDispatchMode):
    """Every operation, with its arguments and results; a tensor is its layout and where its memory came from."""

    def __init__(self):
        super().__init__()
        self.calls, self.lines, self._made = [], [], {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = tree_map(self._describe, (args, kwargs))
        result = operation(*args, **(kwargs or {}))
        inputs = {address(x) for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if address(tensor) not in inputs:
                self._made[address(tensor)] = f"made by call {len(self.calls)}"
        self.calls.append((operation, args, result))  # keeps the tensors, so that no address is used twice
        self.lines.append((operation, given, tree_map(self._describe, result)))
        return result

    def _describe(self, x):
        if not torch.is_tensor(x):
            return x
        return self._made.get(address(x), address(x)), x.storage_offset(), x.shape, x.stride(), x.dtype

    def uncapturable(self):
        """The operations that would wait for the card, or take a tensor from the host."""
        found = set()
        for operation, args, result in self.calls:
            name = operation.overloadpacket.__name__
            if name.startswith("index") and isinstance(args[1], list | tuple):  # only a mask makes the shape vary
                waits = any(index is not None and index.dtype == torch.bool for index in args[1])
            else:
                waits = bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))
            tensors = all(torch.is_tensor(x) and x.device.type == "cpu" for x in tree_leaves(result))
            if (
                waits
                or not tensors
                or name in ("lift_fresh", "nonzero_numpy")
                or operation == torch.ops.aten.where.default
            ):
                found.add(name)
        return found


def address(tensor):
    return tensor.untyped_storage().data_ptr()


def record(function):
    with torch.device("meta"), Recording() as recording:  # a tensor made without naming its device lands on meta
        function()
    return recording


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x[0].item(),
        lambda x: bool(x[0]),
        lambda x: x.nonzero(),
        lambda x: torch.where(x > 0),
        lambda x: x[x > 0],
        lambda x: torch.tensor([1], device=x.device),
        lambda x: torch.arange(3),
    ],
)
def test_the_recording_notices_what_a_graph_cannot_hold(mistake):
    with torch.inference_mode():
        x = torch.ones(3)
        assert record(lambda: mistake(x)).uncapturable()


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_the_step_is_the_same_operations_on_the_same_memory_whatever_the_data(folder, precision, monkeypatch):
    recordings = []
    monkeypatch.setattr(graph_runner, "recorder", lambda _: lambda step: lambda: recordings.append(record(step)))
    monkeypatch.setattr(GraphRunner, "_check", lambda *_: None)  # recording its steps too would be slow
    engine = load_fixed(folder, precision)
    runner, ids = engine.scheduler.runner, contract.some_ids(engine)
    for lengths in ([2, 9, 30], [49, 23, 5, 48]):
        decode(runner, [prefilled(runner, ids[:length]) for length in lengths], [ids[length] for length in lengths])
    first, second = recordings
    assert len(first.lines) > 50
    assert first.lines == second.lines
    assert not first.uncapturable()


def test_a_step_copies_no_state_and_makes_one_transfer(monkeypatch):
    runner = load_fixed(GOLDEN / "qed").scheduler.runner
    states, joining = [prefilled(runner, [1, 2, 3]) for _ in range(3)], runner.new_state()
    joining.reserve(4)
    decode(runner, states, [4, 5, 6])
    held, transfers = [state.slot for state in states], []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: transfers.append(len(tensor)) or tensor)
    runner.step([Segment(joining, [1, 2, 3, 4], 2), *(Segment(state, [7], 1) for state in reversed(states))])
    assert transfers == [5]
    assert all(slot and state.slot is slot for state, slot in zip(states, held, strict=True))


@pytest.mark.parametrize("fixture", ["qed", "symbio", "aetheris"])
def test_a_sequence_full_of_nan_spoils_neither_its_neighbours_nor_its_slot(fixture):
    engine = load_fixed(GOLDEN / fixture)
    runner, wanted = engine.scheduler.runner, engine.logits([1, 2, 3, 4])
    spoilt, beside, after = (prefilled(runner, ids) for ids in (range(12), [1, 2], [1, 2, 3]))
    for tensor in spoilt.tensors.values():
        tensor.fill_(torch.nan)
    bad, good = decode(runner, [spoilt, beside], [3, 3])
    assert np.isnan(bad).all()
    contract.assert_same(engine, [good, *decode(runner, [after, beside], [4, 4])], wanted[[2, 3, 3]])


def test_nested_experts_and_an_empty_carry():
    def build():
        torch.manual_seed(0)
        experts = [FeedForward(linear(torch.randn(7, 5)), linear(torch.randn(5, 7)), "relu") for _ in range(5)]
        nested = Experts(linear(torch.randn(2, 5)), experts[3:], 1)
        routed = Experts(linear(torch.randn(4, 5)), [*experts[:3], nested], 2)
        convolutions = Chain([short_convolution(torch.randn(5, 1, taps)) for taps in (4, 1)])
        return Network(Matrix(torch.randn(20, 5)), [convolutions, routed], [linear(torch.randn(20, 5))])

    eager, fixed = (kind(build(), "float32", torch.device("cpu")) for kind in (TorchRunner, GraphRunner))
    fixed.capture(64, 1 << 20)
    found, wanted = (feed(runner, runner.new_state(), range(20), [1]) for runner in (fixed, eager))
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_slots_keep_to_their_budget_and_longer_sequences_run_eagerly(monkeypatch):
    budget = prefilled(load_fixed(GOLDEN / "qed").scheduler.runner, range(80)).fork(80).nbytes
    monkeypatch.setattr(graph_runner, "MOST_SLOT_BYTES", budget)
    engine = load_fixed(GOLDEN / "qed")
    runner, ids = engine.scheduler.runner, contract.some_ids(engine)[:30]
    held = runner.graphs.slots
    assert held.buckets == [(1, 20), (4, 20)]
    assert sum(tensor.untyped_storage().nbytes() for tensor in held.tensors(held.buckets[0]).values()) == budget
    contract.assert_same(engine, feed(runner, runner.new_state(), ids, [1]), engine.logits(ids))


def test_dropped_states_and_closed_models_are_freed_at_once():
    engine = load_fixed(GOLDEN / "qed")
    state = prefilled(engine.scheduler.runner, [1, 2])
    size = state.nbytes
    decode(engine.scheduler.runner, [state], [3])
    assert state.nbytes == size
    dropped, graphs = weakref.ref(state), weakref.ref(engine.scheduler.runner.graphs)
    gc.disable()
    try:
        del state
        assert dropped() is None
        engine.close()
        assert graphs() is None
    finally:
        gc.enable()


def refused(step):
    raise RuntimeError("operation not permitted when stream is capturing\nA long explanation")


def with_inputs_baked_in(step):
    network, placed, inputs, *buffers = step.args
    inputs = inputs.clone()
    return lambda: step.func(network, placed, inputs, *buffers)


def with_state_never_written(step):
    *given, state, logits = step.args
    return lambda: step.func(*given, {part: tensor.clone() for part, tensor in state.items()}, logits)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("record_step", "cause"),
    [
        (refused, "(RuntimeError: operation not permitted when stream is capturing)"),
        (with_inputs_baked_in, "away from the eager step's"),
        (with_state_never_written, "away from the eager step's"),
        (lambda step: lambda: step.args[-1].fill_(torch.nan), "away from the eager step's"),
    ],
)
def test_a_failed_capture_or_check_leaves_the_eager_step_and_a_note(record_step, cause, precision, monkeypatch):
    monkeypatch.setattr(graph_runner, "recorder", lambda _: record_step)
    engine = load(GOLDEN / "qed", device="cpu", backend="torch", precision=precision)
    assert cause in engine.info.notes[-1]
    monkeypatch.setattr(backends, "FIXED_STEP_DEVICES", set())
    eager = load(GOLDEN / "qed", device="cpu", backend="torch", precision=precision)
    assert ids_of(engine.stream([1, 2, 3], greedy())) == ids_of(eager.stream([1, 2, 3], greedy()))


def test_no_room_for_slots_leaves_a_note(monkeypatch):
    monkeypatch.setattr(graph_runner, "MOST_SLOT_BYTES", 100)
    assert "too little memory" in load(GOLDEN / "qed", device="cpu", backend="torch").info.notes[-1]
