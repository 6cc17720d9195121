import json
import multiprocessing
import os
import shutil
import sys
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import marglik as ml
from marglik.runtime.parallel import parcels
from marglik.runtime.parallel.backends import open_workers
from marglik.runtime.parallel.workers import open_pool
from tests.runtime.toys import QUICK, ROOT, bits, bump, sample_prior, start_python, wait_until


def fussy_model(vectorized):
    """A likelihood that shows, in its last bits, the size of the batch that it was given."""
    prior = {"x": ml.MultivariateNormal([0, 0], [[1, 0.3], [0.3, 1]]), "s": ml.Gamma(3, rate=3)}

    def log_likelihood(p):
        return -((p["x"] - 1) ** 2).sum(axis=-1) - p["s"] + 1e-13 * np.size(p["s"])

    return ml.Model(prior, log_likelihood, vectorized=vectorized)


@pytest.fixture(scope="module")
def serial_bits():
    return {kind: bits(ml.evidence(fussy_model(kind), **QUICK)) for kind in (False, True)}


@pytest.fixture(scope="module")
def local():
    with open_workers(3) as backend:
        yield backend


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(4) as executor:
        yield executor


@pytest.fixture(scope="module")
def spawned():
    sys.path.insert(0, str(ROOT))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor
    sys.path.remove(str(ROOT))


@pytest.fixture(scope="module")
def dask():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=60,
        scheduler_kwargs={"allowed_failures": 0, "dashboard": False},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("backend", ["local", "threads", "spawned", "dask"])
@pytest.mark.parametrize("vectorized", [False, True])
def test_every_back_end_gives_the_bits_of_a_serial_run(request, serial_bits, backend, vectorized):
    workers = request.getfixturevalue(backend)
    result = ml.evidence(fussy_model(vectorized), **QUICK, workers=workers)
    assert bits(result) == serial_bits[vectorized]


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
def test_atoms_give_the_same_bits_on_workers(local):
    model = ml.Model(
        {"a": ml.Atoms({"flux": ml.Normal(0, 1)}, count=ml.Integer(0, 3))},
        lambda p: -0.5 * (2 - (p["a"]["flux"] * p["a"].active).sum(axis=-1)) ** 2,
        vectorized=True,
    )
    here, there = (
        ml.evidence(model, **QUICK, max_calls=30_000, workers=each) for each in (None, local)
    )
    assert np.isfinite(here.log_z)
    assert (here.log_z, here.n_calls) == (there.log_z, there.n_calls)


def test_compare_starts_its_workers_once_and_gives_them_one_thread(tmp_path):
    def leave_a_mark(n):
        if not (mark := tmp_path / str(os.getpid())).exists():
            mark.write_text(str({library["num_threads"] for library in threadpool_info()}))

    models = {name: bump(on_call=leave_a_mark) for name in "abc"}
    table = ml.compare(models, **QUICK, workers=2)
    marks = {int(mark.name): mark.read_text() for mark in tmp_path.iterdir()}
    assert len(marks) <= 2
    assert os.getpid() not in marks
    assert set(marks.values()) == {"{1}"}
    assert table.probabilities == ml.compare(models, **QUICK).probabilities


def test_mock_and_derived_values_are_computed_on_the_workers(local):
    model = bump(False, mock=lambda p: 2 * p["x"], derived=lambda p: {"process": os.getpid()})
    here, there = sample_prior(model), sample_prior(model, workers=local)
    np.testing.assert_array_equal(here.mock, there.mock)
    assert os.getpid() not in there.draws(rng=0)["process"]


def heavy_model(folder, megabytes=100):
    """Leaves one line in `folder` whenever its array is packed or unpacked."""

    def note(event, array=None):
        with (folder / event).open("a") as file:
            file.write(f"{os.getpid()}\n")
        return array

    class Tracked:
        def __reduce__(self):
            note("packed")
            return note, ("unpacked", np.zeros(megabytes * 125_000))

    big = Tracked()
    return bump(False, lambda n: (big, time.sleep(1e-3)))


@pytest.mark.parametrize("backend", ["local", "spawned", "dask"])
def test_a_big_closure_is_sent_once_a_worker(request, tmp_path, backend):
    sample_prior(heavy_model(tmp_path), workers=request.getfixturevalue(backend))
    assert len((tmp_path / "packed").read_text().split()) == 1
    workers = (tmp_path / "unpacked").read_text().split()
    assert len(workers) == len(set(workers))


class Remote(Executor):
    """An executor of unknown size whose workers cannot see this machine's files."""

    def __init__(self, executor):
        self.executor, self.parcels_sent = executor, 0

    def submit(self, function, token, source, *rest):
        self.parcels_sent += isinstance(source, bytes)
        if isinstance(source, parcels.OnDisk):
            source.path.unlink(missing_ok=True)
        return self.executor.submit(function, token, source, *rest)


def test_workers_without_a_shared_disk_get_the_model_with_a_task(spawned):
    remote = Remote(spawned)
    assert bits(sample_prior(bump(False), workers=remote)) == bits(sample_prior(bump(False)))
    assert 1 <= remote.parcels_sent < 10


