"""Turns the intermediate form into calls to `Ops`, with the weights and state that they need."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from engines.compiler.ir import STATEFUL, Node, Read, Weights, ordered
from engines.compiler.network import Block, Call, CompiledNetwork, Register, Turn
from engines.compiler.recording.constants import identity
from engines.compiler.refusal import Refusal
from engines.compiler.simplifying.siblings import SMALL_SIDE, routing_products
from engines.compiler.stages import stages
from engines.layers import Carry, Columns, Constant, KeyValues, Matrix, Operand, Scoring


def lower(output: Read, exact: Collection[Node] = ()) -> CompiledNetwork:
    """The weights, keys and values of the nodes in `exact` stay in float32."""
    groups = [group for group in stages(output) if group[0].kind != "constant"]
    nodes = [node for group in groups for node in group]
    parts = _Parts(nodes, {*exact, *routing_products(nodes)}, len(output))
    # A prefill needs the rest, which no state depends on, for its last row alone.
    early = set(ordered(node.whole for node in nodes if node.kind in STATEFUL or not node.inputs))
    body, head = _Builder(parts, nodes, output), _Builder(parts, nodes, output)
    for group in groups:
        if group[0] in early:
            body.add(group)
    handed = _sources([node for node in nodes if node not in early], output)
    handed = [node for node in handed if node in early] or [nodes[0]]
    hidden = body.call("join", [body.rows(node.whole) for node in handed])
    given = Register()
    head.registers |= zip(handed, head.split(given, [node.width for node in handed]), strict=True)
    for group in groups:
        if group[0] not in early:
            head.add(group)
    # The native backend needs the logits in a buffer of their own.
    logits = head.rows(output) if output.is_whole and output.node not in early else head.copy(output)
    return CompiledNetwork(len(output), Block([], body.calls, [hidden]), Block([given], head.calls, [logits]))


def _sources(nodes: Sequence[Node], *more: Read) -> list[Node]:
    reads = [*(read for node in nodes for read in node.inputs), *more]
    return list(dict.fromkeys(read.node for read in reads if read.node.kind != "constant"))


class _Parts:
    """Tied and shared weights are stored once."""

    def __init__(self, nodes: Sequence[Node], exact: Collection[Node], vocab_size: int) -> None:
        self.exact, self.vocab_size = exact, vocab_size
        self._made: dict[object, Any] = {}
        self._exact_weights = {identity(own[0]) for node in nodes if node in exact for own in weights_of(node)}

    def matrix(self, weights: Weights) -> Matrix:
        if (key := tuple(map(identity, weights))) not in self._made:
            small = min(sum(map(len, weights)), weights[0].shape[1]) < SMALL_SIDE
            self._made[key] = Matrix(*weights, exact=small or identity(weights[0]) in self._exact_weights)
        return self._made[key]

    def embedding(self, table: torch.Tensor) -> Matrix:
        """A head may be padded to more rows than there are tokens."""
        missing = self.vocab_size - len(table)
        return self.matrix((table, table[:1].expand(missing, -1)) if missing > 0 else (table,))

    def constant(self, tensor: torch.Tensor) -> Constant:
        if (key := identity(tensor)) not in self._made:
            self._made[key] = Constant(tensor.cpu())
        return self._made[key]

    def columns(self, columns: np.ndarray) -> Columns:
        if (key := columns.astype(np.int32).tobytes()) not in self._made:
            self._made[key] = Columns(torch.from_numpy(columns))
        return self._made[key]


def weights_of(node: Node) -> list[Weights]:
    match node.kind:
        case "embed":
            return [(node.detail,)]
        case "linear":
            return [node.detail]
    return node.detail if node.kind == "switch" else []


class _Builder:
    """Writes the calls of one block."""

    def __init__(self, parts: _Parts, nodes: Sequence[Node], output: Read) -> None:
        self.calls: list[Call] = []
        self.registers: dict[Node, Register] = {}
        self._parts, self._nodes, self._output = parts, nodes, output
        self._reads: dict[object, Register] = {}

    def add(self, group: Sequence[Node]) -> None:
        if any(node.kind == "previous" for node in group):
            self._recur(group)
        else:
            self.registers[group[0]] = self._result(group[0])

    def call(self, operation: str, *arguments: Any) -> Register:
        self.calls.append(Call(operation, arguments, [Register()]))
        return self.calls[-1].results[0]

    def split(self, x: Register, widths: Sequence[int]) -> list[Register]:
        self.calls.append(Call("split", (x, widths), [Register() for _ in widths]))
        return self.calls[-1].results

    def copy(self, read: Read) -> Register:
        return self.call("apply", "copy", [self._operand(read)])

    def rows(self, read: Read) -> Register:
        node = read.node
        if node.kind != "constant" and read.is_whole:
            return self.registers[node]
        if read.key not in self._reads:
            if node.kind == "constant":  # a table with one row, whichever row is asked for
                index = [self.split(x, [1, own.width - 1])[0] for own, x in list(self.registers.items())[-1:]]
                self._reads[read.key] = self.call("table", Constant(node.detail[read.columns][None]), *index)
            elif read.is_run:
                start = int(read.columns[0])
                widths = [start, len(read), node.width - start - len(read)]
                self._reads[read.key] = self.split(self.registers[node], widths)[1]
            else:
                self._reads[read.key] = self.copy(read)
        return self._reads[read.key]

    def _operand(self, read: Read) -> Operand:
        if read.node.kind != "constant":
            return (
                (self.rows(read), None)
                if read.is_run
                else (self.registers[read.node], self._parts.columns(read.columns))
            )
        if read.number is None:
            return Constant(read.node.detail[read.columns][None]), None
        return self._parts.constant(read.node.detail[None]), self._parts.columns(read.columns)

    def _result(self, node: Node) -> Register:
        parts, detail = self._parts, node.detail
        if node.kind == "map":
            return self.call("apply", detail, [self._operand(read) for read in node.inputs])
        inputs = [self.rows(read) for read in node.inputs]
        match node.kind:
            case "token":
                return self.call("tokens")
            case "embed":
                return self.call("lookup", parts.embedding(detail), "token")
            case "table":
                return self.call("table", parts.constant(detail), *inputs)
            case "linear":
                return self.call("linear", *inputs, parts.matrix(detail))
            case "switch":
                return self.call("switch", inputs[0], [parts.matrix(own) for own in detail], inputs[1])
            case "normalize":
                return self.call("normalize", *inputs, Constant(detail.weight), detail.epsilon, detail.centre)
            case "join":
                return self.call("join", inputs)
            case "attend":
                history = KeyValues(detail.key_heads, detail.size, window=detail.window, exact=node in parts.exact)
                bias = None if detail.bias is None else Constant(detail.bias)
                return self.call("attend", *inputs, history, Scoring(detail.scale, detail.cap, bias))
        return self.call(node.kind, *inputs, *detail or ())

    def _recur(self, group: Sequence[Node]) -> None:
        """Each row that is read from earlier positions has a carry, which holds it at every lag, newest first."""
        if attending := [node for node in group if node.kind == "attend"]:
            raise Refusal("its attention reads its own results from earlier positions", attending[0].where)
        members, lags = set(group), defaultdict(list)
        for node in group:
            if node.kind == "previous":
                lags[node.inputs[0].key].append(node)
        turn = _Builder(self._parts, self._nodes, self._output)
        given = {node: Register() for node in _sources(group) if node not in members}
        turn.registers |= given
        states, kept, carries = [Register() for _ in lags], [], []
        for state, siblings in zip(states, lags.values(), strict=True):
            width, longest = siblings[0].width, max(node.detail for node in siblings)
            carries.append(Carry(1, width * longest))
            for node in siblings:
                widths = [width * (node.detail - 1), width, width * (longest - node.detail)]
                turn.registers[node] = turn.split(state, widths)[1]
            kept.append(turn.split(state, [width * (longest - 1), width])[:1] if longest > 1 else [])
        for node in group:
            if node.kind != "previous":
                turn.registers[node] = turn._result(node)
        newest = [turn.rows(siblings[0].inputs[0]) for siblings in lags.values()]
        updated = [turn.call("join", [x, *older]) if older else x for x, older in zip(newest, kept, strict=True)]
        outside = [node for node in self._nodes if node not in members]
        needed = [node for node in _sources(outside, self._output) if node in members]
        block = Block([*given.values(), *states], turn.calls, [*(turn.registers[node] for node in needed), *updated])
        inputs = [self.registers[node] for node in given]
        self.calls.append(Call("recur", (inputs, carries, Turn(block)), [Register() for _ in needed]))
        self.registers |= zip(needed, self.calls[-1].results, strict=True)
