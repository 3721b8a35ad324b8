"""The inner loop of a product with integer weights: a few rows times one panel.

A block is one panel's weights for one group of inputs, as lines that hold four bytes for each output. A core draws
more from memory through several streams than through one, so a block's lines are dealt to planes. A matrix is
[PLANES][panels][groups][turns] lines, and then [panels][groups][PANEL] scales in bfloat16.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from engines.backends.native.intrinsics import F32, I8, I16, I32, I64, call_llvm, emit_prefetch
from engines.backends.native.target import CACHE_LINE, FEATURES, INT8_TILE, PANEL
from engines.backends.native.vectors import (
    FLOATS,
    INT64,
    INTEGER_SUMS,
    SUMS,
    for_each_row_count,
    from_bfloat16,
    load,
    multiply_add,
    pick,
    pointer_at,
    rows_of,
    splat,
    variables,
)
from engines.backends.quantize import GROUP

PLANES, LINE_BYTES, SCALE_BYTES = 4, 4 * PANEL, 2 * PANEL
#: A block's bytes in each plane.
INT8_PIECE, INT4_PIECE = PANEL * GROUP // PLANES, PANEL * GROUP // 2 // PLANES
PLANE_PREFETCH_BYTES = 512
#: For int8 weights, a group of activations is its int16 steps, and then their scale.
INT8_WORDS = GROUP // 2 + 1
#: For 4-bit weights it is int8 steps, two floats and the scale. The first float is added to the group's sums. The
#: second is their margin of error, and each output is raised by the root of the sum of its margins' squares.
INT4_CORRECTION, INT4_MARGIN, INT4_SCALE, INT4_WORDS = range(GROUP // 4, GROUP // 4 + 4)
#: A step no larger than this lets a whole group's products with 4-bit weights be summed in int16.
INT4_LARGEST_STEP = 63
_SHORT_SUMS = ir.VectorType(I16, 2 * PANEL)
_REGISTER_BYTES = 64 if "avx512bw" in FEATURES else 32
_VNNI: tuple[str, ...] = ()  # an instruction and its operands' constraints
if {"avx512bw", "avx512vnni"} <= FEATURES:
    _VNNI = "vpdpwssd $3, $2, $0", "=v,0,v,v"
elif "avxvnni" in FEATURES and _REGISTER_BYTES == 32:
    _VNNI = "{vex} vpdpwssd $3, $2, $0", "=x,0,x,x"
if _VNNI:
    binding.initialize_native_asmparser()  # or LLVM aborts at inline assembly


def _pair_products(builder: Any, weights: Any, pair: Any) -> Any:
    """Multiply int16 lanes and add neighbours, in the form that becomes `vpmaddwd`."""
    wide = ir.VectorType(I32, 2 * PANEL)
    repeated = builder.bitcast(splat(builder, pair), weights.type)
    products = builder.mul(builder.sext(weights, wide), builder.sext(repeated, wide))
    even, odd = (pick(builder, products, list(range(start, 2 * PANEL, 2))) for start in (0, 1))
    return builder.add(even, odd)


def _by_register(builder: Any, instruction: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an x86 instruction to vectors of a line's size, a register at a time."""
    parts = []
    for index in range(LINE_BYTES // _REGISTER_BYTES):
        lanes = [vector.type.count * _REGISTER_BYTES // LINE_BYTES for vector in vectors]
        ranges = (list(range(index * count, (index + 1) * count)) for count in lanes)
        parts.append(instruction(*map(partial(pick, builder), vectors, ranges)))
    while len(parts) > 1:
        both = ir.VectorType(I32, 2 * parts[0].type.count)
        parts = [*parts[2:], builder.shuffle_vector(parts[0], parts[1], both(list(range(both.count))))]
    return parts[0]


def _byte_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Multiply bytes and add neighbours: `vpmaddubsw`, which needs AVX2."""
    name = "llvm.x86.avx512.pmaddubs.w.512" if _REGISTER_BYTES == 64 else "llvm.x86.avx2.pmadd.ub.sw"
    instruction = partial(call_llvm, builder, name, ir.VectorType(I16, _REGISTER_BYTES // 2))
    return _by_register(builder, instruction, unsigned, signed)


def _add_pair_products(builder: Any, total: Any, weights: Any, pair: Any) -> None:
    """With VNNI that is one instruction. It is spelled out, since for Intel's CPUs LLVM would split it in two again."""
    if not _VNNI:
        _accumulate(builder, total, _pair_products(builder, weights, pair))
        return

    def instruction(*operands: Any) -> Any:
        return builder.asm(ir.FunctionType(operands[0].type, [x.type for x in operands]), *_VNNI, operands, False)

    builder.store(_by_register(builder, instruction, builder.load(total), weights, splat(builder, pair)), total)


def _accumulate(builder: Any, total: Any, products: Any) -> None:
    """The fence costs nothing. Without it LLVM takes all of a turn's products first, and runs out of registers."""
    bits = builder.bitcast(builder.add(builder.load(total), products), SUMS)
    bits = call_llvm(builder, f"llvm.arithmetic.fence.v{PANEL}f32", SUMS, bits)
    builder.store(builder.bitcast(bits, products.type), total)


def _add_int8_line(builder: Any, line: Any, steps: list[Any], totals: list[Any]) -> None:
    """The line is [2 pairs of inputs][PANEL][2] int8, and the steps are int16."""
    for half in range(2):
        weights = builder.sext(load(builder, line, half * 2 * PANEL, ir.VectorType(I8, 2 * PANEL)), _SHORT_SUMS)
        for row, total in zip(steps, totals, strict=True):
            _add_pair_products(builder, total, weights, load(builder, row, half, I32))


def _add_int4_line(builder: Any, line: Any, steps: list[Any], totals: list[Any]) -> None:
    """The line is [PANEL][4] bytes. Their low halves are for four inputs, and their high halves for the next four."""
    kind, words = ir.VectorType(I8, LINE_BYTES), load(builder, line, 0, INTEGER_SUMS)
    for half in range(2):
        weights = builder.and_(
            builder.lshr(words, INTEGER_SUMS([4 * half] * PANEL)), INTEGER_SUMS([0x0F0F0F0F] * PANEL)
        )
        for row, total in zip(steps, totals, strict=True):
            repeated = builder.bitcast(splat(builder, load(builder, row, half, I32)), kind)
            _accumulate(builder, total, _byte_products(builder, builder.bitcast(weights, kind), repeated))


def _int8_value(builder: Any, sums: Any, steps: Any) -> Any:
    return builder.sitofp(sums, SUMS)


def _int4_value(builder: Any, sums: Any, steps: Any) -> Any:
    value = builder.sitofp(_pair_products(builder, sums, I32(0x0001_0001)), SUMS)
    return builder.fadd(value, splat(builder, load(builder, steps, INT4_CORRECTION, F32)))


def _integer_tile(
    piece: int,
    words: int,
    kind: Any,
    add_line: Callable[..., None],
    value_of: Callable[..., Any],
    *,
    bounds: bool = False,
) -> Any:
    """A group of activations is `words` long, of which each line takes two. A group's sums have the type `kind`."""

    def block_sums(builder: Any, block: Any, plane: Any, steps: list[Any], distance: Any, pace: Any) -> list[Any]:
        totals = variables(builder, [kind(None)] * len(steps))
        with cgutils.for_range(builder, I64(piece // LINE_BYTES)) as turn:
            done = builder.mul(turn.index, I64(LINE_BYTES))
            lines = rows_of(builder, builder.gep(block, [done]), plane, PLANES)
            with builder.if_then(builder.icmp_signed("<", done, pace)):
                for line, offset in product(lines, range(0, LINE_BYTES, CACHE_LINE)):
                    emit_prefetch(builder, line, builder.add(distance, I64(offset)))
            for number, line in enumerate(lines):
                word = builder.add(builder.mul(turn.index, I64(2 * PLANES)), I64(2 * number))
                add_line(builder, line, [builder.gep(row, [word]) for row in steps], totals)
        return [value_of(builder, builder.load(total), row) for total, row in zip(totals, steps, strict=True)]

    @intrinsic
    def tile(
        typing: Any, out: Any, out_stride: Any, x: Any, x_stride: Any, rows: Any, matrix: Any, panel: Any, fetch: Any
    ) -> Any:
        """out[r, :PANEL] = x[r] · panel.

        `matrix` is an address, with its numbers of panels and groups. `fetch` is how many bytes ahead to start
        prefetching in each plane, and how many to prefetch for each group.
        """

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            out, out_stride, x, x_stride, rows, matrix, panel, fetch = arguments
            (address, panels, groups), (ahead, pace) = (cgutils.unpack_tuple(builder, own) for own in (matrix, fetch))
            weights, first = builder.inttoptr(address, I8.as_pointer()), builder.mul(panel, groups)
            plane = builder.mul(builder.mul(panels, groups), I64(piece))
            all_scales = builder.gep(weights, [builder.mul(plane, I64(PLANES))])

            def emit(count: int) -> None:
                inputs = rows_of(builder, x, x_stride, count)
                sums, squares = (variables(builder, [SUMS(None)] * count) for _ in range(2))
                with cgutils.for_range(builder, groups) as group:
                    number = builder.add(first, group.index)
                    block = builder.gep(weights, [builder.mul(number, I64(piece))])
                    steps = [builder.gep(row, [builder.mul(group.index, I64(words))]) for row in inputs]
                    distance = builder.add(ahead, builder.mul(group.index, builder.sub(pace, I64(piece))))
                    values = block_sums(builder, block, plane, steps, distance, pace)

                    bits = builder.gep(all_scales, [builder.mul(number, I64(SCALE_BYTES))])
                    emit_prefetch(builder, bits, I64(PLANE_PREFETCH_BYTES))
                    scales = from_bfloat16(builder, load(builder, bits, 0, ir.VectorType(I16, PANEL)))
                    for own, value, total, square in zip(steps, values, sums, squares, strict=True):
                        both = builder.fmul(splat(builder, load(builder, own, words - 1, F32)), scales)
                        builder.store(multiply_add(builder, value, both, builder.load(total)), total)
                        if bounds:
                            margin = builder.fmul(both, splat(builder, load(builder, own, INT4_MARGIN, F32)))
                            builder.store(multiply_add(builder, margin, margin, builder.load(square)), square)
                for row, total, square in zip(rows_of(builder, out, out_stride, count), sums, squares, strict=True):
                    result = builder.load(total)
                    if bounds:
                        root = call_llvm(builder, f"llvm.sqrt.v{PANEL}f32", SUMS, builder.load(square))
                        result = builder.fadd(result, root)
                    builder.store(result, pointer_at(builder, row, 0, SUMS), align=4)

            for_each_row_count(builder, rows, INT8_TILE, emit)

        triple, pair = types.UniTuple(INT64, 3), types.UniTuple(INT64, 2)
        return types.void(FLOATS, INT64, FLOATS, INT64, INT64, triple, INT64, pair), lower

    return tile


int8_tile = _integer_tile(INT8_PIECE, INT8_WORDS, INTEGER_SUMS, _add_int8_line, _int8_value)
int4_tile = _integer_tile(INT4_PIECE, INT4_WORDS, _SHORT_SUMS, _add_int4_line, _int4_value, bounds=True)
