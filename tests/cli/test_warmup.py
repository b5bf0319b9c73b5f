"""`samebits warmup`."""

import sys

import pytest

from samebits.runtime.cpu import cache, processor
from tests.devices import needs_gpu, run_python

AFTER_A_WARMUP = """
import numpy as np, samebits
from samebits.core.generator import Generator
from samebits.cli import app
from samebits.runtime.cpu import cache
from samebits.runtime.entry import PUBLIC
from tests.calls import CALLS, converted

app(["warmup", "--device", "cpu"], standalone_mode=False)
cache.saved = lambda name, binary: print("missed", name) or binary
for dtype in ("f2", "f4", "f8"):
    for operator, *arguments in CALLS.values():
        inputs, options = converted(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, arguments)
        PUBLIC[operator](*inputs, **options)
    draw = Generator(1)
    boxes, scores = draw.detections(50_000, dtype), draw.scores(50_000, dtype)
    samebits.batched_nms(boxes, scores, draw.integers(80, 50_000), 0.5)
    samebits.roi_align(np.ones((2, 64, 50, 50), dtype), draw.regions(500, 2, 50, 50), 7)
    samebits.reduce(draw.midpoint_rows(9, 9, dtype).T, 0)
"""


@pytest.mark.full
def test_ordinary_calls_need_no_other_kernel():
    printed = run_python("-c", AFTER_A_WARMUP)
    assert printed.startswith("Warmed up cpu in")
    assert "missed" not in printed


def test_it_fills_a_cold_cache(tmp_path):
    printed = run_python(
        "-m", "samebits", "warmup", "--op", "multibox_prior", "--device", "cpu", SAMEBITS_CACHE_DIR=tmp_path
    )
    assert len(list(tmp_path.glob("*/*.kernel"))) == len(processor.levels())
    assert printed.endswith(f"are in {tmp_path}")


@needs_gpu
def test_it_fills_a_gpus_cache(tmp_path):
    command = "-m", "samebits", "warmup", "--op", "box_iou", "--device", "cuda"
    run_python(*command, TRITON_CACHE_DIR=tmp_path)
    filled = set(tmp_path.glob("*/*.cubin"))
    call = "import samebits, torch; samebits.box_iou(*torch.ones(2, 500, 4).cuda())"
    run_python("-c", call, TRITON_CACHE_DIR=tmp_path)
    assert filled
    assert set(tmp_path.glob("*/*.cubin")) == filled


@pytest.mark.full
def test_a_cache_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AssertionError, match="cannot write the cache in"):
        run_python("-m", "samebits", "warmup", SAMEBITS_CACHE_DIR=tmp_path / "file")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_so_is_one_with_no_room_for_a_kernel(tmp_path):
    program = """
import resource
from samebits.cli import app
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(app(["warmup", "--op", "multibox_prior", "--device", "cpu"], standalone_mode=False))
"""
    assert run_python("-c", program, SAMEBITS_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == "2"
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("variable", ["SAMEBITS_CACHE_DIR", "XDG_CACHE_HOME"])
def test_a_tilde_in_the_caches_path_is_the_home_folder(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("SAMEBITS_CACHE_DIR", raising=False)
    for name, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, variable: "~/kernels"}.items():
        monkeypatch.setenv(name, str(value))
    assert cache.root().is_relative_to(tmp_path / "kernels")
