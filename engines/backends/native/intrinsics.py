"""What Numba's Python cannot say: raw pointers, bit casts, atomics and indirect calls."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from engines.backends.native.target import IS_ARM, IS_X86

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, VOID = ir.FloatType(), ir.VoidType()
#: Words passed to every kernel after its task. The caller cleans up in all 64-bit C conventions, so it may take fewer.
KERNEL_ARGUMENTS = 10


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _lowered(signature: Any, emit: Callable[..., Any]) -> Any:
    """What an intrinsic returns, from a function of the builder and the arguments."""
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def _pointer_cast(element: Any) -> Any:
    @intrinsic
    def cast(typing: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
            return convert(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(address), lower

    return cast


# Each takes an address or another pointer.
floats, words = _pointer_cast(types.float32), _pointer_cast(types.int64)
int8s, uint16s, int32s = _pointer_cast(types.int8), _pointer_cast(types.uint16), _pointer_cast(types.int32)


@intrinsic
def shift(typing: Any, pointer: Any, count: Any) -> Any:
    return _lowered(pointer(pointer, types.int64), lambda builder, start, by: builder.gep(start, [by]))


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    return _lowered(types.int64(pointer), lambda builder, value: builder.ptrtoint(value, I64))


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    return _lowered(types.int32(types.float32), lambda builder, number: builder.bitcast(number, I32))


@intrinsic
def float_from(typing: Any, bits: Any) -> Any:
    return _lowered(types.float32(types.int32), lambda builder, word: builder.bitcast(word, F32))


@intrinsic
def larger_int32(typing: Any, first: Any, second: Any) -> Any:
    """Numba would widen to 64 bits, which halves the lanes."""
    signature = types.int32(types.int32, types.int32)
    return _lowered(signature, lambda builder, a, b: call_llvm(builder, "llvm.smax.i32", I32, a, b))


@intrinsic
def hardware_half(typing: Any, value: Any) -> Any:
    """The bits of the nearest float16. Only for a target with `HAS_HALF`: LLVM aborts on the others."""
    signature = types.uint16(types.float32)
    return _lowered(signature, lambda builder, number: builder.bitcast(builder.fptrunc(number, ir.HalfType()), I16))


def emit_prefetch(builder: Any, pointer: Any, ahead: Any) -> None:
    address = builder.gep(builder.bitcast(pointer, I8.as_pointer()), [ahead])
    call_llvm(builder, "llvm.prefetch.p0", VOID, address, I32(0), I32(3), I32(1))  # read, keep, data


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    return _lowered(types.void(pointer), lambda builder, address: emit_prefetch(builder, address, I64(0)))


@intrinsic
def atomic_load(typing: Any, pointer: Any) -> Any:
    return _lowered(types.int64(pointer), lambda builder, word: builder.load_atomic(word, "acquire", 8))


@intrinsic
def atomic_store(typing: Any, pointer: Any, value: Any) -> Any:
    def emit(builder: Any, word: Any, new: Any) -> None:
        builder.store_atomic(new, word, "release", 8)

    return _lowered(types.void(pointer, types.int64), emit)


@intrinsic
def atomic_subtract(typing: Any, pointer: Any, amount: Any) -> Any:
    """Returns the value before."""
    signature = types.int64(pointer, types.int64)
    return _lowered(signature, lambda builder, word, less: builder.atomic_rmw("sub", word, less, "acq_rel"))


@intrinsic
def compare_and_swap(typing: Any, pointer: Any, expected: Any, value: Any) -> Any:
    def emit(builder: Any, word: Any, old: Any, new: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(word, old, new, "acq_rel", "acquire"), 1)

    return _lowered(types.boolean(pointer, types.int64, types.int64), emit)


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the core that this is a spin loop."""

    def emit(builder: Any) -> None:
        if IS_X86:
            call_llvm(builder, "llvm.x86.sse2.pause", VOID)
        elif IS_ARM:
            call_llvm(builder, "llvm.aarch64.hint", VOID, I32(1))

    return _lowered(types.void(), emit)


def _emit_call(builder: Any, address: Any, arguments: list[Any]) -> None:
    kind = ir.FunctionType(VOID, [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of words."""

    def emit(builder: Any, address: Any, values: Any) -> None:
        _emit_call(builder, address, cgutils.unpack_tuple(builder, values, len(arguments)))

    return _lowered(types.void(types.int64, arguments), emit)


@intrinsic
def call_kernel(typing: Any, function: Any, task: Any, arguments: Any) -> Any:
    """Call a kernel with a task and the words at `arguments`."""

    def emit(builder: Any, address: Any, first: Any, rest: Any) -> None:
        loaded = [builder.load(builder.gep(rest, [I64(index)])) for index in range(KERNEL_ARGUMENTS)]
        _emit_call(builder, address, [first, *loaded])

    return _lowered(types.void(types.int64, task, arguments), emit)
