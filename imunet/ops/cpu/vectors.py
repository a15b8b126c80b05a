"""Explicit SIMD vectors in LLVM, on which the HMM, Kalman and RBF kernels are all built.

LLVM's vectoriser does little for a recursion over a handful of states, and finds no tiling for a product. So a Python
function runs once, at compile time and within `emitting`, and what it does with `Value`s becomes the body of a numba
intrinsic. Python's own `if` and `for` pick and unroll code; `when` and `loop` run in the kernel.
"""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, partialmethod, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

F32, F64 = ir.FloatType(), ir.DoubleType()
I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))
_FLUSH_TO_ZERO = 0x8000  # in x86's MXCSR


class _Target(NamedTuple):
    builder: ir.IRBuilder
    flags: tuple[str, ...]
    part_lanes: int


_target: ContextVar[_Target] = ContextVar("target")


@contextmanager
def emitting(builder: ir.IRBuilder, flags: tuple[str, ...] = (), part_lanes: int = 8) -> Iterator[None]:
    """Write code with `builder`, giving float arithmetic these fast-math `flags`.

    numba puts its kernel's own flags on any operation that has none, which lets LLVM reorder it.
    """
    token = _target.set(_Target(builder, flags, part_lanes))
    try:
        yield
    finally:
        _target.reset(token)


def _builder() -> ir.IRBuilder:
    return _target.get().builder


def _part_lanes() -> int:
    return _target.get().part_lanes


class Value:
    """A scalar or vector in the kernel. In arithmetic, a number or a shorter vector repeats to fit the longer.

    A vector is held in parts of `part_lanes`, since LLVM takes one of, say, 24 lanes apart at every branch.
    """

    def __init__(self, *parts: ir.Value) -> None:
        self.parts, kind = parts, parts[0].type
        self.is_vector = isinstance(kind, ir.VectorType)
        self.width: int = sum(part.type.count for part in parts) if self.is_vector else 1
        self.element = kind.element if self.is_vector else kind
        self.is_float = self.element in (F32, F64)

    @property
    def code(self) -> ir.Value:
        (only,) = self.parts
        return only

    def _binary(self, on_floats: str, on_integers: str, other: "Operand") -> "Value":
        if self.is_float:
            return _apply(partial(getattr(_builder(), on_floats), flags=_target.get().flags), self, other)
        return _apply(getattr(_builder(), on_integers), self, other)

    def _compare(self, operator: str, other: "Operand") -> "Value":
        compare = _builder().fcmp_ordered if self.is_float else _builder().icmp_signed
        return _apply(partial(compare, operator), self, other)

    __add__: Any = partialmethod(_binary, "fadd", "add")
    __sub__: Any = partialmethod(_binary, "fsub", "sub")
    __mul__: Any = partialmethod(_binary, "fmul", "mul")
    __truediv__: Any = partialmethod(_binary, "fdiv", "sdiv")
    __mod__: Any = partialmethod(_binary, "", "urem")
    __and__: Any = partialmethod(_binary, "", "and_")
    __lshift__: Any = partialmethod(_binary, "", "shl")
    __rshift__: Any = partialmethod(_binary, "", "lshr")
    __lt__: Any = partialmethod(_compare, "<")
    __gt__: Any = partialmethod(_compare, ">")
    equals: Any = partialmethod(_compare, "==")

    def __invert__(self) -> "Value":
        return self.equals(0)

    def _cast(self, instruction: Callable[..., ir.Value], element: ir.Type) -> "Value":
        kinds = [ir.VectorType(element, part.type.count) if self.is_vector else element for part in self.parts]
        return Value(*map(instruction, self.parts, kinds))

    def to(self, element: ir.Type) -> "Value":
        """Convert by value. Integers widen as unsigned."""
        builder = _builder()
        if self.is_float:
            return self._cast({F32: builder.fptrunc, F64: builder.fpext}.get(element, builder.fptosi), element)
        if element in (F32, F64):
            return self._cast(builder.sitofp, element)
        return self._cast(builder.zext if element.width > self.element.width else builder.trunc, element)

    def bits_as(self, element: ir.Type) -> "Value":
        return self._cast(_builder().bitcast, element)

    def first(self) -> "Value":
        return Value(_builder().extract_element(self.parts[0], I32(0)))

    def pick(self, lanes: Sequence[int], fill: float = 0) -> "Value":
        """The given lanes, of which each part's worth must come from one part. An index past the end gives `fill`."""

        def shuffle(wanted: Sequence[int]) -> ir.Value:
            number = wanted[0] // _part_lanes()
            source = Value(self.parts[number])
            mask = constant(I32, [min(lane - number * _part_lanes(), source.width) for lane in wanted])
            filler = constant(self.element, [fill] * source.width)
            return _builder().shuffle_vector(source.code, filler.code, mask.code)

        return Value(*map(shuffle, _in_parts(lanes)))

    def repeated(self, width: int) -> "Value":
        if not self.is_vector:
            return joined([self]).repeated(width)
        return self if width == self.width else self.pick([lane % self.width for lane in range(width)])

    def packed(self) -> "Value":
        """A vector of booleans as the bits of one integer, lane 0 lowest."""
        builder, whole = _builder(), ir.IntType(self.width)
        bits = [Value(builder.bitcast(part, ir.IntType(part.type.count))).to(whole) for part in self.parts]
        return reduce(Value.__add__, [piece << (_part_lanes() * number) for number, piece in enumerate(bits)])


