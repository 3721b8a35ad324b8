"""The inner loops of every matrix product, in LLVM vector types: a few rows times one panel, summed in registers.

LLVM cuts the panel-wide vectors to the CPU's own width. Each output is summed in the order of its inputs, whatever
the number of rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from engines.backends.native.intrinsics import F32, I8, I16, I32, I64, call_llvm, emit_prefetch
from engines.backends.native.target import CACHE_LINE, FLOAT_TILE, HAS_HALF, INT8_TILE, PANEL
from engines.backends.quantize import GROUP

#: A packed int8 block: [GROUP / 2 input pairs][PANEL outputs][2] steps, then a bfloat16 scale for each output.
BLOCK_BYTES = PANEL * (GROUP + 2)
PREFETCH_BYTES = 1024
_SUMS, _INTEGER_SUMS = ir.VectorType(F32, PANEL), ir.VectorType(I32, PANEL)
_FLOATS, _INT64 = types.CPointer(types.float32), types.int64


def _at(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [I64(index) if isinstance(index, int) else index]), kind.as_pointer())


def _load(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.load(_at(builder, pointer, index, kind), align=1)


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, I32(0))
    return _pick(builder, single, [0] * PANEL)


def _multiply_add(builder: Any, first: Any, second: Any, total: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{PANEL}f32", _SUMS, first, second, total)


def _rows(builder: Any, pointer: Any, stride: Any, count: int) -> list[Any]:
    return [builder.gep(pointer, [builder.mul(stride, I64(row))]) for row in range(count)]


def _variables(builder: Any, values: list[Any]) -> list[Any]:
    return [cgutils.alloca_once_value(builder, value) for value in values]


def _for_each_row_count(builder: Any, rows: Any, most: int, emit: Callable[[int], None]) -> None:
    """Emit a version for each number of rows, and choose among them at run time."""
    for count in range(1, most + 1):
        with builder.if_then(builder.icmp_signed("==", rows, I64(count))):
            emit(count)


def _from_bfloat16(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(bits, _INTEGER_SUMS), _INTEGER_SUMS([16] * PANEL)), _SUMS)


def _from_float16(builder: Any, bits: Any) -> Any:
    if HAS_HALF:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), PANEL)), _SUMS)
    # Move sign, exponent and fraction to their places, then make up for the exponent's larger bias.
    moved = builder.shl(builder.sext(bits, _INTEGER_SUMS), _INTEGER_SUMS([13] * PANEL))
    moved = builder.and_(moved, _INTEGER_SUMS([~0x7000_0000] * PANEL))
    return builder.fmul(builder.bitcast(moved, _SUMS), _SUMS([2.0**112] * PANEL))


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
                outs, inputs = _rows(builder, out, out_stride, count), _rows(builder, x, x_stride, count)
                starts = [builder.select(add, _load(builder, row, 0, _SUMS), _SUMS(None)) for row in outs]
                sums = _variables(builder, starts)
                with cgutils.for_range(builder, depth) as loop:
                    line = builder.gep(lines, [loop.index])
                    for offset in range(0, PANEL * element_bytes, CACHE_LINE):
                        emit_prefetch(builder, line, builder.add(ahead, I64(offset)))
                    weights = widen(builder, _load(builder, line, 0, ir.VectorType(element, PANEL)))
                    for row, total in zip(inputs, sums, strict=True):
                        value = _splat(builder, _load(builder, row, loop.index, F32))
                        builder.store(_multiply_add(builder, value, weights, builder.load(total)), total)
                for row, total in zip(outs, sums, strict=True):
                    builder.store(builder.load(total), _at(builder, row, 0, _SUMS), align=4)

            _for_each_row_count(builder, rows, FLOAT_TILE, emit)

        return types.void(_FLOATS, _INT64, _FLOATS, _INT64, _INT64, _INT64, _INT64, types.boolean, _INT64), lower

    return tile


float32_tile = _float_tile(F32, 4, lambda builder, values: values)
bfloat16_tile = _float_tile(I16, 2, _from_bfloat16)
float16_tile = _float_tile(I16, 2, _from_float16)


def _pair_products(builder: Any, weights: Any, pair: Any) -> Any:
    """Multiply int16 lanes and add neighbours, in the form that becomes `vpmaddwd`."""
    wide = ir.VectorType(I32, 2 * PANEL)
    repeated = builder.bitcast(_splat(builder, pair), weights.type)
    products = builder.mul(builder.sext(weights, wide), builder.sext(repeated, wide))
    even, odd = (_pick(builder, products, list(range(start, 2 * PANEL, 2))) for start in (0, 1))
    return builder.add(even, odd)


@intrinsic
def int8_tile(
    typing: Any,
    out: Any,
    out_stride: Any,
    x: Any,
    x_stride: Any,
    rows: Any,
    panel: Any,
    groups: Any,
    ahead: Any,
    pace: Any,
) -> Any:
    """out[r, :PANEL] = x[r] · panel. A row of `x` is int16 steps for all its groups, then a scale for each.

    Meanwhile it prefetches from the address `ahead`, and moves on by `pace` bytes for each cache line that it reads.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, out_stride, x, x_stride, rows, panel, groups, ahead, pace = arguments
        blocks = builder.inttoptr(panel, ir.ArrayType(I8, BLOCK_BYTES).as_pointer())
        pairs, line = GROUP // 2, ir.VectorType(I8, 2 * PANEL)
        pairs_a_turn = CACHE_LINE // (2 * PANEL)
        scales_start = builder.mul(groups, I64(pairs))

        def emit(count: int) -> None:
            inputs = _rows(builder, x, x_stride, count)
            sums = _variables(builder, [_SUMS(None)] * count)
            (cursor,) = _variables(builder, [builder.inttoptr(ahead, I8.as_pointer())])
            with cgutils.for_range(builder, groups) as group:
                lines = _at(builder, blocks, group.index, ir.ArrayType(I8, 2 * PANEL))
                steps = [builder.gep(row, [builder.mul(group.index, I64(pairs))]) for row in inputs]
                exact_sums = _variables(builder, [_INTEGER_SUMS(None)] * count)
                with cgutils.for_range_slice(builder, I64(0), I64(pairs), I64(pairs_a_turn)) as (first, _):
                    emit_prefetch(builder, builder.load(cursor), I64(0))
                    builder.store(builder.gep(builder.load(cursor), [pace]), cursor)
                    for index in (builder.add(first, I64(offset)) for offset in range(pairs_a_turn)):
                        weights = builder.sext(_load(builder, lines, index, line), ir.VectorType(I16, 2 * PANEL))
                        for row, total in zip(steps, exact_sums, strict=True):
                            products = _pair_products(builder, weights, _load(builder, row, index, I32))
                            builder.store(builder.add(builder.load(total), products), total)
                past_scales = builder.sdiv(builder.mul(pace, I64(2 * PANEL)), I64(CACHE_LINE))
                builder.store(builder.gep(builder.load(cursor), [past_scales]), cursor)
                scales = _from_bfloat16(builder, _load(builder, lines, pairs, ir.VectorType(I16, PANEL)))
                for row, exact, total in zip(inputs, exact_sums, sums, strict=True):
                    scale = _splat(builder, _load(builder, row, builder.add(scales_start, group.index), F32))
                    value = builder.sitofp(builder.load(exact), _SUMS)
                    builder.store(
                        _multiply_add(builder, value, builder.fmul(scale, scales), builder.load(total)), total
                    )
            for row, total in zip(_rows(builder, out, out_stride, count), sums, strict=True):
                builder.store(builder.load(total), _at(builder, row, 0, _SUMS), align=4)

        _for_each_row_count(builder, rows, INT8_TILE, emit)

    return types.void(_FLOATS, _INT64, _FLOATS, _INT64, _INT64, _INT64, _INT64, _INT64, _INT64), lower
