"""A short command's time goes on imports, so each must leave alone what it does not need."""

import gc
import subprocess
import sys

import numpy as np
import pytest

from marglik.cli.loading import quick_imports

# A module that is imported on first use has a name at once, but its parts only then.
SELDOM_USED = {"numpy.f2py.f2py2e", "numpy.testing._private", "soupsieve.css_parser"}
HEAVY = {"matplotlib", "numba", "rich.console", "scipy.optimize", "scipy.stats", *SELDOM_USED}
PROGRAM = """
import sys, typer
given = set(sys.modules) & {"rich.console"}  # An older Typer loads it, whatever we do.
from marglik.cli.main import main
try:
    main()
finally:
    open("loaded", "w").write(" ".join(set(sys.modules) - given))
"""


@pytest.mark.parametrize(
    ("words", "status", "unloaded"),
    [
        ("regress data.csv y~x y~x+g", 0, set()),
        ("regress absent.csv y~x", 2, {"numpy"}),
        ("regress data.csv y~w", 2, {"formulaic", "scipy"}),
        ("regress data.csv y~x+*g", 2, {"scipy.special"}),  # An older scipy.sparse loads linalg.
        ("mixture data.csv --columns w", 2, {"scipy"}),
        ("factors data.csv --columns x,w", 2, {"scipy"}),
        ("peaks data.csv --x x --y w", 2, {"scipy"}),
        ("changepoints data.csv --value w", 2, {"scipy"}),
    ],
)
def test_a_short_command_loads_little(tmp_path, words, status, unloaded):
    x, noise = np.random.default_rng(1).normal(size=(2, 40))
    rows = [f"{x[i] + noise[i]},{x[i]},{'ab'[i % 2]}" for i in range(40)]
    (tmp_path / "data.csv").write_text("\n".join(["y,x,g", *rows]))
    command = [sys.executable, "-c", PROGRAM, *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert ("The best fit has" if status == 0 else "Error: ") in done.stdout + done.stderr
    assert not set((tmp_path / "loaded").read_text().split()) & (HEAVY | unloaded)


def test_a_seldom_used_module_still_works():
    code = (
        "from marglik.cli.loading import quick_imports\n"
        "with quick_imports():\n"
        "    import bs4, formulaic, numpy, scipy.sparse\n"
        "from scipy.sparse.linalg import norm\n"
        "import asyncio\n"
        "numpy.testing.assert_equal(norm(scipy.sparse.eye_array(4)), 2)\n"
        "assert asyncio.run(asyncio.sleep(0, 1))\n"
        "assert bs4.BeautifulSoup('<p>', 'html.parser').select('p')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_failed_import_leaves_python_as_it_was():
    finders = list(sys.meta_path)
    with pytest.raises(ImportError), quick_imports():
        import no_such_module  # noqa: F401
    assert gc.isenabled()
    assert sys.meta_path == finders
