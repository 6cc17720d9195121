"""Imports point down the table of layers in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "marglik"
EXCEPTIONS = {("results/result.py", "interop")}


def depths():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| (`.*?) \|", page.split("## Layers")[1].split("\n## ")[0])
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def part_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def parts_imported_by(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                dotted = f"{getattr(node, 'module', '')}.{alias.name}"
                yield from re.findall(r"^\.?marglik\.(\w+)", dotted)


def modules():
    return [file for file in PACKAGE.rglob("*.py") if not part_of(file).startswith("_")]


def test_the_table_names_every_part():
    assert set(depths()) == set(map(part_of, modules()))


def test_imports_point_down():
    depth = depths()
    upward = {
        (file.relative_to(PACKAGE).as_posix(), part)
        for file in modules()
        for part in parts_imported_by(file)
        if part in depth and depth[part] < depth[part_of(file)]
    }
    assert upward == EXCEPTIONS
