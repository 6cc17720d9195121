"""Every Python block in the README and the docs runs, and every link and flag exists."""

import re
import sys
import types
from pathlib import Path

import pytest
from typer.main import get_command

from marglik.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"(?P<skip><!-- not-run -->\s*)?^(?P<indent> *)```python\n(?P<code>.*?)^ *```", re.M | re.S
)


def blocks(text):
    """Each block to run, moved down so that a traceback gives its line on the page."""
    for match in BLOCK.finditer(text):
        if not match["skip"]:
            code = re.sub(f"(?m)^{match['indent']}", "", match["code"])
            yield "\n" * text.count("\n", 0, match.start("code")) + code


def test_blocks_are_found_unless_marked():
    text = "```python\na\n```\n<!-- not-run -->\n```python\nb\n```\n- c\n  ```python\n  d\n  ```\n"
    assert list(blocks(text)) == ["\na\n", "\n" * 9 + "d\n"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    try:
        for code in blocks(page.read_text(encoding="utf-8")):
            exec(compile(code, str(page), "exec"), vars(script))
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    targets += re.findall(r'<img src="([^"]+)"', prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    listed = re.findall(r"(?m)^\| \[.*?\]\(docs/(.*?)\)", readme.read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(page.name for page in pages)


def test_the_commands_shown_have_those_flags():
    commands = get_command(app).commands
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    shown = re.findall(rf"marglik ({'|'.join(commands)})\b([^`\n]*)", text)
    assert {name for name, _ in shown} == set(commands)
    for name, rest in shown:
        flags = {flag for each in commands[name].params for flag in each.opts + each.secondary_opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= flags | {"--help"}, f"marglik {name}{rest}"
