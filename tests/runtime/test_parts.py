import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marglik.engines.contract import Estimate, Status
from marglik.runtime.checkpoints import trees
from marglik.runtime.parallel import batches
from marglik.runtime.progress import Progress
from marglik.verdict import Caveat

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


@seeded
@given(st.integers(1, 10**6))
def test_chunks_are_bounded_and_a_big_batch_can_occupy_32_workers(n):
    chunk = batches.chunk_size(n, True, None)
    assert min(n, batches.SMALLEST_CHUNK) <= chunk <= batches.LARGEST_CHUNK
    assert n < 2048 or -(-n // chunk) >= 32


@seeded
@given(st.integers(1, 3000), st.integers(1, 600), st.integers(1, 64), st.floats(1e-8, 100))
def test_tasks_cover_the_batch_in_whole_chunks_whatever_the_timing(n, chunk, workers, seconds):
    cutter, tasks = batches.TaskCutter(), []
    for rows in cutter.cut(range(n), chunk, workers):
        cutter.observe(len(rows), seconds * len(rows))
        tasks.append(rows)
    assert np.concatenate(tasks).tolist() == list(range(n))
    assert all(rows[0] % chunk == 0 for rows in tasks)


def test_uneven_calls_leave_little_idle_time():
    seconds = np.random.default_rng(0).exponential(0.02, size=4000)
    cutter, busy_until = batches.TaskCutter(), np.zeros(32)
    for rows in cutter.cut(np.arange(len(seconds)), 1, len(busy_until)):
        busy_until[busy_until.argmin()] += seconds[rows].sum()
        cutter.observe(len(rows), seconds[rows].sum())
    assert busy_until.mean() / busy_until.max() > 0.9


def test_a_tree_survives_json_with_its_types_and_bits():
    shared = np.arange(6.0).reshape(2, 3).T
    tree = {
        1: (None, True, 2**70, 0.1, -np.inf, "text", np.float32(0.1), np.int64(3), np.bool_(True)),
        "nested": [Status("stage", 1.5), Estimate(0, 1, shared, shared, shared, (Caveat(*"abc"),))],
    }
    arrays = {}
    records = {"status": Status, "estimate": Estimate, "caveat": Caveat}
    stored = json.loads(json.dumps(trees.flatten(tree, arrays, records)))
    again = trees.rebuild(stored, arrays, records)
    assert len(arrays) == 1
    assert repr(again) == repr(tree)
    assert trees.digest(again) == trees.digest(tree) != trees.digest(tree | {1: ()})


@pytest.mark.parametrize(
    ("name", "fields"), [("pathlib:Path", {}), ("status", {}), ("status", {"stage": "", "gone": 1})]
)
def test_only_listed_records_with_their_own_fields_are_rebuilt(name, fields):
    with pytest.raises(trees.UnknownRecord):
        trees.rebuild({"record": name, "fields": fields}, {}, {"status": Status})


def test_a_line_of_progress():
    line = str(Progress("line\x1b", "measuring", 12345, -3.21, 0.02, 5.0, 3700.2))
    assert line == r"line\x1b: measuring, 12,345 calls, log Z -3.210 +/- 0.020, 1:01:41 left"


@seeded
@given(st.lists(st.booleans(), max_size=40))
def test_runs_hold_just_the_waiting_rows(waiting):
    runs = batches.runs_of(np.array(waiting, bool))
    assert [row for run in runs for row in run] == np.flatnonzero(waiting).tolist()
