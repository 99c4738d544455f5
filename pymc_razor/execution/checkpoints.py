"""A file in which a long run keeps its finished work, so that the same call can go on from it.

It holds arrays and a JSON index of them, and never a pickle, so reading one runs no code from it.
"""

import dataclasses
import enum
import json
import sys
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pymc_razor.errors import RazorError
from pymc_razor.files import written_whole

# The file is written again once the run has gone on for this many times as long as the last writing took.
WORK_PER_WRITE = 19


def _encode(value: Any, data: bytearray) -> Any:
    """A value as JSON. The bytes of its arrays are appended to `data`."""
    if isinstance(value, np.ndarray):
        start = len(data)
        data += value.tobytes()
        return ["array", value.dtype.str, value.shape, start, len(data)]
    if isinstance(value, np.generic):
        return value.item()
    kind = [type(value).__module__, type(value).__name__]
    if isinstance(value, enum.Enum):
        return ["record", *kind, [value.value]]
    if dataclasses.is_dataclass(value):
        return ["record", *kind, [_encode(getattr(value, field.name), data) for field in dataclasses.fields(value)]]
    if isinstance(value, Mapping):
        return ["dict", {key: _encode(item, data) for key, item in value.items()}]
    if isinstance(value, tuple | list):
        items = [_encode(item, data) for item in value]
        return ["record", *kind, items] if hasattr(value, "_fields") else ["tuple", items]
    return value


def _decode(tree: Any, data: memoryview) -> Any:
    match tree:
        case ["array", dtype, shape, start, end]:
            return np.frombuffer(data[start:end], dtype).reshape(shape).copy()
        case ["record", module, name, items]:
            kind = vars(sys.modules[module])[name]
            is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple | enum.Enum)
            if not is_record or not kind.__module__.startswith("pymc_razor."):
                raise TypeError(f"{name} is not one of the library's records")
            return kind(*(_decode(item, data) for item in items))
        case ["dict", items]:
            return {key: _decode(item, data) for key, item in items.items()}
        case ["tuple", items]:
            return tuple(_decode(item, data) for item in items)
    return tree


class Checkpoint:
    """Named entries that outlive the process: numbers, arrays, and the library's own dataclasses of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = self._read() if path.exists() else {}
        self._due = 0.0

    def _read(self) -> dict[str, Any]:
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return _decode(json.loads(arrays["index"].tobytes()), arrays["data"].data)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise RazorError(
                f"The checkpoint {str(self.path)!r} is cut short, damaged or from another version of pymc_razor. It "
                "has been left as it is. Delete it, or give `checkpoint` another folder."
            ) from error

    def put(self, key: str, value: Any) -> None:
        """Keep an entry, and write the file if that takes no more than a twentieth of the time."""
        self.entries[key] = value
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        """Write all the entries. A failure leaves the file as it was."""
        began, data = time.monotonic(), bytearray()
        index = json.dumps(_encode(self.entries, data)).encode()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(self.path) as file:
            np.savez(file, index=np.frombuffer(index, np.uint8), data=np.frombuffer(data, np.uint8))
        self._due = (now := time.monotonic()) + WORK_PER_WRITE * (now - began)
