"""The instruction ``Native``, whose body LLVM compiles. Its code runs without the interpreter's lock."""

import ctypes
import functools
import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.instructions import Block, Slot
from pymc_razor.compiler.native.assembler import LANES, VECTOR_BYTES, Assembler, Index
from pymc_razor.compiler.native.writing import Writer
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.tape import FLOAT
from pymc_razor.execution.workers import Divisible

# The work space of one thread: 256 MB.
LARGEST_SPACE = 2**28

_compiling = threading.Lock()
_codes: "weakref.WeakKeyDictionary[Block, MachineCode]" = weakref.WeakKeyDictionary()


@functools.cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _mover(is_in: bool) -> str:
    """A function that moves the rows of some points into the lanes of the work space, or out of them."""
    a, rows = Assembler(), []
    for lane in range(LANES):
        # The last point fills the lanes that are left over.
        point = a.value(f"add i64 %first, {lane}")
        point = a.value(f"select i1 {a.value(f'icmp slt i64 {point}, %last')}, i64 {point}, i64 %last")
        rows.append(a.value(f"getelementptr double, ptr %rows, i64 {a.value(f'mul i64 {point}, %size')}"))

    def entry(i: Index) -> None:
        for lane, row in enumerate(rows):
            outside = a.value(f"getelementptr double, ptr {row}, i64 {i}")
            inside = a.value(f"getelementptr double, ptr {a.address(i)}, i64 {lane}")
            source, target = (outside, inside) if is_in else (inside, outside)
            a.lines.append(f"store double {a.fresh(f'load double, ptr {source}')}, ptr {target}")

    a.loop("%size", entry)
    a.lines.append("ret void")
    return a.function(
        f"internal void @move.{is_in}", ["ptr %rows", "ptr %space", "i64 %size", "i64 %first", "i64 %last"]
    )


def _module(body: Block) -> tuple[str, Writer]:
    """The text of ``run(work space, groups of points, last point, *inputs, *outputs)``."""
    writer, slots = Writer(), [*body.inputs[1:], *body.outputs]
    a, count = writer.a, len(body.inputs) - 1

    def group(number: Index) -> None:
        def move(i: int, start: int) -> None:
            where = f"ptr {a.address(start)}, i64 {slots[i].size}, i64 {a.flat([number], [LANES])}, i64 %last"
            a.lines.append(f"call void @move.{i < count}(ptr %array{i}, {where})")

        for i, slot in enumerate(slots[:count]):
            move(i, writer.reserve(slot))
        writer.write(body)
        for i, slot in enumerate(body.outputs, count):
            move(i, writer.stored(slot))

    a.loop("%groups", group)
    a.lines.append("ret void")
    parameters = ["ptr noalias %space", "i64 %groups", "i64 %last", *(f"ptr %array{i}" for i in range(len(slots)))]
    return "\n".join(
        [*sorted(a.declarations), _mover(True), _mover(False), a.function("void @run", parameters)]
    ), writer


def _address(array: Array) -> int:
    """Where an array's data lie. Its buffer says so several times sooner than NumPy does, if it can be written."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if array.flags.writeable else array.ctypes.data


class MachineCode:
    """A block as a function of arrays with a batch axis. It raises `RuntimeError` if it cannot be compiled."""

    def __init__(self, body: Block) -> None:
        self._shapes = [[slot.shape for slot in slots] for slots in (body.inputs[1:], body.outputs)]
        self._dtypes, (text, writer) = [slot.dtype for slot in body.outputs], _module(body)
        self._are_floats = all(dtype == FLOAT for dtype in self._dtypes)
        self._bytes, self._constants = (writer.size + 1) * VECTOR_BYTES, writer.a.arrays
        if self._bytes > LARGEST_SPACE:
            raise RuntimeError("its arrays are too large")
        with _compiling:
            target, cpu, features = _host()
            machine = target.create_target_machine(cpu, features, opt=1, jit=True)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            # LLVM ends the process if a function is missing, or if the code is malformed.
            if missing := [n for n in re.findall(r"declare double @(\w+)", text) if not llvm.address_of_symbol(n)]:
                raise RuntimeError(f"the C library lacks {missing[0]}")
            (module := llvm.parse_assembly(text)).verify()
            self._engine.add_module(module)
            self._engine.finalize_object()
            kinds = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
            kinds += [ctypes.c_void_p] * (len(body.inputs) - 1 + len(body.outputs))
            self._run = ctypes.CFUNCTYPE(None, *kinds)(self._engine.get_function_address("run"))

    def __call__(self, counter: Array, *arrays: Array) -> list[Array]:
        size, space = len(counter), np.empty(self._bytes, np.uint8)
        inputs = [
            np.ascontiguousarray(a if a.shape == (size, *shape) else np.broadcast_to(a, (size, *shape)), float)
            for a, shape in zip(arrays, self._shapes[0], strict=True)
        ]
        outputs, start = [np.empty((size, *shape)) for shape in self._shapes[1]], _address(space)
        if size:
            self._run(start + -start % VECTOR_BYTES, -(-size // LANES), size - 1, *map(_address, inputs + outputs))
        return (
            outputs
            if self._are_floats
            else [a.astype(t, copy=False) for a, t in zip(outputs, self._dtypes, strict=True)]
        )


def code_of(body: Block) -> MachineCode:
    """The code of a body, which is compiled once in each process."""
    return _codes.get(body) or _codes.setdefault(body, MachineCode(body))


def _run(body: Block, *arrays: Array) -> list[Array]:
    return code_of(body)(*arrays)


@kernel("Native")
def native(inputs: Sequence[Slot], body: Block) -> Kernel:
    """The first input only gives the size of the batch."""
    return Divisible(functools.partial(_run, body), LANES)
