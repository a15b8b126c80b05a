"""The exponential on vectors, and the moves on a float's exponent bits that it is made of."""

import math
from functools import cache, reduce
from typing import NamedTuple

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from imunet.ops.cpu.vectors import F32, F64, I32, I64, Value, call, constant, fma, maximum, where

LN2 = math.log(2)
_LN2_HEAD = 0.693145751953125  # few enough bits that a multiple of it is exact
_LN2_TAIL = 1.42860682030941723212e-6


class FloatFormat(NamedTuple):
    integer: ir.IntType  # of the same size
    fraction_bits: int
    bias: int
    degree: int  # of a polynomial that gives an exponential to the last bit or two

    @property
    def shift(self) -> float:
        """Adding this rounds to a whole number, and leaves it, biased as an exponent, in the lowest bits."""
        return 1.5 * 2.0**self.fraction_bits + self.bias


FORMATS = {F32: FloatFormat(I32, 23, 127, 5), F64: FloatFormat(I64, 52, 1023, 11)}


def binary_exponent(positive: Value, element: ir.Type = I32) -> Value:
    """floor(log2(positive)), as an integer."""
    integer, fraction_bits, bias, _ = FORMATS[positive.element]
    return (positive.bits_as(integer) >> fraction_bits).to(element) - bias


def inverse_scale(positive: Value) -> Value:
    """2 ** -binary_exponent(positive)."""
    integer, fraction_bits, bias, _ = FORMATS[positive.element]
    field = positive.bits_as(integer) & ((2 * bias + 1) << fraction_bits)
    return (constant(integer, (2 * bias) << fraction_bits) - field).bits_as(positive.element)


def _power_from(shifted: Value) -> Value:
    form = FORMATS[shifted.element]
    return (shifted.bits_as(form.integer) << form.fraction_bits).bits_as(shifted.element)


def power_of_two(whole: Value) -> Value:
    """0 where it underflows."""
    form = FORMATS[whole.element]
    return _power_from(maximum(whole, -form.bias) + form.shift)


@cache
def _coefficients(degree: int) -> list[float]:
    """Of exp(x) for |x| up to ln 2 / 2, lowest first. exp(0) is exactly 1, or a long sequence would add up a bias."""
    slope = Polynomial([1 / math.factorial(n + 1) for n in range(2 * degree)])  # (exp(x) - 1) / x
    economised = slope.convert(kind=Chebyshev, domain=[-LN2 / 2, LN2 / 2]).truncate(degree)
    return [1.0, *map(float, economised.convert(kind=Polynomial).coef)]


def _near_one(x: Value, unit: float) -> Value:
    """exp(unit × x), for a product up to ln 2 / 2 in size."""
    *lower, highest = (c * unit**n for n, c in enumerate(_coefficients(FORMATS[x.element].degree)))
    return reduce(lambda higher, c: fma(x, higher, c), reversed(lower), constant(x.element, highest))


def _exp_of_rest(x: Value, whole: Value) -> Value:
    """exp(x - whole × ln 2), for the nearest `whole`."""
    return _near_one(fma(whole, -_LN2_TAIL, fma(whole, -_LN2_HEAD, x)), 1.0)


def exp2(x: Value) -> Value:
    """2 ** x. It means nothing where that is not a normal number, and is NaN for NaN."""
    shift = FORMATS[x.element].shift
    shifted = x + shift
    return _near_one(x - (shifted - shift), LN2) * _power_from(shifted)


def exp(x: Value) -> Value:
    """For x up to 0. It is 0 where it underflows."""
    form = FORMATS[x.element]
    x = maximum(x, -form.bias * LN2)
    shifted = fma(x, 1 / LN2, form.shift)
    return _exp_of_rest(x, shifted - form.shift) * _power_from(shifted)


def split_exp(x: Value) -> tuple[Value, Value]:
    """exp(x) as a mantissa near 1 and a whole exponent, for any x."""
    whole = call("rint", x * (1 / LN2))
    no_fraction_left = call("fabs", whole) > 2.0 ** (FORMATS[x.element].fraction_bits - 1)
    return where(no_fraction_left, 1, _exp_of_rest(x, whole)), whole
