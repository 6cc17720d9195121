"""The reference pages say what the code does today."""

import ast
import re
from pathlib import Path

from tools import api_reference

ROOT = Path(__file__).parent.parent


def test_the_api_reference_is_current():
    stored = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert stored == api_reference.page(), "Run: make reference"


def test_every_public_name_has_a_docstring():
    public = [getattr(m, name) for m in api_reference.MODULES for name in m.__all__]
    assert [each for each in filter(callable, public) if not each.__doc__] == []


def codes_in_the_source():
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Caveat" and node.args:
                yield from re.findall(r"^'(\w+)'$", ast.unparse(node.args[0]))


def test_every_warning_is_listed():
    page = (ROOT / "docs" / "warnings.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"(?m)^\| `(\w+)` \|", page))
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    assert set(codes_in_the_source()) <= listed <= set(re.findall(r'"(\w+)"', source))


def test_the_site_has_every_page():
    listed = re.findall(r"docs/(\S+\.md)", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))
