"""numba kernels on explicit SIMD vectors.

LLVM's vectoriser does little for a recursion over a handful of states. So these kernels are staged: a Python function
runs once, at compile time, and what it does with `Value`s becomes the body of a numba intrinsic. Python's own `if`
and `for` pick and unroll code; `when` and `loop` run in the kernel. This also compiles several times faster than the
same code through numba's type inference.
"""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial, partialmethod, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from imunet.ops.cpu.runtime import kernel

F32, F64 = ir.FloatType(), ir.DoubleType()
I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))
PART = 8
_FLUSH_TO_ZERO = 0x8000  # in x86's MXCSR

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")


class Value:
    """A scalar or vector in the kernel. In arithmetic, a number or a shorter vector repeats to fit the longer.

    A vector is held in parts of `PART` lanes, since LLVM takes one of, say, 24 lanes apart at every branch.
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
        return _apply(getattr(_builder.get(), on_floats if self.is_float else on_integers), self, other)

    def _compare(self, operator: str, other: "Operand") -> "Value":
        compare = _builder.get().fcmp_ordered if self.is_float else _builder.get().icmp_signed
        return _apply(partial(compare, operator), self, other)

    __add__: Any = partialmethod(_binary, "fadd", "add")
    __sub__: Any = partialmethod(_binary, "fsub", "sub")
    __mul__: Any = partialmethod(_binary, "fmul", "mul")
    __truediv__: Any = partialmethod(_binary, "fdiv", "sdiv")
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
        builder = _builder.get()
        if self.is_float:
            return self._cast({F32: builder.fptrunc, F64: builder.fpext}.get(element, builder.fptosi), element)
        if element in (F32, F64):
            return self._cast(builder.sitofp, element)
        return self._cast(builder.zext if element.width > self.element.width else builder.trunc, element)

    def bits_as(self, element: ir.Type) -> "Value":
        return self._cast(_builder.get().bitcast, element)

    def first(self) -> "Value":
        return Value(_builder.get().extract_element(self.parts[0], I32(0)))

    def pick(self, lanes: Sequence[int], fill: float = 0) -> "Value":
        """The given lanes, of which each `PART` must come from one part. An index past the end gives `fill`."""

        def shuffle(wanted: Sequence[int]) -> ir.Value:
            number = wanted[0] // PART
            source = Value(self.parts[number])
            mask = constant(I32, [min(lane - number * PART, source.width) for lane in wanted])
            filler = constant(self.element, [fill] * source.width)
            return _builder.get().shuffle_vector(source.code, filler.code, mask.code)

        return Value(*map(shuffle, _in_parts(lanes)))

    def repeated(self, width: int) -> "Value":
        if not self.is_vector:
            single = constant(self.element, [0]).code
            return Value(_builder.get().insert_element(single, self.code, I32(0))).repeated(width)
        return self if width == self.width else self.pick([lane % self.width for lane in range(width)])

    def packed(self) -> "Value":
        """A vector of booleans as the bits of one integer, lane 0 lowest."""
        builder, whole = _builder.get(), ir.IntType(self.width)
        bits = [Value(builder.bitcast(part, ir.IntType(part.type.count))).to(whole) for part in self.parts]
        return reduce(Value.__add__, [piece << (PART * number) for number, piece in enumerate(bits)])


Operand = Value | float


def _in_parts(lanes: Sequence[Any]) -> list[Sequence[Any]]:
    return [lanes[first : first + PART] for first in range(0, len(lanes), PART)]


def constant(element: ir.Type, numbers: float | Sequence[float]) -> Value:
    if not isinstance(numbers, Sequence):
        return Value(element(numbers))
    return Value(*(ir.VectorType(element, len(part))(list(map(element, part))) for part in _in_parts(numbers)))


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
        builder, first = _builder.get(), Value(codes[0])
        suffix = (f"v{first.width}" if first.is_vector else "") + first.element.intrinsic_name
        signature = ir.FunctionType(codes[0].type, [code.type for code in codes])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), codes)

    return _apply(instruction, *operands)


def lowest_set_bit(integer: Value) -> Value:
    return Value(_builder.get().cttz(integer.code, cgutils.false_bit)).to(I64)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return _apply(_builder.get().select, condition, if_true, if_false)


def maximum(value: Value, floor: Operand) -> Value:
    """NaN where `value` is."""
    return where(value < floor, floor, value)


def minimum(value: Value, ceiling: Operand) -> Value:
    return where(value > ceiling, ceiling, value)


def _index(number: Value | int) -> Value:
    return number.to(I64) if isinstance(number, Value) else constant(I64, number)


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, start: Value) -> None:
        self._slots = [cgutils.alloca_once(_builder.get(), part.type) for part in start.parts]
        self.set(start)

    def get(self) -> Value:
        return Value(*map(_builder.get().load, self._slots))

    def set(self, value: Value) -> None:
        for part, slot in zip(value.parts, self._slots, strict=True):
            _builder.get().store(part, slot)


class Array:
    """A view of C-contiguous memory. An index drops the first axis. Nothing is bounds-checked."""

    def __init__(self, pointer: ir.Value, element: ir.Type, shape: Sequence[Value | int]) -> None:
        self._pointer, self.element, self.shape = pointer, element, [_index(size) for size in shape]

    @classmethod
    def on_stack(cls, element: ir.Type, size: int) -> "Array":
        slot = cgutils.alloca_once(_builder.get(), element, size)
        slot.align = 64
        return cls(slot, element, [size])

    def __getitem__(self, index: Value | int) -> "Array":
        offset = _index(index)
        for size in self.shape[1:]:
            offset = offset * size
        return Array(_builder.get().gep(self._pointer, [offset.code]), self.element, self.shape[1:])

    def with_width(self, width: int) -> "Array":
        """The same array, with its last axis known at compile time."""
        return Array(self._pointer, self.element, [*self.shape[:-1], width])

    def _address(self, part: int, kind: ir.Type) -> ir.Value:
        return _builder.get().bitcast(_builder.get().gep(self._pointer, [I64(part * PART)]), kind.as_pointer())

    def load(self, width: int | None = None) -> Value:
        """The first number, or a vector of the first `width`."""
        kinds = [ir.VectorType(self.element, len(part)) for part in _in_parts(range(width or 0))] or [self.element]
        return Value(*(_builder.get().load(self._address(part, kind), align=1) for part, kind in enumerate(kinds)))

    def store(self, value: Value) -> None:
        for part, code in enumerate(value.parts):
            _builder.get().store(code, self._address(part, code.type), align=1)


def when(condition: Value) -> AbstractContextManager[Any]:
    return _builder.get().if_then(condition.code)


def loop(start: Value | int, stop: Value | int, step: int = 1, unless: Variable | None = None) -> Iterator[Value]:
    """`range` in the kernel. It also ends once the boolean `unless` is set."""
    builder, counter, end = _builder.get(), Variable(_index(start)), _index(stop)
    test, body, after = (builder.append_basic_block(name) for name in ("test", "body", "after"))
    builder.branch(test)
    builder.position_at_end(test)
    index = counter.get()
    going = index < end if step > 0 else index > end
    builder.cbranch((going if unless is None else going & ~unless.get()).code, body, after)
    builder.position_at_end(body)
    yield index
    counter.set(index + step)
    builder.branch(test)
    builder.position_at_end(after)


@contextmanager
def _without_subnormals() -> Iterator[None]:
    """x86 takes up to 150 cycles over each subnormal number, and unlikely states make many."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        yield
        return
    builder, register = _builder.get(), Array.on_stack(I32, 1)
    signature = ir.FunctionType(ir.VoidType(), [register._pointer.type])
    read, write = (
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{name}mxcsr") for name in ("st", "ld")
    )
    builder.call(read, [register._pointer])
    saved = register.load()
    register.store((saved & ~_FLUSH_TO_ZERO) + _FLUSH_TO_ZERO)
    builder.call(write, [register._pointer])
    yield
    register.store(saved)
    builder.call(write, [register._pointer])


