"""The CPU back end beside threads, forks, and other libraries' float modes."""

import contextlib
import functools
import gc
import os
import queue
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import samebits
from samebits import reference
from samebits.core.generator import Generator
from samebits.runtime.cpu import threads
from tests.devices import assert_same_bytes, run_python

THREADED_WORK = """
import samebits
from samebits.core.generator import Generator
from samebits.runtime.cpu import threads
samebits.set_num_threads(3)
draw = Generator(1)
arrays = draw.detections(30_000), draw.scores(30_000), draw.integers(50, 30_000)
expected = samebits.batched_nms(*arrays, 0.5).tobytes()
def agrees():
    return samebits.batched_nms(*arrays, 0.5).tobytes() == expected
"""


def test_concurrent_callers(fast_device):
    def work(seed):
        draw = Generator(seed)
        size = (300, 7000, 30_000)[seed % 3]
        arrays = draw.detections(size), draw.scores(size), draw.integers(50, size)
        return fast_device.batched_nms(*arrays, 0.5).tobytes(), fast_device.box_iou(
            arrays[0][:40], arrays[0]
        ).tobytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(18))) == list(map(work, range(18)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    program = """
import os, threading
if (child := os.fork()) == 0:
    os._exit(0 if agrees() and threading.active_count() > 1 else 1)
print(os.waitpid(child, 0)[1], agrees())
"""
    assert run_python("-c", THREADED_WORK + program) == "0 True"


def test_a_call_while_the_interpreter_exits():
    assert (
        run_python("-c", THREADED_WORK + "import atexit; atexit.register(lambda: print(agrees()))") == "True"
    )


def test_an_error_in_shared_work_reaches_the_caller(monkeypatch):
    def work(start, stop):
        if stop == 100:
            raise MemoryError

    monkeypatch.setattr("samebits.thread_limit._chosen", 4)
    with pytest.raises(MemoryError):
        threads.parallel_for(work, 100, 1)


def test_no_thread_is_still_at_work_when_an_error_arrives(monkeypatch):
    """Kernels read by address, so the caller's arrays must outlive them."""
    begun, ended = threading.Event(), threading.Event()

    def work(start, stop):
        if threading.current_thread().name != "samebits":
            begun.wait(60)
            raise KeyboardInterrupt
        begun.set()
        time.sleep(0.1)
        ended.set()

    monkeypatch.setattr("samebits.thread_limit._chosen", 2)
    with pytest.raises(KeyboardInterrupt):
        threads.parallel_for(work, 100, 1)
    assert ended.is_set()


@pytest.mark.parametrize("fails", [False, True])
def test_a_late_helper_holds_none_of_the_callers_arrays(monkeypatch, fails):
    """If it freed a tensor while the interpreter exits, the process would abort."""

    def work(array, start, stop):
        array[start:stop] = array[len(array) if fails else 0]

    monkeypatch.setattr(threads, "get_num_threads", lambda: 2)
    monkeypatch.setattr(threads, "_helpers", [None])
    monkeypatch.setattr(threads, "_jobs", queue.SimpleQueue())  # that nobody serves
    arrays = [np.zeros(8)]
    array = weakref.ref(arrays[0])
    with pytest.raises(IndexError) if fails else contextlib.nullcontext():
        threads.parallel_for(functools.partial(work, arrays.pop()), 8, 1)
    gc.collect()
    assert (threads._jobs.qsize(), array()) == (1, None)


def test_flush_to_zero_changes_nothing_and_is_left_on(monkeypatch):
    draw = Generator(2)
    boxes, scores = draw.detections(1200) * np.float32(1e-22), draw.scores(1200) * np.float32(1e-40)
    expected = reference.nms(boxes, scores, 0.5, score_threshold=1e-42), reference.box_iou(boxes, boxes)
    monkeypatch.setattr("samebits.thread_limit._chosen", 3)
    threads._new_pool()  # its threads will start while the mode is on
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU has no flush mode")
    try:
        actual = samebits.nms(boxes, scores, 0.5, score_threshold=1e-42), samebits.box_iou(boxes, boxes)
        flushed = reference.box_iou(boxes, boxes)
    finally:
        torch.set_flush_denormal(False)
    assert flushed.tobytes() != expected[1].tobytes()
    assert_same_bytes(actual[0], expected[0])
    assert_same_bytes(actual[1], expected[1])


@pytest.mark.full
def test_a_cpu_without_wide_registers():
    program = """
from samebits.check.fingerprints import CASES, mismatch, shipped
endings = "float16", "float32/20000", "float32/300", "32/5000"
cases = [(record, case) for record, case in CASES if case.name.endswith(endings)]
print(sum(mismatch(record, case, "cpu", shipped()[case.name]) is None for record, case in cases), len(cases))
"""
    assert run_python("-c", program, NUMBA_CPU_NAME="generic") == "47 47"