Operand = Value | float
Index = Value | int


def _in_parts(lanes: Sequence[Any]) -> list[Sequence[Any]]:
    return [lanes[first : first + _part_lanes()] for first in range(0, len(lanes), _part_lanes())]


def constant(element: ir.Type, numbers: float | Sequence[float]) -> Value:
    if not isinstance(numbers, Sequence):
        return Value(element(numbers))
    return Value(*(ir.VectorType(element, len(part))(list(map(element, part))) for part in _in_parts(numbers)))


def joined(scalars: Sequence[Value]) -> Value:
    """One vector of these numbers, which must fit in a part."""
    vector = ir.VectorType(scalars[0].element, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = _builder().insert_element(vector, scalar.code, I32(lane))
    return Value(vector)


def _apply(instruction: Callable[..., ir.Value], *operands: Operand) -> Value:
    """Part by part. A plain number takes the type of the last `Value`."""
    given = [x for x in operands if isinstance(x, Value)]
    values = [x if isinstance(x, Value) else constant(given[-1].element, x) for x in operands]
    if any(x.is_vector for x in given):
        values = [x.repeated(max(y.width for y in given)) for x in values]
    return Value(*map(instruction, *(x.parts for x in values)))


def call(name: str, *operands: Operand) -> Value:
    """LLVM's floating-point intrinsic `name`, such as fmuladd, rint or log."""

    def instruction(*codes: ir.Value) -> ir.Value:
        builder, first = _builder(), Value(codes[0])
        suffix = (f"v{first.width}" if first.is_vector else "") + first.element.intrinsic_name
        signature = ir.FunctionType(codes[0].type, [code.type for code in codes])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), codes)

    return _apply(instruction, *operands)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    return call("fmuladd", a, b, c)


def lowest_set_bit(integer: Value) -> Value:
    return Value(_builder().cttz(integer.code, cgutils.false_bit)).to(I64)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return _apply(_builder().select, condition, if_true, if_false)


def maximum(value: Value, floor: Operand) -> Value:
    """NaN where `value` is."""
    return where(value < floor, floor, value)


def minimum(value: Value, ceiling: Operand) -> Value:
    return where(value > ceiling, ceiling, value)


def _index(number: Index) -> Value:
    return number.to(I64) if isinstance(number, Value) else constant(I64, number)


def _times(a: Index, b: Index) -> Index:
    """Known numbers multiply at compile time, which leaves LLVM less to read."""
    return a * b if isinstance(a, int) and isinstance(b, int) else _index(a) * _index(b)


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, start: Value) -> None:
        self._slots = [cgutils.alloca_once(_builder(), part.type) for part in start.parts]
        self.set(start)

    def get(self) -> Value:
        return Value(*map(_builder().load, self._slots))

    def set(self, value: Value) -> None:
        for part, slot in zip(value.parts, self._slots, strict=True):
            _builder().store(part, slot)


