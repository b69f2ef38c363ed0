"""Vectors of 16 lanes for Numba, whose own vectoriser does not keep a tile of sums in registers.

Each operation is a few lines of LLVM's IR that name no CPU. LLVM maps a vector to one AVX-512 register, to
two of AVX2, or to four of NEON.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
HAS_AVX512 = "+avx512bw" in (numba.config.CPU_FEATURES or "")
_F32, _I32, _I16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
_FAST = ("contract",)  # a product and a sum may become one instruction

F = TypeVar("F", bound=Callable[..., Any])
Vector = Any
Floats = Annotated[Any, types.CPointer(types.float32)]
Words = Annotated[Any, types.CPointer(types.int32)]
Integers = Annotated[Any, types.CPointer(types.int64)]


def jit(function: F, **options: Any) -> F:
    """Compiles a function that neither allocates nor raises, so its machine code needs no runtime."""
    return cast(F, numba.njit(function, error_model="numpy", _nrt=False, no_cpython_wrapper=True, **options))


def inline(function: F) -> F:
    """Like `jit`, but the function is copied into its caller, where its arguments may be constants."""
    return jit(function, forceinline=True)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _vector(manager.lookup(kind.dtype).get_value_type()))


FLOAT_VECTOR, WORD_VECTOR = _VectorType(types.float32), _VectorType(types.int32)


def _vector(element: Any, lanes: int = LANES) -> Any:
    return ir.VectorType(element, lanes)


def _operation(result: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a function that emits IR callable from Numba.

    `result` is a type, or a function of the first argument's type. By default it is that type.
    """

    def define(emit: Callable[..., Any]) -> Any:
        @wraps(emit)
        def declare(_: Any, *given: Any) -> Any:
            kind = result if isinstance(result, types.Type) else result(given[0]) if result else given[0]
            return kind(*given), lambda _, builder, __, values: emit(builder, *values)

        return intrinsic(declare)

    return define


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, _vector(_I32, len(lanes))(list(lanes)))


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def _lanes_at(builder: Any, pointer: Any, index: Any, element: Any) -> Any:
    first = builder.gep(builder.bitcast(pointer, element.as_pointer()), [index])
    return builder.bitcast(first, _vector(element).as_pointer())


@_operation()
def at(builder: Any, pointer: Any, index: Any) -> Any:
    """A pointer to `pointer[index]`."""
    return builder.gep(pointer, [index])


@_operation(lambda pointer: _VectorType(pointer.dtype))
def load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_lanes_at(builder, pointer, index, pointer.type.pointee), align=4)


@_operation(FLOAT_VECTOR)
def load_halves(builder: Any, pointer: Any, index: Any) -> Any:
    """Loads from memory that holds fp16. `index` counts in fp16 too."""
    halves = builder.load(_lanes_at(builder, pointer, index, ir.HalfType()), align=2)
    return builder.fpext(halves, _vector(_F32))


@_operation(types.void)
def store(builder: Any, pointer: Any, index: Any, value: Any) -> Any:
    builder.store(value, _lanes_at(builder, pointer, index, pointer.type.pointee), align=4)


@_operation(types.void)
def prefetch(builder: Any, pointer: Any, index: Any) -> Any:
    """Starts to read a line of memory into the second-level cache. Any address is safe."""
    line = builder.bitcast(builder.gep(pointer, [index]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))


@_operation(lambda example: types.CPointer(example))
def registers(builder: Any, example: Any) -> Any:
    """Room for 32 vectors like `example`. They stay in registers if every index is a constant."""
    return cgutils.alloca_once(builder, example.type, 32)


