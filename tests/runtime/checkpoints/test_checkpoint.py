import errno
import itertools
import json
import os
import shutil
import signal
import time

import numpy as np
import pytest

import marglik as ml
from marglik.runtime.checkpoints import checkpoint as checkpoints
from tests.runtime.toys import EXACT, QUICK, bits, bump, sample_prior, start_python, wait_until

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
PROBES = 20


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def after(n, action):
    count = itertools.count(1)
    return lambda rows: action() if next(count) == n else None


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("vectorized", [False, True])
def test_stopping_after_every_stage_gives_the_bits_of_an_unbroken_run(path, vectorized):
    for _ in range(500):
        result = ml.evidence(bump(vectorized), **QUICK, checkpoint=path, callback=lambda _: True)
        if result.stop_reason != "callback":
            break
    assert bits(result) == bits(ml.evidence(bump(vectorized), **QUICK))


@pytest.mark.parametrize("moment", [370, 500], ids=["in map", "in a batch"])
def test_calls_made_inside_a_stage_are_not_made_again(path, moment):
    slow = after(moment, ctrl_c)
    with pytest.raises(KeyboardInterrupt) as caught:
        sample_prior(bump(False, lambda n: (slow(n), time.sleep(1e-3))), checkpoint=path)
    assert "run again to resume" in caught.value.__notes__[0]
    calls = []
    resumed = sample_prior(bump(False, calls.append), checkpoint=path)
    assert bits(resumed) == bits(sample_prior(bump(False)))
    assert sum(calls) < resumed.n_calls - 360 + PROBES


def test_a_long_stage_is_saved_as_it_goes(path, monkeypatch):
    now, copy = [0.0], path.with_name("copy.ckpt")
    as_if_killed = after(250, lambda: shutil.copy(path, copy))

    def take_a_second(n):
        now[0] += 1
        as_if_killed(n)

    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    whole = sample_prior(bump(False, take_a_second), checkpoint=path)
    calls = []
    assert bits(sample_prior(bump(False, calls.append), checkpoint=copy)) == bits(whole)
    assert sum(calls) <= whole.n_calls - 240 + PROBES


def test_saving_takes_at_most_a_twentieth_of_the_time(path, monkeypatch):
    now, saving = [0.0], []

    def slow_disk(*arguments):
        now[0] += 1
        saving.append(1)

    def take_a_while(n):
        now[0] += 0.5

    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    monkeypatch.setattr(checkpoints, "write_archive", slow_disk)
    sample_prior(bump(False, take_a_while), checkpoint=path)
    assert 10 < len(saving) <= 0.05 * now[0] + 2  # The first and the last are always made.


def test_ctrl_c_is_not_lost_in_a_bare_except(path):
    interrupt, model = after(150, ctrl_c), bump(False)

    def careless(p):
        try:
            interrupt(1)
            return model.log_likelihood(p)
        except:  # noqa: E722
            return -np.inf

    with pytest.raises(KeyboardInterrupt):
        sample_prior(ml.Model(model.prior, careless), checkpoint=path)
    assert bits(sample_prior(model, checkpoint=path)) == bits(sample_prior(model))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_finished_run_is_returned_or_carried_on_to_a_smaller_tol(path):
    calls = []
    first = ml.evidence(bump(), **QUICK, checkpoint=path)
    assert bits(ml.evidence(bump(on_call=calls.append), **QUICK, checkpoint=path)) == bits(first)
    assert sum(calls) <= PROBES
    tol = first.log_z_error / 4
    finer = ml.evidence(bump(on_call=calls.append), **QUICK | {"tol": tol}, checkpoint=path)
    assert finer.log_z_error < 1.3 * tol
    assert abs(finer.log_z - EXACT) < 4 * finer.log_z_error
    assert sum(calls) <= finer.n_calls - first.n_calls + 2 * PROBES


def test_max_time_only_pauses_a_run_that_has_a_checkpoint(path, monkeypatch):
    now = [0.0]

    def take_time(n):
        now[0] += n / 1000

    whole = ml.evidence(bump(), **QUICK)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    sittings = []
    while not sittings or sittings[-1].stop_reason == "max_time":
        sittings.append(
            ml.evidence(bump(on_call=take_time), **QUICK, checkpoint=path, max_time=0.3)
        )
    assert len(sittings) > 1
    assert bits(sittings[-1]) == bits(whole)


