"""Ctrl-C, and a GPU that runs out of memory."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import samebits
from samebits.runtime.entry import PUBLIC
from tests.calls import CALLS, converted
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, needs_gpu

COMMAND = """
import signal, sys, time, samebits.cli
signal.signal(signal.SIGINT, signal.default_int_handler)  # the test runner may ignore it
def stall(*_, **__):
    print("stalled", flush=True)
    {stall}
{function} = stall
samebits.cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("function", "stall"),
    [
        pytest.param("samebits.batched_nms", "sum(iter(int, 1))", id="in native code"),
        pytest.param("import os; os.fsync", "time.sleep(600)", id="while writing"),
    ],
)
def test_ctrl_c_ends_a_command_and_loses_nothing(tmp_path, function, stall):
    np.savez(tmp_path / "in.npz", boxes=np.ones((2, 4), "f4"), scores=np.ones(2, "f4"))
    (tmp_path / "out.npz").write_text("earlier")
    arguments = "nms", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    command = sys.executable, "-c", COMMAND.format(function=function, stall=stall), *arguments
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stalled\n"
            time.sleep(0.3)  # until it is past the last line of Python
            process.send_signal(signal.SIGINT)
            assert process.wait(60) in (-signal.SIGINT, 130)
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "out.npz"]
    assert (tmp_path / "out.npz").read_text() == "earlier"


def test_an_interrupted_call_leaves_no_count_for_the_next(monkeypatch):
    pytest.importorskip("triton")

    def interrupt(*_):
        raise KeyboardInterrupt

    boxes, scores = CALLS["nms"][1][:2]
    monkeypatch.setattr("samebits.runtime.cuda.memory.Mailbox.collect", interrupt)
    with pytest.raises(KeyboardInterrupt):
        GPU.nms(boxes[:20], scores[:20], 0.5)
    monkeypatch.undo()
    assert_same_bytes(GPU.nms(boxes[:3], scores[:3], 0.5), CPU.nms(boxes[:3], scores[:3], 0.5))


@needs_gpu
def test_calls_work_after_running_out_of_memory():
    def huge(*shape):
        return torch.ones((), device="cuda").expand(*shape)

    limits = {"score_threshold": 0, "iou_threshold": 0.5, "max_detections": 9, "multi_label": True}
    too_large = [
        lambda: samebits.nms(huge(2**24, 4), huge(2**24), 0.5),
        lambda: samebits.nms(huge(2**22, 4), huge(2**22), 0.5),  # this one fails part of the way through
        lambda: samebits.box_iou(huge(30_000, 4), huge(30_000, 4)),
        lambda: samebits.roi_align(huge(1, 256, 9, 9), huge(10**5, 4), 7),
        lambda: samebits.roi_align_backward(huge(1, 256, 7, 7), huge(1, 4), (1, 256, 2000, 2000)),
        lambda: samebits.detect(huge(64, 10**4, 4), huge(64, 10**4, 80), **limits),
        lambda: samebits.reduce(huge(2, 2**29), 0),
    ]
    torch.cuda.empty_cache()
    held, room = torch.cuda.memory_allocated(), torch.cuda.memory_reserved() + 450 * 10**6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        for call in too_large:
            with pytest.raises(torch.OutOfMemoryError):
                call()
        assert torch.cuda.memory_allocated() <= held
        for operator, arguments, options in CALLS.values():
            moved = converted(GPU.put, (arguments, options))
            result = PUBLIC[operator](*moved[0], **moved[1])
            assert_same_bytes(as_numpy(result), CPU.call(operator, *arguments, **options))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
