"""Writing a function in LLVM's text form, in which every number is a vector with a *lane* for each of several points.

Booleans and integers are held as doubles too. An *index* is a Python integer or the name of a 64-bit one.
"""

import struct
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pymc_razor.array_types import Array

LANES = 8
VECTOR, MASK, WORDS = f"<{LANES} x double>", f"<{LANES} x i1>", f"<{LANES} x i64>"
VECTOR_BYTES = 8 * LANES

Index: TypeAlias = int | str


def number(value: float) -> str:
    return f"splat (double 0x{struct.pack('>d', value).hex()})"


class Assembler:
    """The body of one function. A value that has been worked out before, and is still in scope, is used again."""

    def __init__(self) -> None:
        self.lines, self.declarations = ["start:"], set[str]()
        self.known: ChainMap[Any, Any] = ChainMap()
        self.arrays: list[Array] = []
        """Those whose addresses are in the code, so that they must live as long as it does."""
        self._label = "start"

    def fresh(self, text: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def value(self, text: str) -> str:
        if text not in self.known:
            self.known[text] = self.fresh(text)
        return self.known[text]

    def loop(self, count: Index, body: Callable[..., str | None], first: str | None = None) -> Any:
        """Call ``body(index)`` for indices below `count`, which is at least 1, or fold ``body(index, total)``."""
        if count == 1:
            return body(0, *filter(None, [first]))
        before, self._label = self._label, f"loop{len(self.lines)}"
        self.lines += [f"br label %{self._label}", f"{self._label}:"]
        head, at, self.known = self._label, len(self.lines), self.known.new_child()
        index, *total = [self.fresh("") for _ in range(1 + bool(first))]
        last, following = body(index, *total), self.fresh(f"add i64 {index}, 1")
        self.lines[at] += f"phi i64 [0, %{before}], [{following}, %{self._label}]"
        if first:
            self.lines[at + 1] += f"phi {VECTOR} [{first}, %{before}], [{last}, %{self._label}]"
        going, self.known = self.fresh(f"icmp slt i64 {following}, {count}"), self.known.parents
        self._label = f"after{head}"
        self.lines += [f"br i1 {going}, label %{head}, label %{self._label}", f"{self._label}:"]
        return last

    def loops(self, shape: Sequence[int], body: Callable[..., str | None], first: str | None = None) -> Any:
        """As `loop`, with a tuple of indices over a whole shape."""

        def inner(index: tuple[Index, ...], *total: str) -> Any:
            if len(index) == len(shape):
                return body(index, *total)
            return self.loop(shape[len(index)], lambda i, *so_far: inner((*index, i), *so_far), *total)

        return inner((), *filter(None, [first]))

    def flat(self, index: Sequence[Index], strides: Sequence[int], offset: int = 0) -> Index:
        """The sum of the indices times their strides."""
        pairs = list(zip(index, strides, strict=True))
        total: Index = offset + sum(i * stride for i, stride in pairs if isinstance(i, int))
        for i, stride in pairs:
            if isinstance(i, str) and stride:
                term = i if stride == 1 else self.value(f"mul i64 {i}, {stride}")
                total = self.value(f"add i64 {term}, {total}") if total else term
        return total

    def divmod(self, i: Index, length: int) -> tuple[Index, Index]:
        if isinstance(i, int):
            return divmod(i, length)
        return self.value(f"udiv i64 {i}, {length}"), self.value(f"urem i64 {i}, {length}")

    def entry(self, array: Array, kind: str, place: Index) -> str:
        """One number of a contiguous array, whose entries are of the type `kind`."""
        self.arrays.append(array)
        start = f"inttoptr (i64 {array.ctypes.data} to ptr)"
        return self.value(f"load {kind}, ptr {self.value(f'getelementptr {kind}, ptr {start}, i64 {place}')}")

    def splat(self, scalar: str) -> str:
        first = self.value(f"insertelement {VECTOR} poison, double {scalar}, i64 0")
        return self.value(f"shufflevector {VECTOR} {first}, {VECTOR} poison, <{LANES} x i32> zeroinitializer")

    def address(self, place: Index) -> str:
        """That of a vector in the function's work space."""
        return self.value(f"getelementptr {VECTOR}, ptr %space, i64 {place}")

    def load(self, place: Index) -> str:
        return self.fresh(f"load {VECTOR}, ptr {self.address(place)}, align 8")

    def store(self, place: Index, vector: str) -> None:
        self.lines.append(f"store {VECTOR} {vector}, ptr {self.address(place)}, align 8")

    def arithmetic(self, op: str, a: str, b: str) -> str:
        return self.value(f"f{op} {VECTOR} {a}, {b}")

    def compare(self, test: str, a: str, b: str) -> str:
        return self.value(f"fcmp {test} {VECTOR} {a}, {b}")

    def choose(self, mask: str, a: str, b: str) -> str:
        return self.value(f"select {MASK} {mask}, {VECTOR} {a}, {VECTOR} {b}")

    def call(self, name: str, *vectors: str) -> str:
        return self.value(f"call {VECTOR} @{name}({', '.join(f'{VECTOR} {vector}' for vector in vectors)})")

    def intrinsic(self, name: str, *vectors: str) -> str:
        self.declarations.add(f"declare {VECTOR} @llvm.{name}.v{LANES}f64({', '.join([VECTOR] * len(vectors))})")
        return self.call(f"llvm.{name}.v{LANES}f64", *vectors)

    def define(self, name: str, count: int, write: Callable[..., str]) -> None:
        """Add the function of `count` vectors whose result ``write(assembler, *vectors)`` gives."""
        if not any(f" @{name}(" in declaration for declaration in self.declarations):
            inner, names = Assembler(), [f"%x{i}" for i in range(count)]
            inner.declarations = self.declarations
            inner.lines.append(f"ret {VECTOR} {write(inner, *names)}")
            self.declarations.add(inner.function(f"internal {VECTOR} @{name}", [f"{VECTOR} {x}" for x in names]))

    def function(self, head: str, parameters: Sequence[str]) -> str:
        return "\n".join([f"define {head}({', '.join(parameters)}) {{", *self.lines, "}"])
