import json
import math
import os
import subprocess
import sys
from contextlib import suppress

import pytest
from typer.testing import CliRunner

import marglik as ml
from marglik.cli.main import app

HEADER = """\
import numpy as np
import marglik as ml

def normal(sd, **keywords):
    log_l = lambda p: -0.5 * (p["x"] - 1) ** 2 - 0.5 * np.log(2 * np.pi)
    return ml.Model({"x": ml.Normal(0, sd)}, log_l, vectorized=True, **keywords)

def fixed(log_z, **keywords):
    return ml.Model({}, lambda p: log_z, **keywords)

"""
QUICK = "--seed 0 --tol 0.05 --effort quick"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def invoke(body, arguments="models.py"):
        (tmp_path / "models.py").write_text(HEADER + body)
        return CliRunner().invoke(app, f"run {arguments}", catch_exceptions=False)

    return invoke


def rows(outcome):
    assert outcome.exit_code == 0, outcome.output
    return {row["name"]: row for row in json.loads(outcome.stdout)["models"]}


def test_json_holds_the_right_evidence_and_a_seed_repeats_it(run):
    body = "narrow = normal(1)\nwide = normal(10)"
    first = run(body, "models.py --json --effort quick")
    for row, sd in zip(rows(first).values(), (1, 10), strict=True):
        exact = -0.5 / (1 + sd**2) - 0.5 * math.log(2 * math.pi * (1 + sd**2))
        assert abs(row["log_z"] - exact) < 5 * row["log_z_error"] + 1e-6
        assert row["trusted"]
    assert sum(row["probability"] for row in rows(first).values()) == pytest.approx(1)
    seed = json.loads(first.stdout)["seed"]
    assert run(body, f"models.py --json --effort quick --seed {seed}").stdout == first.stdout
    assert first.stderr == ""


def test_the_table_and_the_files(run, tmp_path):
    body = "models = {'[red]a': normal(1), 'b\\x1b[2J': fixed(-9)}"
    outcome = run(body, f"models.py {QUICK} --out new/run.mlk --report run.html")
    assert outcome.exit_code == 0
    assert "[red]a" in outcome.stdout
    assert "b\\x1b[2J" in outcome.stdout
    assert ml.load(tmp_path / "new" / "run.mlk").best == "[red]a"
    assert "[red]a" in (tmp_path / "run.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("body", "picked", "names"),
    [
        ("a = fixed(0); b = fixed(1, name='second'); _c = fixed(2)", "", ["a", "second"]),
        ("a = fixed(0); b = fixed(1); c = fixed(2)", ":c,a", ["c", "a"]),
        ("a = fixed(0); b = fixed(1, name='second')", ":second", ["second"]),
        ("d = {}\nfor k in 'xy':\n    d[k] = model = fixed(0)", "", ["x", "y"]),
        ("d = {'x': fixed(0), 'y': fixed(0)}", ":y", ["y"]),
        ("all_ = [fixed(0), fixed(0, name='n')]", "", ["all_[0]", "n"]),
        ("a = fixed(0, name='same'); b = fixed(1, name='same')", "", ["a", "b"]),
        ("def make(): return {'m': fixed(0)}", ":make", ["m"]),
        ("a = fixed(0)\nif __name__ == '__main__': raise SystemExit", "", ["a"]),
        ("import argparse; argparse.ArgumentParser().parse_args(); a = fixed(0)", "", ["a"]),
    ],
)
def test_which_models_are_found(run, body, picked, names):
    assert list(rows(run(body, f"models.py{picked} --json"))) == names