def test_a_spent_budget_can_be_raised(path):
    assert sample_prior(bump(), checkpoint=path, max_calls=500).stop_reason == "max_calls"
    assert bits(sample_prior(bump(), checkpoint=path)) == bits(sample_prior(bump()))


def test_a_constrained_model_resumes_without_a_seed(path):
    model = bump(constraint=lambda p: p["x"][:, 0] > 0)
    keywords = QUICK | {"rng": None, "checkpoint": path}
    seed = ml.evidence(model, **keywords, callback=lambda _: True).seed
    assert bits(ml.evidence(model, **keywords)) == bits(ml.evidence(model, **QUICK | {"rng": seed}))


def test_another_seed_is_not_passed_off_as_a_new_run(path):
    sample_prior(bump(), rng=1, checkpoint=path)
    again = sample_prior(bump(), rng=2, checkpoint=path)
    assert (again.seed, [each.code for each in again.warnings]) == (1, ["seed_from_checkpoint"])


def test_compare_keeps_one_file_a_model(tmp_path):
    calls = []
    models = {name: bump(on_call=calls.append) for name in ("a/b", "A b")}
    first = ml.compare(models, **QUICK, checkpoint=tmp_path / "new" / "folder")
    files = list((tmp_path / "new" / "folder").glob("*.ckpt"))
    calls.clear()
    again = ml.compare(models, **QUICK, checkpoint=tmp_path / "new" / "folder")
    assert (len(files), again.probabilities) == (2, first.probabilities)
    assert sum(calls) <= 2 * PROBES
    with pytest.raises(ml.CheckpointError, match="folder"):
        ml.compare(models, checkpoint=files[0])


def assert_refused(path, message, model=None, run=sample_prior, **keywords):
    before = path.read_bytes()
    with pytest.raises(ml.CheckpointError, match=message):
        run(model or bump(), checkpoint=path, **keywords)
    assert path.read_bytes() == before


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (bump(datum=1.0001), "likelihood or its data"),
        (bump(prior_sd=1.0001), "prior of 'x'"),
        (bump(data=[1, 1.5]), "data have changed"),
        (bump(constraint=lambda p: p["x"][:, 0] > -1), "constraint"),
        (ml.Model({"y": ml.Normal(0, 1)}, lambda p: 0.0), "parameters were x"),
        (ml.Model({"x": ml.Normal(0, 1, shape=3)}, lambda p: 0.0), "prior of 'x'"),
    ],
)
def test_a_changed_model_is_refused(path, changed, message, finished):
    sample_prior(bump(data=[1, 1]), checkpoint=path, callback=lambda _: not finished)
    assert_refused(path, message, changed, tol=0.3)


def test_another_effort_is_refused(path):
    sample_prior(bump(), checkpoint=path, effort="quick")
    assert_refused(path, "effort='quick'", effort="thorough")


def test_a_damaged_or_foreign_file_is_refused(path):
    result = sample_prior(bump(), checkpoint=path)
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], whole[:middle] + b"oops" + whole[middle + 4 :], b"x,y\n1,2\n"):
        path.write_bytes(damaged)
        assert_refused(path, "damaged")
    result.save(path)
    assert_refused(path, "not a checkpoint")


def test_a_second_run_on_the_path_is_refused(path):
    def intrude(progress):
        assert_refused(path, "in use by another run")
        intrusions.append(progress)

    intrusions = []
    sample_prior(bump(), checkpoint=path, callback=intrude)
    assert len(intrusions) == 3


