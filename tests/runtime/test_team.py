"""The team of threads that layers run on."""

import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from samebits.runtime.cpu import atomics, team
from tests.devices import run_python


@team.shared
def _count_visits(plan, arrays, index, scratch):
    for _ in range(plan[0]):
        atomics.pause()
    atomics.add(arrays[0] + 8 * index, 1)
    atomics.exchange(arrays[1] + 8 * index, scratch + arrays[2])


def visit(count, threads, pauses=0):
    """The scratch memory that the tasks were given."""
    visits, scratches = np.zeros((2, count), np.int64)
    _count_visits((pauses,), count, threads)(visits, scratches, None)
    assert visits.tolist() == [1] * count
    return set(scratches.tolist())


def test_each_task_runs_once_for_any_count_and_team():
    for _ in range(10):
        for count in range(40):
            for threads in (1, 2, 3, 7):
                assert len(visit(count, threads)) <= threads + 1  # a member may still be leaving the last job


def test_sleeping_members_wake_and_idle_ones_sleep():
    visit(4, 4)
    for _ in range(3):
        time.sleep(0.1)
        assert len(visit(64, 4, 100_000)) > 1
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.1


def test_callers_at_the_same_time():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda count: visit(1 + count % 23, 3, 50), range(2000)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_team_of_its_own():
    visit(8, 3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert len(pool.apply_async(visit, (64, 3, 100_000)).get(60)) > 1


def test_the_interpreter_exits_while_members_spin():
    program = "import numpy, samebits; samebits.set_num_threads(4); x = numpy.ones((300, 300), 'f4'); "
    assert run_python("-c", program + "print(samebits.nn.matmul(x, x).min())") == "300.0"