class Array:
    """A view of memory, C-contiguous unless it has `strides`, in elements. An index drops the first axis.

    Nothing is bounds-checked.
    """

    def __init__(
        self, pointer: ir.Value, element: ir.Type, shape: Sequence[Index], strides: Sequence[Index] | None = None
    ) -> None:
        self.pointer, self.element, self._strides = pointer, element, strides
        self.shape = [_index(size) for size in shape]

    @classmethod
    def on_stack(cls, element: ir.Type, size: int) -> "Array":
        builder = _builder()
        with builder.goto_entry_block():
            slot = builder.alloca(ir.ArrayType(element, size))
            slot.align = 64
            return cls(builder.bitcast(slot, element.as_pointer()), element, [size])

    @classmethod
    def from_numba(cls, context: Any, kind: types.Array, code: ir.Value) -> "Array":
        array, element = context.make_array(kind)(context, _builder(), code), context.get_data_type(kind.dtype)
        shape, byte_strides = (
            [Value(size) for size in cgutils.unpack_tuple(_builder(), sizes)] for sizes in (array.shape, array.strides)
        )
        if kind.layout == "C":
            return cls(array.data, element, shape)
        return cls(array.data, element, shape, [stride / context.get_abi_sizeof(element) for stride in byte_strides])

    def _moved(self, offset: Index) -> ir.Value:
        if offset == 0:
            return self.pointer
        return _builder().gep(self.pointer, [_index(offset).code], inbounds=self._strides is not None)

    def __getitem__(self, index: Index) -> "Array":
        if self._strides is None:
            return Array(self._moved(reduce(_times, self.shape[1:], index)), self.element, self.shape[1:])
        return Array(self._moved(_times(index, self._strides[0])), self.element, self.shape[1:], self._strides[1:])

    def with_width(self, width: int) -> "Array":
        """The same contiguous array, with its last axis known at compile time."""
        return Array(self.pointer, self.element, [*self.shape[:-1], width])

    def _address(self, part: int, kind: ir.Type) -> ir.Value:
        return _builder().bitcast(self._moved(part * _part_lanes()), kind.as_pointer())

    def load(self, width: int | None = None) -> Value:
        """The first number, or a vector of the first `width`."""
        kinds = [ir.VectorType(self.element, len(part)) for part in _in_parts(range(width or 0))] or [self.element]
        return Value(*(_builder().load(self._address(part, kind), align=1) for part, kind in enumerate(kinds)))

    def store(self, value: Value) -> None:
        for part, code in enumerate(value.parts):
            _builder().store(code, self._address(part, code.type), align=1)


def when(condition: Value) -> AbstractContextManager[Any]:
    return _builder().if_then(condition.code)


def _forbid_unrolling(branch_back: ir.Instruction) -> None:
    module = _builder().module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    marker = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    marker.operands = (marker, hint)  # LLVM knows a loop's hints by this self-reference
    branch_back.set_metadata("llvm.loop", marker)


def loop(
    start: Index, stop: Index, step: int = 1, unless: Variable | None = None, rolled: bool = False
) -> Iterator[Value]:
    """`range` in the kernel. It also ends once the boolean `unless` is set. LLVM may unroll it, unless `rolled`."""
    builder, counter, end = _builder(), Variable(_index(start)), _index(stop)
    test, body, after = (builder.append_basic_block(name) for name in ("test", "body", "after"))
    builder.branch(test)
    builder.position_at_end(test)
    index = counter.get()
    going = index < end if step > 0 else index > end
    builder.cbranch((going if unless is None else going & ~unless.get()).code, body, after)
    builder.position_at_end(body)
    yield index
    counter.set(index + step)
    branch_back = builder.branch(test)
    if rolled:
        _forbid_unrolling(branch_back)
    builder.position_at_end(after)


@contextmanager
def without_subnormals() -> Iterator[None]:
    """x86 takes up to 150 cycles over each subnormal number, and unlikely states make many."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        yield
        return
    builder, register = _builder(), Array.on_stack(I32, 1)
    signature = ir.FunctionType(ir.VoidType(), [register.pointer.type])
    read, write = (
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{name}mxcsr") for name in ("st", "ld")
    )
    builder.call(read, [register.pointer])
    saved = register.load()
    register.store((saved & ~_FLUSH_TO_ZERO) + _FLUSH_TO_ZERO)
    builder.call(write, [register.pointer])
    yield
    register.store(saved)
    builder.call(write, [register.pointer])
