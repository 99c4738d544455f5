"""PyTensor's scalar Ops on vectors. Exponentials and logarithms are written out in vector instructions."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pymc_razor.compiler.native.assembler import LANES, MASK, VECTOR, WORDS, Assembler, number

ZERO, ONE, INF = number(0), number(1), number(np.inf)
# Their sum is ln 2, and the first times any exponent is exact.
LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this leaves a small whole number in the last bits.
SHIFTER = 1.5 * 2.0**52


def _polynomial(a: Assembler, x: str, coefficients: Sequence[float]) -> str:
    """The even and the odd terms are summed apart, which halves the chain of dependent steps."""
    square = a.arithmetic("mul", x, x)
    even, odd = (
        functools.reduce(lambda total, c: a.intrinsic("fmuladd", total, square, c), map(number, some[::-1]))
        for some in (coefficients[::2], coefficients[1::2])
    )
    return a.intrinsic("fmuladd", odd, x, even)


def _bits(a: Assembler, x: str, *steps: tuple[str, int]) -> str:
    """The double whose bits are those of `x` after some integer operations."""
    words = a.value(f"bitcast {VECTOR} {x} to {WORDS}")
    for op, operand in steps:
        words = a.value(f"{op} {WORDS} {words}, splat (i64 {operand})")
    return a.value(f"bitcast {WORDS} {words} to {VECTOR}")


def _exp(a: Assembler, x: str) -> str:
    x = a.choose(a.compare("olt", x, number(-746)), number(-746), x)
    x = a.choose(a.compare("ogt", x, number(710)), number(710), x)
    n = a.arithmetic("sub", a.intrinsic("fmuladd", x, number(1 / math.log(2)), number(SHIFTER)), number(SHIFTER))
    r = a.intrinsic("fmuladd", n, number(-LN2_LOW), a.intrinsic("fmuladd", n, number(-LN2_HIGH), x))
    result = a.intrinsic("fmuladd", r, _polynomial(a, r, [1 / math.factorial(k) for k in range(1, 14)]), ONE)
    # 2^n comes in two factors, so that neither leaves the range before the result does.
    half = a.intrinsic("fmuladd", n, number(0.5), number(SHIFTER))
    rest = a.arithmetic("add", a.arithmetic("sub", n, a.arithmetic("sub", half, number(SHIFTER))), number(SHIFTER))
    for part in (half, rest):
        result = a.arithmetic("mul", result, _bits(a, part, ("add", 1023), ("shl", 52)))
    return result


def _log(a: Assembler, x: str) -> str:
    """With x = 2^n m and m near 1, ln m is the series of 2 artanh s in s = (m - 1) / (m + 1)."""
    is_tiny, root = a.compare("olt", x, number(2.0**-1000)), int(np.float64(0.5**0.5).view(np.int64))
    scaled = a.choose(is_tiny, a.arithmetic("mul", x, number(2.0**100)), x)
    f = a.arithmetic("sub", _bits(a, scaled, ("sub", root), ("and", 2**52 - 1), ("add", root)), ONE)
    n = _bits(a, scaled, ("sub", root), ("ashr", 52), ("add", int(np.float64(SHIFTER).view(np.int64))))
    n = a.arithmetic("sub", n, a.choose(is_tiny, number(SHIFTER + 100), number(SHIFTER)))
    s = a.arithmetic("div", f, a.arithmetic("add", f, number(2)))
    square = a.arithmetic("mul", s, s)
    tail = a.intrinsic("fmuladd", square, _polynomial(a, square, [-2 / k for k in range(3, 23, 2)]), f)
    small = a.arithmetic("sub", f, a.intrinsic("fmuladd", s, tail, a.arithmetic("mul", n, number(-LN2_LOW))))
    result = a.choose(a.compare("ult", x, INF), a.intrinsic("fmuladd", n, number(LN2_HIGH), small), x)
    return a.choose(
        a.compare("ogt", x, ZERO), result, a.choose(a.compare("oeq", x, ZERO), number(-np.inf), number(np.nan))
    )


def _shared(name: str, write: Callable[..., str]) -> Callable[..., str]:
    """A function that is written once and called, which keeps the code short and so quick to compile."""

    def call(a: Assembler, *vectors: str) -> str:
        a.define(f"{name}.lanes", len(vectors), write)
        return a.call(f"{name}.lanes", *vectors)

    return call


exp, log = _shared("exp", _exp), _shared("log", _log)


def _log1p(a: Assembler, x: str) -> str:
    """The second term puts back what rounding took from 1 + x."""
    u = a.arithmetic("add", x, ONE)
    lost = a.arithmetic("div", a.arithmetic("sub", x, a.arithmetic("sub", u, ONE)), u)
    return a.arithmetic("add", _log(a, u), a.choose(a.compare("ord", lost, lost), lost, ZERO))


log1p = _shared("log1p", _log1p)


def _from_c(name: str) -> Callable[..., str]:
    """A function of the C library, called for one lane after another."""

    def write(a: Assembler, *vectors: str) -> str:
        def lane(i: str, result: str) -> str:
            scalars = ", ".join("double " + a.value(f"extractelement {VECTOR} {v}, i64 {i}") for v in vectors)
            return a.value(
                f"insertelement {VECTOR} {result}, double {a.value(f'call double @{name}({scalars})')}, i64 {i}"
            )

        a.declarations.add(f"declare double @{name}({', '.join(['double'] * len(vectors))})")
        return a.loop(LANES, lane, ZERO)

    return _shared(name, write)


C_NAMES = {name: name.lower() for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Erf", "Erfc", "Expm1", "Pow")}
C_NAMES |= {f"Arc{name}": f"a{name.lower()}" for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Tan2")}
C_NAMES |= {"GammaLn": "lgamma"}


def is_true(a: Assembler, x: str) -> str:
    return a.compare("une", x, ZERO)


def _negative(a: Assembler, x: str) -> str:
    return a.value(f"fneg {VECTOR} {x}")


def _fold(combine: Callable[[Assembler, str, str], str]) -> Callable[..., str]:
    return lambda a, *vectors: functools.reduce(functools.partial(combine, a), vectors)


def _arithmetic(op: str) -> Callable[..., str]:
    return _fold(lambda a, x, y: a.arithmetic(op, x, y))


def _test(test: str) -> Callable[..., str]:
    return lambda a, x, y: a.choose(a.compare(test, x, y), ONE, ZERO)


def _logic(op: str) -> Callable[..., str]:
    return _fold(lambda a, x, y: a.choose(a.value(f"{op} {MASK} {is_true(a, x)}, {is_true(a, y)}"), ONE, ZERO))


def _extreme(test: str) -> Callable[..., str]:
    return _fold(lambda a, x, y: a.choose(a.compare("uno", x, x), x, a.choose(a.compare(test, x, y), x, y)))


def _softplus(a: Assembler, x: str) -> str:
    rest = log1p(a, exp(a, _negative(a, a.intrinsic("fabs", x))))
    return a.arithmetic("add", a.choose(a.compare("olt", x, ZERO), ZERO, x), rest)


def _log1mexp(a: Assembler, x: str) -> str:
    near = log(a, _negative(a, FUNCTIONS["Expm1"](a, x)))
    return a.choose(a.compare("olt", x, number(-math.log(2))), log1p(a, _negative(a, exp(a, x))), near)


def _product_or_zero(a: Assembler, x: str, y: str) -> str:
    return a.choose(a.value(f"and {MASK} {is_true(a, x)}, {is_true(a, y)}"), a.arithmetic("mul", x, y), ZERO)


def _power(a: Assembler, x: str, y: str) -> str:
    if y in (ONE, number(2), number(3), number(4)):
        return FUNCTIONS["Mul"](a, *[x] * next(k for k in range(5) if y == number(k)))
    if y in (number(-1), number(-2), number(-0.5)):
        return a.arithmetic("div", ONE, _power(a, x, next(number(k) for k in (1, 2, 0.5) if y == number(-k))))
    return a.intrinsic("sqrt", x) if y == number(0.5) else _from_c("pow")(a, x, y)


WHOLE: dict[str, Callable[..., str]] = {
    "Add": _arithmetic("add"),
    "Sub": _arithmetic("sub"),
    "Mul": _arithmetic("mul"),
    "Neg": _negative,
    "Sqr": lambda a, x: a.arithmetic("mul", x, x),
    "Abs": lambda a, x: a.intrinsic("fabs", x),
    "Maximum": _extreme("ogt"),
    "Minimum": _extreme("olt"),
    "Clip": lambda a, x, low, high: a.choose(
        a.compare("olt", x, low), low, a.choose(a.compare("ogt", x, high), high, x)
    ),
}
"""These also give 64-bit integers, which a double holds exactly up to 2^53."""
COPIES: dict[str, Callable[..., str]] = {
    "Switch": lambda a, test, x, y: a.choose(is_true(a, test), x, y),
    "Second": lambda a, _, x: x,
    "Identity": lambda a, x: x,
    "Cast": lambda a, x: x,
}
"""These give any dtype that holds the values of their inputs."""
LOGIC: dict[str, Callable[..., str]] = {
    **{name: _logic(name.lower()) for name in ("AND", "OR", "XOR")},
    "Mul": _logic("and"),
    "Invert": lambda a, x: a.arithmetic("sub", ONE, x),
    **{name: _test("o" + name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ")},
    "NEQ": _test("une"),
    "IsNan": lambda a, x: _test("uno")(a, x, x),
    "IsInf": lambda a, x: _test("oeq")(a, a.intrinsic("fabs", x), INF),
}
"""These give booleans."""
FUNCTIONS: dict[str, Callable[..., str]] = {
    **WHOLE,
    **{name: _from_c(c_name) for name, c_name in C_NAMES.items()},
    "TrueDiv": _arithmetic("div"),
    "Reciprocal": lambda a, x: a.arithmetic("div", ONE, x),
    "Sqrt": lambda a, x: a.intrinsic("sqrt", x),
    "Sign": lambda a, x: a.choose(a.compare("one", x, ZERO), a.intrinsic("copysign", ONE, x), x),
    "Pow": _power,
    "Exp": exp,
    "Log": log,
    "Log1p": log1p,
    "Sigmoid": lambda a, x: a.arithmetic("div", ONE, a.arithmetic("add", ONE, exp(a, _negative(a, x)))),
    "Softplus": _softplus,
    "Log1mexp": _log1mexp,
    "MulOrZero": _product_or_zero,
}
"""These give floats."""
