"""Imports point down the layers that docs/architecture.md lists, and form no circle."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from itertools import permutations
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
TABLES = re.findall(r"(?m)^\| Under `src/(.*?)/` .*\n\|-.*\n((?:\|.*\n)+)", PAGE)
LAYERS = {
    folder.replace("/", "."): {
        name: depth
        for depth, row in enumerate(rows.splitlines())
        for name in re.findall(r"`(\w+)", row.split("|")[1])
    }
    for folder, rows in TABLES
}
FILES = {
    ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in SOURCE.rglob("*.py")
}


@cache
def imported_by(module):
    """Wherever the import stands: in a function, or under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            whole = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in FILES else node.module for name in whole}
    return names & set(FILES) - {module}


def part_of(module, package):
    inside = module.startswith(f"{package}.") and not module.startswith(f"{package}._")
    return module.removeprefix(f"{package}.").split(".")[0] if inside else None


def test_the_package_and_each_engine_have_a_table():
    engines = {name.removesuffix(".engine") for name in FILES if name.endswith(".engine")}
    assert set(LAYERS) == {"marglik"} | {name for name in engines if ".engines." in name}


@pytest.mark.parametrize("package", LAYERS)
def test_the_table_names_every_part(package):
    assert set(LAYERS[package]) == {part_of(module, package) for module in FILES} - {None}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    def depth(module):
        return LAYERS[package].get(part_of(module, package))

    upward = [
        f"{module} imports {other}"
        for module in FILES
        for other in imported_by(module)
        if None not in (depth(module), depth(other)) and depth(other) < depth(module)
    ]
    assert upward == []


def test_no_engine_imports_another():
    engines = [f"{package}." for package in LAYERS if package != "marglik"]
    crossing = [
        f"{module} imports {other}"
        for own, foreign in permutations(engines, 2)
        for module in FILES
        for other in imported_by(module)
        if module.startswith(own) and other.startswith(foreign)
    ]
    assert crossing == []


def test_imports_form_no_circle():
    order = TopologicalSorter({module: imported_by(module) for module in FILES}).static_order()
    assert set(order) == set(FILES)


def test_each_package_says_what_it_holds():
    packages = [file for file in FILES.values() if file.name == "__init__.py"]
    assert [f for f in packages if not ast.get_docstring(ast.parse(f.read_text("utf-8")))] == []
