"""Imports run one way, and the package's promises about its surface hold."""

import ast
import doctest
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_razor as pmr
from pymc_razor.diagnostics import REMEDIES

PACKAGE = Path(pmr.__file__).parent
ROOT = Path(__file__).parent.parent
LAYERS = [
    "array_types",
    "compat",
    "errors",
    "diagnostics",
    "netcdf",
    "results",
    "arguments",
    "execution",
    "numerics",
    "compiler",
    "model",
    "information",
    "priors",
    "estimators",
    "planning",
    "comparison",
    "plots",
    "_api",
]


def imports():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if layer != "__init__" and isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    yield layer, f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")


def test_each_layer_imports_only_those_before_it():
    upward = [(a, b) for a, b in imports() if b[0] == "pymc_razor" and LAYERS.index(b[1]) > LAYERS.index(a)]
    assert not upward


def test_numerics_knows_nothing_of_models():
    assert not [b for a, b in imports() if a == "numerics" and b[0] in ("pymc", "pytensor", "arviz")]


def test_only_compat_imports_private_names():
    assert not [(a, b) for a, b in imports() if a != "compat" and any(part.startswith("_") for part in b)]


@pytest.mark.parametrize("name", [name for name in pmr.__all__ if ">>>" in getattr(pmr, name).__doc__])
def test_docstring_examples(name):
    scope = {"np": np, "pm": pm, **{export: getattr(pmr, export) for export in pmr.__all__}}
    example = doctest.DocTestParser().get_doctest(getattr(pmr, name).__doc__, scope, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_importing_loads_nothing_and_computing_needs_no_extra():
    code = (
        "import sys, pymc_razor as pmr; assert 'pymc' not in sys.modules; import pymc as pm\n"
        "with pm.Model(): pm.Normal('x'); pmr.evidence()\n"
        "assert not {'bambi', 'distributed'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_reference_has_every_export():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(pmr.__all__)


def test_the_glossary_has_every_diagnostic():
    listed = re.findall(r"^\| `([a-z_]+)` \|", (ROOT / "docs" / "diagnostics.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(REMEDIES)