def test_a_model_that_cannot_travel_is_refused_except_by_threads(local, threads):
    lock = threading.Lock()
    model = bump(on_call=lambda n: lock)
    with pytest.raises(ml.InputError, match=r"cannot be sent to the workers.*lock"):
        sample_prior(model, workers=local)
    assert sample_prior(model, workers=threads).trusted


@pytest.mark.parametrize("backend", ["spawned", "dask"])
def test_an_error_on_a_worker_shows_the_point_and_the_line(request, backend):
    with pytest.raises(ml.ModelError, match=r"ZeroDivisionError.*x=\[") as caught:
        sample_prior(bump(False, lambda n: n / 0), workers=request.getfixturevalue(backend))
    assert "n / 0" in "".join(caught.value.__notes__)


def test_outcomes_come_back_in_order_and_the_executor_stays_open(threads):
    with open_pool(threads, 10) as pool:
        assert pool.map(pow, range(50)) == [10**n for n in range(50)]
        assert pool.map(pow, []) == []
    assert threads.submit(abs, -1).result() == 1


def test_max_time_does_not_wait_for_a_stuck_worker():
    assert (
        sample_prior(bump(on_call=lambda n: time.sleep(3600)), workers=2, max_time=1).n_calls == 0
    )


@pytest.mark.parametrize("backend", ["local", "dask"])
def test_a_dead_worker_is_a_prompt_error_and_the_checkpoint_survives(request, tmp_path, backend):
    poison, checkpoint = tmp_path / "poison", tmp_path / "run.ckpt"
    model = bump(on_call=lambda n: poison.exists() and os._exit(1))
    workers = request.getfixturevalue(backend)
    with pytest.raises(ml.ModelError, match="worker died"):
        sample_prior(
            model, workers=workers, checkpoint=checkpoint, callback=lambda _: poison.touch()
        )
    calls = []
    resumed = sample_prior(bump(on_call=calls.append), checkpoint=checkpoint)
    assert bits(resumed) == bits(sample_prior(bump()))
    assert sum(calls) < 700


@pytest.fixture
def mpiexec():
    found = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if found is None or not find_spec("mpi4py"):
        pytest.skip("needs mpi4py and mpiexec")
    return found, "-n", "3"


def test_mpi_gives_the_same_bits_and_sends_the_model_once(mpiexec, serial_bits, tmp_path):
    code = """
        import json, pathlib, sys
        from mpi4py.futures import MPICommExecutor
        with MPICommExecutor() as executor:
            if executor is not None:
                from tests.runtime.parallel.test_workers import *
                sample_prior(heavy_model(pathlib.Path(sys.argv[1]), 10), workers=executor)
                print(json.dumps(bits(ml.evidence(fussy_model(False), **QUICK, workers=executor))))
    """
    out, err = start_python(code, tmp_path, launcher=mpiexec).communicate(timeout=300)
    assert out, err
    assert tuple(json.loads(out)) == serial_bits[False]
    workers = (tmp_path / "unpacked").read_text().split()
    assert len(workers) == len(set(workers)) == 2


def test_sigterm_to_mpiexec_lets_the_first_rank_save(mpiexec, tmp_path):
    (tmp_path / "model.py").write_text(
        "import time, marglik as ml\n"
        "m = ml.Model({'x': ml.Normal(0, 1)}, lambda p: time.sleep(0.02) or 0.0)"
    )
    process = start_python(
        "from marglik.cli.main import main; main()",
        *("run", "model.py", "--scheduler", "mpi", "--checkpoint", "saved"),
        launcher=(mpiexec[0], "-n", "2"),
        cwd=tmp_path,
    )
    try:
        wait_until(lambda: any(tmp_path.glob("saved/*.ckpt")))
    finally:
        process.terminate()
    assert "run again to resume" in process.communicate(timeout=120)[1]


MODEL_FILE = """
import marglik as ml
from beside import centre
model = ml.Model({"x": ml.Normal(0, 1)}, lambda p: -(p["x"] - centre()) ** 2, vectorized=True)
"""


def test_the_command_line_reaches_a_dask_cluster(dask, tmp_path):
    (tmp_path / "beside.py").write_text("def centre(): return 1")
    (tmp_path / "model.py").write_text(MODEL_FILE)
    process = start_python(
        "from marglik.cli.main import main; main()",
        *("run", tmp_path / "model.py", "--json", "--seed", 0, "--tol", 0.05),
        *("--effort", "quick", "--scheduler", dask.scheduler.address),
    )
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    (row,) = json.loads(out)["models"]
    assert abs(row["log_z"] - (-1 / 3 - np.log(3) / 2)) < 4 * row["log_z_error"] + 1e-6


def test_the_recovery_study_gives_the_same_bits_on_dask(dask):
    def given(sd):
        return lambda y: ml.Model(
            {"mean": ml.Normal(0, sd)},
            lambda p: -0.5 * (y - p["mean"]) ** 2,
            vectorized=True,
            simulate=lambda p, rng: rng.normal(p["mean"]),
        )

    models = {"narrow": given(1), "wide": given(5)}
    here, there = (ml.occam.simulate(models, draws=2, rng=0, workers=w) for w in (None, dask))
    assert here.data_sets == there.data_sets
    np.testing.assert_array_equal(here.log_z, there.log_z)