@_operation(lambda number: FLOAT_VECTOR if isinstance(number, types.Float) else WORD_VECTOR)
def splat(builder: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""
    is_integer = isinstance(number.type, ir.IntType)
    narrow = builder.trunc(number, _I32) if is_integer else builder.fptrunc(number, _F32)
    first = builder.insert_element(_vector(narrow.type)(ir.Undefined), narrow, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


@_operation(WORD_VECTOR)
def bits(builder: Any, floats: Any) -> Any:
    return builder.bitcast(floats, _vector(_I32))


@_operation(FLOAT_VECTOR)
def from_bits(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, _vector(_F32))


@_operation(FLOAT_VECTOR)
def to_floats(builder: Any, words: Any) -> Any:
    return builder.sitofp(words, _vector(_F32))


@_operation()
def larger(builder: Any, a: Any, b: Any) -> Any:
    """The larger of each pair of lanes. A NaN in `a` stays."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


@_operation()
def zero_where_less(builder: Any, values: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), values.type(None), values)


@_operation(types.float32)
def total(builder: Any, floats: Any) -> Any:
    return _call(builder, "llvm.vector.reduce.fadd.v16f32", _F32, _F32(-0.0), floats, fastmath=("reassoc",))


@_operation(types.float32)
def peak(builder: Any, floats: Any) -> Any:
    return _call(builder, "llvm.vector.reduce.fmax.v16f32", _F32, floats)


@_operation()
def look_up(builder: Any, table: Any, codes: Any) -> Any:
    """`table[code % 16]` for each lane's code."""

    def among(entries: Any, places: Any) -> Any:
        picked = entries.type(ir.Undefined)
        places = builder.and_(places, places.type([entries.type.count - 1] * entries.type.count))
        for lane in map(_I32, range(entries.type.count)):
            entry = builder.extract_element(entries, builder.extract_element(places, lane))
            picked = builder.insert_element(picked, entry, lane)
        return picked

    def halves(vector: Any) -> list[Any]:
        return [_shuffle(builder, vector, vector, range(first, first + 8)) for first in (0, 8)]

    if HAS_AVX512:
        return among(table, codes)
    # AVX2 picks among only eight lanes.
    first, second = halves(codes)
    low, high = (
        _shuffle(builder, among(entries, first), among(entries, second), range(LANES))
        for entries in halves(table)
    )
    is_high = builder.icmp_signed("<", builder.shl(codes, codes.type([28] * LANES)), codes.type(None))
    return builder.select(is_high, high, low)


@_operation()
def add_pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Each lane of `a` and `b` holds two int16. Adds their dot product to `sums`: x86's `vpdpwssd`."""
    a, b = (builder.sext(builder.bitcast(one, _vector(_I16, 32)), _vector(_I32, 32)) for one in (a, b))
    products = builder.mul(a, b)
    even, odd = (_shuffle(builder, products, products, range(first, 32, 2)) for first in (0, 1))
    return builder.add(sums, builder.add(even, odd))


@_operation()
def _zip_low(builder: Any, a: Any, b: Any) -> Any:
    return _shuffle(builder, a, b, [lane // 2 + lane % 2 * LANES for lane in range(LANES)])


@_operation()
def _zip_high(builder: Any, a: Any, b: Any) -> Any:
    return _shuffle(builder, a, b, [8 + lane // 2 + lane % 2 * LANES for lane in range(LANES)])


def _overload_operator(operation: Callable[..., Any], instruction: str, **options: Any) -> None:
    apply = _operation()(lambda builder, a, b: getattr(builder, instruction)(a, b, **options))

    def for_vectors(a: Any, b: Any) -> Any:
        if isinstance(a, _VectorType):
            return (lambda a, b: apply(a, b)) if a == b else (lambda a, b: apply(a, splat(b)))
        return (lambda a, b: apply(splat(a), b)) if isinstance(b, _VectorType) else None

    overload(operation, strict=False, jit_options={"forceinline": True, "_nrt": False})(for_vectors)


# Arithmetic is for vectors of floats, and the operations on bits for vectors of words.
for _names, _instruction in {"add iadd": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _name in _names.split():
        _overload_operator(getattr(operator, _name), _instruction, flags=_FAST)
for _name, _instruction in {"and_": "and_", "or_": "or_", "lshift": "shl", "rshift": "lshr"}.items():
    _overload_operator(getattr(operator, _name), _instruction)

ROUNDER = 1.5 * 2**23  # adding this to a float leaves the nearest integer in its low bits


@inline
def exp(x: Vector) -> Vector:
    """For x below 88: a power of two, times Taylor's series for the rest. Below -50 it is 0."""
    shifted = x * 1.44269504 + (ROUNDER + 127)
    power = shifted - (ROUNDER + 127)
    r = x - power * 0.693359375 + power * 2.12194440e-4
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return zero_where_less(series * from_bits(bits(shifted) << 23), x, splat(-50.0))


@inline
def transpose(rows: Any) -> None:
    """Transposes the 16 vectors that `rows` points to, in place."""
    mixed = registers(rows[0])
    for _ in range(4):
        for row in range(8):
            mixed[2 * row] = _zip_low(rows[row], rows[row + 8])
            mixed[2 * row + 1] = _zip_high(rows[row], rows[row + 8])
        for row in range(LANES):
            rows[row] = mixed[row]


@inline
def share(jobs: int, thread: int, threads: int) -> range:
    """This thread's run of the jobs."""
    return range(jobs * thread // threads, jobs * (thread + 1) // threads)