def test_an_unusable_path_is_refused_before_any_call(tmp_path):
    (tmp_path / "file").touch()
    for bad in (tmp_path, tmp_path / "file" / "run.ckpt"):
        with pytest.raises(ml.CheckpointError):
            sample_prior(bump(on_call=pytest.fail), checkpoint=bad)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_still_keeps_a_checkpoint(path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert sample_prior(bump(), checkpoint=path, max_calls=500).stop_reason == "max_calls"
    calls = []
    resumed = sample_prior(bump(on_call=calls.append), checkpoint=path)
    assert bits(resumed) == bits(sample_prior(bump()))
    assert sum(calls) < resumed.n_calls - 250


@posix
def test_twenty_kills_at_random_moments_all_resume_to_the_same_bits(tmp_path):
    code = """
        import json, os, random, signal, sys, time
        from marglik.runtime.checkpoints import checkpoint
        from tests.runtime.toys import *

        checkpoint.LARGEST_SHARE_OF_TIME = 100  # So that many kills land in a save.
        run = lambda name: ml.evidence(bump(), **QUICK, checkpoint=f"{sys.argv[1]}/{name}")
        ml.evidence(bump(), **QUICK)
        started = time.monotonic()
        run("timed")
        seconds, moments, resumed = time.monotonic() - started, random.Random(0), []
        for trial in range(200):
            if (child := os.fork()) == 0:
                run(trial)
                os._exit(0)
            time.sleep(moments.uniform(0, seconds))
            os.kill(child, signal.SIGKILL)
            if os.WIFSIGNALED(os.waitpid(child, 0)[1]) and os.path.exists(f"{sys.argv[1]}/{trial}"):
                resumed.append(bits(run(trial)))
            if len(resumed) == 20:
                break
        print(json.dumps(resumed))
    """
    out, err = start_python(code, tmp_path).communicate(timeout=600)
    assert out, err
    assert json.loads(out) == [list(bits(ml.evidence(bump(), **QUICK)))] * 20


@posix
def test_a_full_disk_costs_neither_the_run_nor_the_checkpoint(path):
    code = """
        import json, resource, sys
        from tests.runtime.toys import *

        def fill_the_disk(progress):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        result = sample_prior(bump(), checkpoint=sys.argv[1], callback=fill_the_disk)
        print(json.dumps(bits(result)))
    """
    out, err = start_python(code, path).communicate(timeout=120)
    assert "The checkpoint was not saved" in err
    assert tuple(json.loads(out)) == bits(sample_prior(bump(), checkpoint=path))
    assert not list(path.parent.glob("*.partial"))


def is_running(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@posix
@pytest.mark.parametrize(
    ("number", "workers", "status"),
    [("SIGTERM", 1, 143), ("SIGTERM", 2, 143), ("SIGINT", 2, 130), ("SIGKILL", 2, -9)],
)
def test_a_signal_saves_and_leaves_no_workers_behind(tmp_path, number, workers, status):
    (tmp_path / "model.py").write_text(
        "import os, pathlib, time\n"
        "from tests.runtime.toys import bump\n"
        "calls = []\n"
        "def stall(n):\n"
        "    calls.append(n)\n"
        "    if sum(calls) > 100:\n"
        "        pathlib.Path(f'{os.getpid()}.stalled').touch()\n"
        "        time.sleep(3600)\n"
        "model = bump(on_call=stall)\n"
    )
    process = start_python(
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from marglik.cli.main import main; main()",
        *("run", "model.py", "--seed", 3, "--tol", 0.05, "--effort", "quick"),
        *("--checkpoint", "saved", "--workers", workers),
        cwd=tmp_path,
        start_new_session=True,
    )
    try:
        wait_until(lambda: any(tmp_path.glob("*.stalled")))
        with pytest.raises(ml.CheckpointError, match="in use"):
            ml.compare({"model": bump()}, **QUICK, checkpoint=tmp_path / "saved")
        # A terminal or a batch scheduler signals the whole group; the kernel kills one process.
        (os.kill if number == "SIGKILL" else os.killpg)(process.pid, getattr(signal, number))
        _, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == status, err
    if number != "SIGKILL":
        assert "run again to resume" in err
        assert "Traceback" not in err
    wait_until(lambda: not any(is_running(int(f.stem)) for f in tmp_path.glob("*.stalled")))
    resumed = ml.compare({"model": bump()}, **QUICK, checkpoint=tmp_path / "saved")
    assert bits(resumed["model"]) == bits(ml.compare({"model": bump()}, **QUICK)["model"])
