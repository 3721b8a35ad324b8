"""The inner loop of a product with float weights: a few rows times one panel, summed in registers.

Each output is summed in the order of its inputs, whatever the number of rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from engines.backends.native.intrinsics import F32, I16, I64, emit_prefetch
from engines.backends.native.target import CACHE_LINE, FLOAT_TILE, HAS_HALF, PANEL
from engines.backends.native.vectors import (
    FLOATS,
    INT64,
    INTEGER_SUMS,
    SUMS,
    for_each_row_count,
    from_bfloat16,
    load,
    multiply_add,
    pointer_at,
    rows_of,
    splat,
    variables,
)

PREFETCH_BYTES = 1024


def _from_float16(builder: Any, bits: Any) -> Any:
    if HAS_HALF:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), PANEL)), SUMS)
    # Move sign, exponent and fraction to their places, then make up for the exponent's larger bias.
    moved = builder.shl(builder.sext(bits, INTEGER_SUMS), INTEGER_SUMS([13] * PANEL))
    moved = builder.and_(moved, INTEGER_SUMS([~0x7000_0000] * PANEL))
    return builder.fmul(builder.bitcast(moved, SUMS), SUMS([2.0**112] * PANEL))


def _float_tile(element: Any, element_bytes: int, widen: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def tile(
        typing: Any,
        out: Any,
        out_stride: Any,
        x: Any,
        x_stride: Any,
        rows: Any,
        panel: Any,
        depth: Any,
        add: Any,
        ahead: Any,
    ) -> Any:
        """out[r, :PANEL] = Σ x[r, k] · panel[k], plus what `out` held if `add`.

        `panel` is an address, and what lies `ahead` bytes after each of its lines is prefetched.
        """

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            out, out_stride, x, x_stride, rows, panel, depth, add, ahead = arguments
            lines = builder.inttoptr(panel, ir.ArrayType(element, PANEL).as_pointer())

            def emit(count: int) -> None:
                outs, inputs = rows_of(builder, out, out_stride, count), rows_of(builder, x, x_stride, count)
                starts = [builder.select(add, load(builder, row, 0, SUMS), SUMS(None)) for row in outs]
                sums = variables(builder, starts)
                with cgutils.for_range(builder, depth) as loop:
                    line = builder.gep(lines, [loop.index])
                    for offset in range(0, PANEL * element_bytes, CACHE_LINE):
                        emit_prefetch(builder, line, builder.add(ahead, I64(offset)))
                    weights = widen(builder, load(builder, line, 0, ir.VectorType(element, PANEL)))
                    for row, total in zip(inputs, sums, strict=True):
                        value = splat(builder, load(builder, row, loop.index, F32))
                        builder.store(multiply_add(builder, value, weights, builder.load(total)), total)
                for row, total in zip(outs, sums, strict=True):
                    builder.store(builder.load(total), pointer_at(builder, row, 0, SUMS), align=4)

            for_each_row_count(builder, rows, FLOAT_TILE, emit)

        return types.void(FLOATS, INT64, FLOATS, INT64, INT64, INT64, INT64, types.boolean, INT64), lower

    return tile


float32_tile = _float_tile(F32, 4, lambda builder, values: values)
bfloat16_tile = _float_tile(I16, 2, from_bfloat16)
float16_tile = _float_tile(I16, 2, _from_float16)