def test_several_files_one_saved_by_notepad_and_a_module_beside_them(run, tmp_path):
    (tmp_path / "beside_models.py").write_text("LOG_Z = -2.0")
    text = HEADER + "from beside_models import LOG_Z  # \N{GREEK SMALL LETTER MU}\nm = fixed(LOG_Z)"
    (tmp_path / "other.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    found = rows(run("m = fixed(-1.0)", "models.py other.py --json"))
    assert {name: row["log_z"] for name, row in found.items()} == {"models:m": -1, "other:m": -2}


def test_model_prior(run):
    found = rows(run("a = fixed(0); b = fixed(0)", "models.py --json --model-prior b=3"))
    assert found["b"]["probability"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("m = ml.Model({'x': ml.Normal(0, 1)}, lambda p: p['y'])", 1, "KeyError: 'y'"),
        ("m = ml.Model({'x': ml.Normal(0, 1)}, lambda p: np.nan)", 1, "NaN"),
        ("m = ml.Model({'x': ml.Normal(0, -1)}, lambda p: 0)", 2, "'x'"),
        ("m = undefined", 2, "NameError"),
        ("def broken(:", 2, "SyntaxError"),
        ("y = np.loadtxt('absent.csv')", 2, "absent.csv"),
        ("raise SystemExit(0)", 2, "SystemExit"),
    ],
)
def test_a_mistake_in_the_file_gets_one_message_with_its_line(run, body, status, message):
    outcome = run(body, "models.py --json")
    assert (outcome.exit_code, outcome.stdout) == (status, "")
    assert message in outcome.stderr
    assert f'models.py", line {HEADER.count(chr(10)) + 1}\n    {body}' in outcome.stderr
    assert outcome.stderr.count("File ") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.py", "no file absent.py"),
        (".", "folder"),
        ("models.py:other", "Its models: m"),
        ("models.py:normal", "Its models: m"),
        ("models.py --tol 0", "tol"),
        ("models.py --max-calls 1.5", "whole number"),
        ("models.py --max-time soon", "soon"),
        ("models.py --seed -1", "seed"),
        ("models.py --workers 0", "workers"),
        ("models.py --workers 2 --scheduler mpi", "not both"),
        ("models.py --scheduler nowhere", "--scheduler"),
        ("models.py --model-prior m", "NAME=WEIGHT"),
        ("models.py --model-prior typo=1", "typo"),
        ("models.py:m --out models.py", "overwrite"),
        ("models.py --out table.csv", ".mlk"),
        ("models.py --report page.pdf", ".html"),
        ("models.py --out same --report same", "overwrite"),
        ("models.py --out models.py/run.mlk", "cannot write"),
    ],
)
def test_bad_input_is_refused_before_the_run(run, arguments, message):
    outcome = run("m = ml.Model({'x': ml.Normal(0, 1)}, lambda p: 1 / 0)", arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr


def test_a_file_without_models_says_how_to_define_one(run):
    outcome = run("if __name__ == '__main__': m = fixed(0)")
    assert outcome.exit_code == 2
    assert "defines no models" in outcome.stderr


def test_an_untrusted_result_is_printed_saved_and_ends_with_status_3(run, tmp_path):
    outcome = run("m = normal(1)", "models.py --json --max-calls 2e1 --max-time 1h --out run.mlk")
    (row,) = json.loads(outcome.stdout, parse_constant=pytest.fail)["models"]
    assert (outcome.exit_code, row["trusted"], row["stop_reason"]) == (3, False, "max_calls")
    assert (tmp_path / "run.mlk").exists()


def test_version():
    assert CliRunner().invoke(app, "--version").stdout == f"marglik {ml.__version__}\n"


def marglik(tmp_path, body, arguments, **keywords):
    (tmp_path / "models.py").write_text(HEADER + body)
    command = [sys.executable, "-m", "marglik", "run", "models.py", *arguments.split()]
    return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, **keywords)


@pytest.mark.skipif(os.name != "posix", reason="uses the C library")
def test_nothing_that_a_model_prints_reaches_the_json(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    body = (
        "import ctypes, os\n"
        "print('loading'); os.system('echo shell'); ctypes.CDLL(None).puts(b'compiled')\n"
        "log_l = lambda p: print('call') or -p['x'] ** 2\n"
        "m = ml.Model({'x': ml.Normal(0, 1)}, log_l, vectorized=True)"
    )
    process = marglik(tmp_path, body, f"{QUICK} --json --workers 2", stderr=subprocess.PIPE)
    out, err = process.communicate(timeout=120)
    assert json.loads(out)["best"] == "m"
    assert set(err.split()) == {"loading", "shell", "compiled", "call"}


def test_a_terminal_gets_a_progress_bar_on_stderr(tmp_path):
    ours, theirs = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm"}
    body = "m = normal(1, name='[bold]m')"
    process = marglik(tmp_path, body, f"{QUICK} --json", stderr=theirs, env=environment)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # How Linux reports that the other end has closed.
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert json.loads(process.communicate(timeout=120)[0])["best"] == "[bold]m"
    assert b"[bold]m: " in screen
    assert b" calls" in screen


def test_a_batch_job_gets_log_lines(tmp_path):
    environment = os.environ | {"SLURM_JOB_ID": "1"}
    process = marglik(tmp_path, "m = normal(1)", QUICK, stderr=subprocess.PIPE, env=environment)
    lines = process.communicate(timeout=120)[1].splitlines()
    assert len(lines) > 2
    assert all(" m: " in line and "\x1b" not in line for line in lines)


def test_files_can_be_named_by_their_folder(run, tmp_path):
    assert run("m = fixed(-1.0)", "models.py --max-time 1e3 --out new/runs/").exit_code == 0
    outcome = CliRunner().invoke(app, "report new/runs --out new --json")
    assert rows(outcome)["m"]["log_z"] == ml.load(tmp_path / "new/runs/results.mlk")["m"].log_z
    assert (tmp_path / "new/report.html").is_file()


@pytest.mark.parametrize(("encoding", "sign"), [("cp1252", "±"), ("ascii", "+-")])
def test_names_that_the_terminal_cannot_encode_are_printed_somehow(encoding, sign, tmp_path):
    body = 'm = ml.Model({"β": ml.Normal(0, 1)}, lambda p: -p["β"] ** 2, name="模型")'
    (tmp_path / "models.py").write_text(HEADER + body, encoding="utf-8")
    command = [sys.executable, "-m", "marglik", "run", "models.py", *QUICK.split()]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert all(each in done.stdout.decode(encoding) for each in ("\nbeta ", r"\u6a21", sign))


def test_what_a_model_prints_while_it_is_saved_stays_out_of_the_json(run):
    body = 'm = ml.Model({"x": ml.Normal(0, 1)}, lambda p: print(1) or -p["x"], vectorized=True)'
    assert list(rows(run(body, f"models.py {QUICK} --json --out run.mlk"))) == ["m"]
