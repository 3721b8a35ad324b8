"""A gated selective state-space layer, whose state does not grow with position."""

import math
from dataclasses import dataclass

from engines.layers.basic import Projections
from engines.layers.ops import Layer, Ops, Rows
from engines.layers.parts import Carry, Constant


@dataclass
class StateSpace:
    input_and_gate: Projections
    convolution: Layer
    step: Layer
    longest_step: float
    step_floor: Constant  # [width], added after the limit
    write_and_read: Projections
    decay: Constant  # [N, width], negative
    skip: Constant  # [width]
    output: Layer
    carry: Carry

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        signal, gate = self.input_and_gate(ops, x)
        signal = ops.activate(self.convolution(ops, signal), "silu")
        step = ops.activate(self.step(ops, signal), "softplus")
        step = ops.add(ops.clamp(step, -math.inf, self.longest_step), self.step_floor)
        write, read = self.write_and_read(ops, signal)
        y = ops.add(ops.scan(signal, step, write, read, self.carry, self.decay), ops.multiply(signal, self.skip))
        return self.output(ops, ops.multiply(ops.activate(gate, "silu"), y))
