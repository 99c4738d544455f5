"""The classes that the package matches by name exist, so that a renaming in PyMC cannot stop a match in silence."""

import ast
import importlib
import re
from pathlib import Path

from pymc.logprob.transforms import Transform
from pytensor.graph.op import Op

import pymc_razor
from pymc_razor import compat
from pymc_razor.compiler import rules  # noqa: F401  (it fills the table of kernels)
from pymc_razor.compiler.numpy_backend import KERNELS

PACKAGE = Path(pymc_razor.__file__).parent
MATCHERS = ("is_kind", "scipy_kind", "translation")
CLASS_NAME = re.compile(r"_?[A-Z][A-Za-z0-9]+(_i)?|\w+_frozen")

ONLY_IN_PYMC_5 = {"AdvancedSubtensor1", "AdvancedIncSubtensor1", "SoftmaxGrad", "EighGrad", "InferenceData"}
ONLY_IN_PYMC_6 = {"LogAddExp", "LogSumExp"}
IN_PYMC_EXTRAS = {"DiscreteMarkovChainRV", "MarginalRV"}
# A prefix that `compat` adds to names, and the label of a distribution.
NOT_CLASSES = {"Sparse", "Jeffreys"}


def matched_names(source):
    """The strings that look like names of classes, in a module that matches classes by name.

    Many reach their match through a table or a helper, so the arguments of `is_kind` alone would not do.
    """
    if not re.search(rf"\b({'|'.join(MATCHERS)}|kind_names)\b|__name__\)? (not in|in|==)", source):
        return set()
    nodes = list(ast.walk(ast.parse(source)))

    def strings(roots):
        parts = (part for root in roots for part in ast.walk(root))
        return {
            part for part in parts if isinstance(part, ast.Constant) and CLASS_NAME.fullmatch(repr(part.value)[1:-1])
        }

    text = strings(node for node in nodes if isinstance(node, ast.JoinedStr))
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") in MATCHERS]
    own = {node.name for node in nodes if isinstance(node, ast.ClassDef)} | set(re.findall(r'TypeVar\("(\w+)', source))
    if "pymc_razor.compiler.instructions" in source:
        own |= set(KERNELS)
    return {part.value for part in strings(nodes[:1]) - text if part.value not in own} | {
        part.value for part in strings(calls)
    }


def installed_names():
    """Those of the Ops and transforms of PyMC and PyTensor, and of the classes of SciPy and ArviZ."""
    for module in ("pymc", "pytensor.sparse", "pytensor.scalar.loop", "scipy.stats", "arviz"):
        importlib.import_module(module)
    classes, todo = set(), [object]
    while todo:
        new = set(type.__subclasses__(todo.pop())) - classes
        classes |= new
        todo += new
    classes = [cls for cls in classes if isinstance(cls.__module__, str)]
    others = {cls.__name__ for cls in classes if cls.__module__.startswith(("scipy.stats", "arviz.data"))}
    return others | {compat._kind_name(cls) for cls in classes if {Op, Transform} & set(cls.__mro__)}


def test_every_class_that_is_matched_by_name_exists():
    names = {name: path for path in PACKAGE.rglob("*.py") for name in matched_names(path.read_text())}
    assert {compat.HURDLE_RV, "NormalRV", "Cholesky", "Erfc", "SparseDot", "rv_frozen"} <= set(names)
    excused = IN_PYMC_EXTRAS | (ONLY_IN_PYMC_6 if compat.PYMC_5 else ONLY_IN_PYMC_5)
    lacking = set(names) - installed_names() - excused - NOT_CLASSES
    assert not {name: str(names[name].relative_to(PACKAGE)) for name in lacking}
    assert excused <= set(names)


def test_a_misspelt_name_is_found_wherever_it_is_written():
    source = "TABLE = {'NormolRV': 1}\nis_kind(op, *TABLE, 'NormalRV', '_Hurdle')\nscipy_kind(x, 'rw_frozen')"
    assert matched_names(source) - installed_names() == {"NormolRV", "_Hurdle", "rw_frozen"}


def test_only_compat_spells_private_class_names():
    paths = [path for path in PACKAGE.rglob("*.py") if path.name != "compat.py"]
    assert not [name for path in paths for name in matched_names(path.read_text()) if name.startswith("_")]
