"""Explicit SIMD vectors for Numba kernels.

LLVM auto-vectorizes only simple loops, so a chain of filters becomes a chain of passes through
memory. With explicit vectors the chain is one loop, and its intermediate values stay in registers.
They are LLVM's portable vector types, which it lowers to the instructions of the host CPU.

Operators, `min`, `max` and `abs` are element-wise, on two vectors of one type or on a vector and
a scalar. Integers keep their width and wrap. Bounds are checked only under `NUMBA_BOUNDSCHECK`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from linesim.kernels.jit import CACHE_LINE_BYTES
from linesim.kernels.target import REGISTER_BYTES, X86_REGISTER_BYTES

SimdVector = Any
"""The annotation for a vector, which exists only in compiled code."""

types: Any = numba.types  # Numba's type stubs are incomplete
_INT32 = ir.IntType(32)
_X86_PAIR_SUMS: dict[tuple[int | None, Any], str] = {
    (32, types.uint8): "avx2.pmadd.ub.sw",
    (32, types.int16): "avx2.pmadd.wd",
    (64, types.uint8): "avx512.pmaddubs.w.512",
    (64, types.int16): "avx512.pmaddw.d.512",
}
"""By register size and lane type: the instructions that add products of adjacent lanes."""


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.count))


class _Call:
    """One call of an intrinsic, with helpers that emit LLVM IR for it."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self.arguments = context, builder, arguments
        self.argument_types, self.return_type = signature.args, signature.return_type

    def broadcast_argument(self, index: int) -> Any:
        """Return argument `index` as a vector. A scalar is broadcast to the type of argument 0."""
        value, value_type = self.arguments[index], self.argument_types[index]
        if isinstance(value_type, _VectorType):
            return value
        vector_type = self.argument_types[0]
        scalar = self.context.cast(self.builder, value, value_type, vector_type.dtype)
        vector = self.builder.insert_element(self.create_zeros(vector_type), scalar, _INT32(0))
        return self.shuffle_lanes(vector, vector, [0] * vector_type.count)

    def create_zeros(self, vector_type: _VectorType) -> Any:
        return self.context.get_value_type(vector_type)(None)

    def shuffle_lanes(self, left: Any, right: Any, lane_indices: Any) -> Any:
        """Select `lane_indices` from the concatenation of `left` and `right`."""
        mask = ir.VectorType(_INT32, len(lane_indices))(list(lane_indices))
        return self.builder.shuffle_vector(left, right, mask)

    def deinterleave_lanes(self, vector: Any) -> list[Any]:
        return [self.shuffle_lanes(vector, vector, range(i, vector.type.count, 2)) for i in (0, 1)]

    def call_llvm(self, name: str, return_type: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def compute_address(self, checked_count: int = 0) -> Any:
        """Return the address of `array[index]`, which are arguments 0 and 1.

        If bounds checking is enabled, `checked_count` elements from there must be in the array.
        """
        context, builder = self.context, self.builder
        array_type, index_type = self.argument_types[:2]
        is_tuple = isinstance(index_type, types.BaseTuple)
        values = (
            cgutils.unpack_tuple(builder, self.arguments[1]) if is_tuple else [self.arguments[1]]
        )
        indices = [
            context.cast(builder, value, value_type, types.intp)
            for value, value_type in zip(
                values, index_type if is_tuple else [index_type], strict=True
            )
        ]
        array = context.make_array(array_type)(context, builder, self.arguments[0])
        if checked_count and context.enable_boundscheck:
            shape = cgutils.unpack_tuple(builder, array.shape)
            last_index = builder.add(indices[-1], indices[-1].type(checked_count - 1))
            for index, size in zip([*indices, last_index], [*shape, shape[-1]], strict=True):
                cgutils.do_boundscheck(context, builder, index, size)
        return cgutils.get_item_pointer(context, builder, array_type, array, indices)

    def compare_greater(self, left: Any, right: Any) -> Any:
        """Return the element-wise mask of `left > right`."""
        dtype = self.argument_types[0].dtype
        if isinstance(dtype, types.Float):
            return self.builder.fcmp_ordered(">", left, right)
        compare = self.builder.icmp_signed if dtype.signed else self.builder.icmp_unsigned
        return compare(">", left, right)


def _define_intrinsic(infer_type: Callable[..., Any]) -> Callable[[Callable[[_Call], Any]], Any]:
    """Return a decorator that converts an IR emitter to a function that kernels can call.

    `infer_type` maps the argument types to the return type, or to None if they are invalid.
    """

    def register_emitter(emit: Callable[[_Call], Any]) -> Any:
        def call_intrinsic() -> None: ...

        call_intrinsic.__name__, call_intrinsic.__doc__ = emit.__name__, emit.__doc__
        type_callable(call_intrinsic)(lambda _: infer_type)
        lower_builtin(call_intrinsic, types.VarArg(types.Any))(lambda *args: emit(_Call(*args)))
        return call_intrinsic

    return register_emitter


def _get_literal(argument_type: Any) -> Any:
    """Return the value of an argument that is a compile-time constant, else None."""
    return getattr(argument_type, "literal_value", None)


@_define_intrinsic(
    lambda array, _index, count: (
        _get_literal(count) and _VectorType(array.dtype, _get_literal(count))
    )
)
def load_vector(call: _Call) -> Any:
    """`load_vector(array, index, count)`: load a constant `count` of elements from `index`."""
    vector_type = call.context.get_value_type(call.return_type)
    address = call.compute_address(vector_type.count)
    return call.builder.load(call.builder.bitcast(address, vector_type.as_pointer()), align=1)


@_define_intrinsic(lambda array, _, vector: types.none if vector.dtype == array.dtype else None)
def store_vector(call: _Call) -> Any:
    """`store_vector(array, index, vector)`: store the lanes of `vector`, starting at `index`."""
    vector = call.arguments[2]
    address = call.compute_address(vector.type.count)
    call.builder.store(vector, call.builder.bitcast(address, vector.type.as_pointer()), align=1)
    return call.context.get_dummy_value()


@_define_intrinsic(lambda _array, _index, count: _get_literal(count) and types.none)
def prefetch_elements(call: _Call) -> Any:
    """`prefetch_elements(array, index, count)`: prefetch them. They may be out of bounds."""
    start = call.builder.bitcast(call.compute_address(), cgutils.voidptr_t)
    read_access, l2_locality, data_cache = _INT32(0), _INT32(2), _INT32(1)
    byte_count = call.argument_types[2].literal_value * call.argument_types[0].dtype.bitwidth // 8
    for offset in range(0, byte_count, CACHE_LINE_BYTES):
        address = call.builder.gep(start, [_INT32(offset)])
        call.call_llvm("prefetch.p0", ir.VoidType(), address, read_access, l2_locality, data_cache)
    return call.context.get_dummy_value()


@_define_intrinsic(lambda vector, dtype: _VectorType(dtype.dtype, vector.count))
def cast_vector(call: _Call) -> Any:
    """`cast_vector(vector, dtype)`: convert every lane to `dtype`."""
    source, target, builder = call.argument_types[0].dtype, call.return_type.dtype, call.builder
    if source == target:
        return call.arguments[0]
    if isinstance(source, types.Float):
        convert = builder.fptosi
    elif isinstance(target, types.Float):
        convert = builder.sitofp if source.signed else builder.uitofp
    elif target.bitwidth < source.bitwidth:
        convert = builder.trunc
    else:
        convert = builder.sext if source.signed else builder.zext
    return convert(call.arguments[0], call.context.get_value_type(call.return_type))


@_define_intrinsic(
    lambda vector, dtype: _VectorType(
        dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth
    )
)
def reinterpret_vector(call: _Call) -> Any:
    """`reinterpret_vector(vector, dtype)`: return the same bits as lanes of `dtype`."""
    return call.builder.bitcast(call.arguments[0], call.context.get_value_type(call.return_type))


@_define_intrinsic(lambda vector: types.UniTuple(_VectorType(vector.dtype, vector.count // 2), 2))
def deinterleave_lanes(call: _Call) -> Any:
    """`deinterleave_lanes(vector)`: return the even lanes and the odd lanes."""
    halves = call.deinterleave_lanes(call.arguments[0])
    return call.context.make_tuple(call.builder, call.return_type, halves)


@_define_intrinsic(lambda first, _second: _VectorType(first.dtype, 2 * first.count))
def concatenate_vectors(call: _Call) -> Any:
    """`concatenate_vectors(first, second)`: return the lanes of both."""
    return call.shuffle_lanes(call.arguments[0], call.arguments[1], range(call.return_type.count))


@_define_intrinsic(lambda vector: vector)
def interleave_halves(call: _Call) -> Any:
    """`interleave_halves(vector)`: move its halves to the even lanes and to the odd lanes."""
    vector, count = call.arguments[0], call.return_type.count
    return call.shuffle_lanes(vector, vector, [i // 2 + i % 2 * count // 2 for i in range(count)])


def _infer_widened_types(vector_type: _VectorType) -> Any:
    wide_dtype = types.Integer.from_bitwidth(2 * vector_type.dtype.bitwidth)
    return types.UniTuple(_VectorType(wide_dtype, vector_type.count // 2), 2)


@_define_intrinsic(_infer_widened_types)
def deinterleave_and_widen(call: _Call) -> Any:
    """`deinterleave_and_widen(vector)`: split unsigned lanes into signed ones twice as wide."""
    wide_type = call.context.get_value_type(call.return_type.dtype)
    bit_width = call.argument_types[0].dtype.bitwidth
    pairs = call.builder.bitcast(call.arguments[0], wide_type)
    even = call.builder.and_(pairs, wide_type([2**bit_width - 1] * wide_type.count))
    odd = call.builder.lshr(pairs, wide_type([bit_width] * wide_type.count))
    return call.context.make_tuple(call.builder, call.return_type, [even, odd])


@_define_intrinsic(
    lambda vector, even, odd: (
        _get_literal(even) and _get_literal(odd) and _infer_widened_types(vector).dtype
    )
)
def sum_lane_pairs(call: _Call) -> Any:
    """`sum_lane_pairs(vector, even, odd)`: add adjacent lanes, with these small constant weights.

    The sums are signed, and twice as wide.
    """
    dtype, builder = call.argument_types[0].dtype, call.builder
    weights = [_get_literal(weight) for weight in call.argument_types[1:]]
    instruction = _X86_PAIR_SUMS.get((X86_REGISTER_BYTES, dtype))

    def emit_sums(vector: Any) -> Any:
        count = vector.type.count // 2
        sum_type = ir.VectorType(ir.IntType(2 * dtype.bitwidth), count)
        register_count = count * dtype.bitwidth // 4 // REGISTER_BYTES
        if instruction and register_count == 1:  # LLVM does not select it for a generic form
            factors = vector.type(weights * count)
            return call.call_llvm(f"x86.{instruction}", sum_type, vector, factors)
        if instruction and register_count > 1:
            halves = (range(start, start + count) for start in (0, count))
            first, second = (emit_sums(call.shuffle_lanes(vector, vector, h)) for h in halves)
            return call.shuffle_lanes(first, second, range(count))
        extend = builder.sext if dtype.signed else builder.zext
        even, odd = (
            builder.mul(extend(lanes, sum_type), sum_type([weight] * count))
            for lanes, weight in zip(call.deinterleave_lanes(vector), weights, strict=True)
        )
        return builder.add(even, odd)

    return emit_sums(call.arguments[0])


@_define_intrinsic(lambda vector, _previous, offset: _get_literal(offset) and vector)
def shift_lanes(call: _Call) -> Any:
    """`shift_lanes(vector, previous, offset)`: return `previous[-offset:] + vector[:-offset]`."""
    count, offset = call.return_type.count, call.argument_types[2].literal_value
    return call.shuffle_lanes(
        call.arguments[1], call.arguments[0], range(count - offset, 2 * count - offset)
    )


@_define_intrinsic(lambda _vector, _threshold: types.boolean)
def is_any_above(call: _Call) -> Any:
    """`is_any_above(vector, threshold)`: whether any lane exceeds a scalar or vector threshold."""
    bitmask_type = ir.IntType(call.argument_types[0].count)
    mask = call.compare_greater(call.broadcast_argument(0), call.broadcast_argument(1))
    return call.builder.icmp_unsigned(
        "!=", call.builder.bitcast(mask, bitmask_type), bitmask_type(0)
    )


@_define_intrinsic(lambda vector, _factor, _addend: vector)
def multiply_add(call: _Call) -> Any:
    """`multiply_add(vector, factor, addend)`: for floats, fused where the processor can."""
    vector_type = call.arguments[0].type
    name = f"fmuladd.v{vector_type.count}f{call.return_type.dtype.bitwidth}"
    return call.call_llvm(name, vector_type, *map(call.broadcast_argument, range(3)))


def _define_reduction(operation: str) -> Any:
    """Return a function that reduces the integer lanes of a vector to one value of their type."""

    def reduce_lanes(call: _Call) -> Any:
        vector = call.arguments[0]
        sign = "" if operation == "add" else "s" if call.return_type.signed else "u"
        name = f"vector.reduce.{sign}{operation}.v{vector.type.count}{vector.type.element}"
        return call.call_llvm(name, vector.type.element, vector)

    return _define_intrinsic(lambda vector: vector.dtype)(reduce_lanes)


sum_lanes, min_lane, max_lane = map(_define_reduction, ("add", "min", "max"))


def _overload_binary(function: Any, emit: Callable[[_Call, Any, Any], Any]) -> None:
    """Overload the binary `function` for a vector as its first argument."""

    def infer_type(left: Any, right: Any) -> Any:
        is_compatible = right == left or isinstance(right, types.Number)
        return left if isinstance(left, _VectorType) and is_compatible else None

    @lower_builtin(function, _VectorType, types.Any)  # type: ignore[untyped-decorator]
    def lower_call(*args: Any) -> Any:
        call = _Call(*args)
        return emit(call, call.broadcast_argument(0), call.broadcast_argument(1))

    type_callable(function)(lambda _: infer_type)


def _overload_operator(function: Any, opcode: str) -> None:
    """Overload `function` with LLVM's integer `opcode`, or its floating-point counterpart."""

    def emit_instruction(call: _Call, left: Any, right: Any) -> Any:
        is_float = isinstance(call.return_type.dtype, types.Float)
        return getattr(call.builder, f"f{opcode}" if is_float else opcode)(left, right)

    _overload_binary(function, emit_instruction)


@lower_builtin(abs, _VectorType)  # type: ignore[untyped-decorator]
def _lower_abs(*args: Any) -> Any:
    call = _Call(*args)
    vector, zeros = call.arguments[0], call.create_zeros(call.return_type)
    return call.builder.select(
        call.compare_greater(zeros, vector), call.builder.neg(vector), vector
    )


type_callable(abs)(lambda _: lambda vector: vector if isinstance(vector, _VectorType) else None)
for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _overload_operator(getattr(operator, _name), _name)
_overload_operator(operator.iadd, "add")
_overload_binary(
    operator.rshift,
    lambda call, a, b: (call.builder.ashr if call.return_type.dtype.signed else call.builder.lshr)(
        a, b
    ),
)
_overload_binary(max, lambda call, a, b: call.builder.select(call.compare_greater(a, b), a, b))
_overload_binary(min, lambda call, a, b: call.builder.select(call.compare_greater(a, b), b, a))
