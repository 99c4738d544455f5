"""Imports run one way, and the package's promises about its surface hold."""

import ast
import dataclasses
import doctest
import functools
import inspect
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
# Each part imports only from those before it. A key is the path of the package that holds them.
LAYERS = {
    (): "array_types compat errors diagnostics files netcdf layout comparability stored_form summary results "
    "arguments execution numerics compiler model information priors estimators planning comparison formulas plots _api",
    ("numerics",): "core search sampling quadrature laplace integration curves exponential_family",
    ("model",): "reading swapping coordinates data latent audits posterior",
}


def parts_of(folder):
    return {path.stem for path in folder.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}


@functools.cache
def imports():
    """Pairs of a module's path within the package, and the whole dotted path of a name that it imports."""
    found = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        module = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import, which hides its layer."
                names = (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names)
                found += [(module, tuple(name.split("."))) for name in names if name != "pymc_razor.__version__"]
    return sorted(found)


@pytest.mark.parametrize("package", LAYERS, ids=lambda package: ".".join(package) or "top")
def test_each_layer_imports_only_those_before_it(package):
    order, depth = LAYERS[package].split(), len(package)
    assert set(order) == parts_of(PACKAGE.joinpath(*package)) - {"__init__"}
    rank = {"__init__": -1} | {layer: place for place, layer in enumerate(order)}
    inside = [(a, b[1:]) for a, b in imports() if a[:depth] == package and b[: depth + 1] == ("pymc_razor", *package)]
    assert inside
    assert not [f"{'.'.join(a)} imports {'.'.join(b)}" for a, b in inside if rank[b[depth]] > rank[a[depth]]]


def test_numerics_knows_nothing_of_models():
    """In a fresh process, so that what it imports through other modules counts too."""
    paths = (path.relative_to(PACKAGE.parent).with_suffix("") for path in (PACKAGE / "numerics").rglob("*.py"))
    modules = ", ".join(".".join(path.parts) for path in paths)
    code = f"import sys, {modules}; print(*{{name.partition('.')[0] for name in sys.modules}})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())
    assert "scipy" in loaded
    assert not loaded & {"pymc", "pytensor"}
    # An import inside a function is not run by the above.
    assert not [b for a, b in imports() if a[0] == "numerics" and (b[0] in ("pymc", "pytensor") or "compat" in b)]


def test_only_compat_imports_private_names():
    assert not [(a, b) for a, b in imports() if a != ("compat",) and any(part.startswith("_") for part in b)]


def test_the_tests_mirror_the_package():
    tested = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    packages = {path.parent.relative_to(PACKAGE) for path in PACKAGE.rglob("__init__.py")}
    assert tested - packages == {Path("generators")}
    assert {path.parts[:1] for path in packages} <= {path.parts[:1] for path in tested}


def sections_of(thing):
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def typed_names(section):
    lines = re.findall(r"^(\S.*?) : \S", section, re.MULTILINE)
    return {name.lstrip("*") for line in lines for name in line.split(", ")}


def assert_documents_its_signature(function):
    sections, signature = sections_of(function), inspect.signature(function)
    assert typed_names(sections.get("Parameters", "")) == set(signature.parameters) - {"self"}, function
    assert ("Returns" in sections) == (signature.return_annotation is not None), function


@pytest.mark.parametrize("name", pmr.__all__)
def test_docstrings_give_types_returns_and_an_example(name):
    export = getattr(pmr, name)
    sections = sections_of(export)
    assert ">>>" in sections.get("Examples", "")
    if inspect.isfunction(export):
        assert_documents_its_signature(export)
    elif dataclasses.is_dataclass(export):
        assert typed_names(sections["Attributes"]) == {field.name for field in dataclasses.fields(export)}
    elif not issubclass(export, Exception):
        # A PyMC distribution takes its parameters through `dist`.
        parameters = inspect.signature(getattr(export, "dist", export)).parameters
        assert typed_names(sections["Parameters"]) >= set(parameters) - {"kwargs"}


def examples():
    """The docstring of each export, and of each public method or property that has an example, by name."""
    found = {name: getattr(pmr, name).__doc__ for name in pmr.__all__}
    for name in (name for name in pmr.__all__ if inspect.isclass(getattr(pmr, name))):
        for member, value in inspect.getmembers(getattr(pmr, name)):
            if not member.startswith("_") and ">>>" in (inspect.getdoc(value) or ""):
                found[f"{name}.{member}"] = inspect.getdoc(value)
    return found


@pytest.mark.parametrize("name", examples())
def test_docstring_examples(name):
    scope = {"np": np, "pm": pm, **{export: getattr(pmr, export) for export in pmr.__all__}}
    example = doctest.DocTestParser().get_doctest(examples()[name], scope, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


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
