"""Records a head so that a row may ask for only its largest logits.

A 4-bit copy of the head bounds every logit from above. Twice, the panels whose bounds are high enough are scored with
the int8 head. What follows the head's product, such as a bias or a cap, is applied anew each time.
"""

from typing import NamedTuple

import numpy as np

from engines.backends.native.kernels import shortlist
from engines.backends.native.memory import aligned
from engines.backends.native.packing import groups, panels
from engines.backends.native.program import Operation, Value
from engines.backends.native.recorder import Recorder
from engines.backends.native.rough_head import RoughHead, may_be_head
from engines.layers import Matrix, Wiring
from engines.runner import MAX_ROWS


class HeadProduct(NamedTuple):
    matrix: Matrix
    x: Value
    out: Value
    rough: RoughHead
    requests: np.ndarray  # for the kernels
    whole: list[Operation]  # the product, for the rows without shortlists
    end: int  # its place in the program


class ShortlistRecorder(Recorder):
    product: HeadProduct | None = None
    _listed_rows = _head_rows = 0

    def head(self, network: Wiring, hidden: Value, ends: int) -> Value:
        """`ends` is the address of two row counts: the first rows, which have shortlists, and all those of `hidden`."""
        self._listed_rows, self._head_rows = ends, hidden.rows
        logits = network.logits(self, hidden)
        if self.product:
            rest = self.program.take(self.product.end)
            self._record_shortlists(self.product, rest, logits)
            self.program.extend(self.product.whole + rest)
        return logits

    def linear(self, x: Value, matrix: Matrix) -> Value:
        packed = self._packed[matrix]
        if self.product or x.rows != self._head_rows or not may_be_head(matrix, packed.precision, self._vocab_size):
            return super().linear(x, matrix)
        self._quantized(x)
        start = self.program.mark()
        weights = np.array([0, packed.address], np.int64)  # for each run of rows: none for those with shortlists
        out = self._product(x, matrix, weights, self._listed_rows)
        whole, requests = self.program.take(start), aligned(MAX_ROWS * shortlist.REQUEST_FIELDS, np.float32)
        self.product = HeadProduct(matrix, x, out, RoughHead(matrix, packed), requests, whole, self.program.mark())
        return out

    def _record_shortlists(self, product: HeadProduct, rest: list[Operation], logits: Value) -> None:
        (matrix, x, out, rough, requests, *_), program, rows = product, self.program, self._listed_rows
        shape, work = (panels(matrix), groups(matrix.inputs)), matrix.outputs * matrix.inputs
        program.mark()
        prepared, chosen, scratch = (program.value(width, rows) for width in shortlist.row_widths(*shape))
        program.emit(shortlist.prepare, rows, 0, prepared, x, shape[1], rough.centre, rough.gain, rough.common)
        program.emit(shortlist.bound, rows, work, out, prepared, rough.weights, *shape, rough.offsets, items=shape[0])
        for second in (False, True):
            program.extend(rest, {self._head_rows: rows})
            program.emit(shortlist.choose, rows, logits.width, chosen, logits, requests, scratch, second)
            arguments = out, self._quantized(x), self._packed[matrix].data, *shape, chosen
            program.emit(shortlist.rescore, rows, work, *arguments, items=shortlist.SHARES)