def _argument(context: Any, kind: types.Type, code: ir.Value) -> Array | Value | None:
    if isinstance(kind, types.NoneType):
        return None
    if not isinstance(kind, types.Array):
        return Value(code)
    if kind.layout != "C":
        raise TypeError("a staged kernel takes C-contiguous arrays")
    array = context.make_array(kind)(context, _builder.get(), code)
    shape = [Value(size) for size in cgutils.unpack_tuple(_builder.get(), array.shape)]
    return Array(array.data, context.get_data_type(kind.dtype), shape)


@intrinsic(prefer_literal=True)
def _emit(typing_context: Any, variant: types.StringLiteral, arguments: Any) -> Any:
    module, name, _, *constants = variant.literal_value.split()

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, codes: Sequence[ir.Value]) -> Any:
        _builder.set(builder)
        pairs = zip(arguments.types, cgutils.unpack_tuple(builder, codes[1]), strict=True)
        with _without_subnormals():
            getattr(import_module(module), name)(*map(int, constants), *(_argument(context, *pair) for pair in pairs))
        return context.get_dummy_value()

    return types.none(variant, arguments), generate


@cache
def staged(function: Callable[..., None], *constants: int, label: str) -> Callable[..., None]:
    """The kernel `function(*constants, *arguments)`, called with the arguments: arrays, numbers or None.

    `label` must differ between argument types. Each variant then has a cache index of its own, which matters because
    two processes that add to one numba index at once can swap its entries.
    """
    # numba's cache watches only this file and what the kernel closes over, so that includes its family's last edit.
    family = function.__module__.rpartition(".")[2].partition("_")[0]
    edited = max(source.stat().st_mtime_ns for source in Path(__file__).parent.glob(f"{family}_*.py"))
    variant = " ".join(map(str, (function.__module__, function.__name__, edited, *constants)))

    def run(*arguments: Any) -> None:
        _emit(variant, arguments)  # type: ignore[call-arg]  # numba supplies the first argument

    run.__qualname__ = "_".join(map(str, (function.__name__, label, *constants)))
    return kernel(run, fastmath=False, no_cfunc_wrapper=True)
