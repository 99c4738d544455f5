"""Models as bytes, for another process.

A `CustomDist` makes a class and registers its `logp` for it. The class travels with the model, but what is
registered does not, so it is sent after it.
"""

import io
import os
import pickle
import sys
import uuid
from typing import Any

import cloudpickle
from pytensor.graph.op import Op

from pymc_razor.compat import DISPATCHERS

_INTERPRETER = uuid.uuid4()


def _process() -> tuple[uuid.UUID, int]:
    return _INTERPRETER, os.getpid()


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        """The classes of Ops that another process cannot import."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, Op):
            home = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
            if getattr(home, value.__qualname__, None) is not value:
                self.classes.append(value)
        return super().reducer_override(value)


def pack(content: object) -> bytes:
    """Pickle anything that may hold a model, with the functions that are registered for its classes."""
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump((_process(), content))
    # One pickler writes it all, so that a `logp` and its model still share their data containers.
    while packer.classes:
        kind = packer.classes.pop()
        packer.dump((kind, [dispatcher.registry.get(kind) for dispatcher in DISPATCHERS]))
    packer.dump(None)
    return file.getvalue()


def unpack(parcel: bytes) -> Any:
    """Restore what `pack` made, and register its functions if it came from another process."""
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    sender, content = unpickler.load()
    # In a thread the classes are the user's own, and must keep their own functions.
    for kind, functions in iter(unpickler.load, None) if sender != _process() else ():
        for dispatcher, function in zip(DISPATCHERS, functions, strict=True):
            if function is not None:
                dispatcher.register(kind, function)
    return content
