"""What the tiles are written in: LLVM vectors as wide as a panel, which LLVM cuts to the CPU's own width."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from engines.backends.native.intrinsics import F32, I32, I64, call_llvm
from engines.backends.native.target import PANEL

SUMS, INTEGER_SUMS = ir.VectorType(F32, PANEL), ir.VectorType(I32, PANEL)
FLOATS, INT64 = types.CPointer(types.float32), types.int64


def pointer_at(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [I64(index) if isinstance(index, int) else index]), kind.as_pointer())


def load(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.load(pointer_at(builder, pointer, index, kind), align=1)


def pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, I32(0))
    return pick(builder, single, [0] * PANEL)


def multiply_add(builder: Any, first: Any, second: Any, total: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{PANEL}f32", SUMS, first, second, total)


def rows_of(builder: Any, pointer: Any, stride: Any, count: int) -> list[Any]:
    return [builder.gep(pointer, [builder.mul(stride, I64(row))]) for row in range(count)]


def variables(builder: Any, values: list[Any]) -> list[Any]:
    return [cgutils.alloca_once_value(builder, value) for value in values]


def for_each_row_count(builder: Any, rows: Any, most: int, emit: Callable[[int], None]) -> None:
    """Emit a version for each number of rows, and choose among them at run time."""
    for count in range(1, most + 1):
        with builder.if_then(builder.icmp_signed("==", rows, I64(count))):
            emit(count)


def from_bfloat16(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(bits, INTEGER_SUMS), INTEGER_SUMS([16] * PANEL)), SUMS)


@intrinsic
def panel_peak(typing: Any, values: Any) -> Any:
    """The largest of PANEL floats."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        peaks = load(builder, arguments[0], 0, SUMS)
        while half := peaks.type.count // 2:
            first, second = (pick(builder, peaks, list(range(start, start + half))) for start in (0, half))
            peaks = builder.select(builder.fcmp_ordered(">", first, second), first, second)
        return builder.extract_element(peaks, I32(0))

    return types.float32(FLOATS), lower
