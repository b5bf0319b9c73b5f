"""`samebits warmup`."""

import subprocess
import sys

import pytest

from samebits.runtime.cpu import cache, processor
from tests.devices import environment, needs_gpu, run_python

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
    samebits.nms(boxes, scores, 0.5), samebits.nms(boxes % 100, scores, 0.5)
    samebits.nms(np.arange(30_000, dtype=dtype)[:, None] + np.int8([0, 0, 9, 9]), np.arange(30_000) % 99, 0.5)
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


MODEL = """
import numpy as np, samebits, sys
def detect():
    print(samebits.decode_boxes(np.zeros((1, 4), "f4"), np.float32([[0, 0, 4, 2]])).tolist())
def load():
    return detect
def broken():
    raise LookupError("no weights")
"""
DEPLOYED = """
import sys, app
from samebits.runtime.cpu import cache
app.detect()
print(cache.level().name, "samebits.runtime.cpu.compiler" in sys.modules)
"""


def warm_up(folder, *arguments):
    (folder / "app.py").write_text(MODEL)
    command = [sys.executable, "-m", "samebits", "warmup", *arguments]
    variables = environment(SAMEBITS_CACHE_DIR=folder / "cache")
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A folder with a model, and a cache that was warmed up for it."""
    done = warm_up(folder := tmp_path_factory.mktemp("image"), "--run", "app:detect")
    assert (done.returncode, done.stdout[:31]) == (0, "Warmed up what app:detect needs"), done.stderr
    return folder


def test_it_can_cover_just_what_a_model_runs(image):
    assert {each.name.split(".")[2] for each in image.glob("cache/*/*.kernel")} == {"decode_boxes"}


@pytest.mark.skipif(processor.levels()[-1].name != "x86-64-v3", reason="needs AVX2")
@pytest.mark.parametrize(
    ("model", "features"),
    [("haswell", processor._V3), ("znver1", processor._V3 | {"sse4a"}), ("skylake-avx512", processor._V4)],
    ids=["Intel's", "AMD's", "one with AVX-512"],
)
def test_its_cache_serves_another_processor_and_is_not_written(image, model, features):
    """Here Numba is only told of another. `.ci/moved-cache` runs on one, under qemu."""
    before = {each: each.stat().st_mtime_ns for each in image.glob("cache/**/*")}
    told = {"NUMBA_CPU_NAME": model, "NUMBA_CPU_FEATURES": ",".join(f"+{each}" for each in features)}
    program = f"import sys; sys.path.append({str(image)!r})" + DEPLOYED
    printed = run_python("-c", program, SAMEBITS_CACHE_DIR=image / "cache", **told)
    level = processor.levels()[0 if "avx512f" in features else -1].name
    assert printed.splitlines() == ["[[0.0, 0.0, 4.0, 2.0]]", f"{level} False"]
    assert {each: each.stat().st_mtime_ns for each in image.glob("cache/**/*")} == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["app:load"], "ran none of samebits' operators"),
        pytest.param(["app:broken"], "LookupError: no weights", marks=pytest.mark.full),
        pytest.param(["app:absent"], "cannot load app:absent", marks=pytest.mark.full),
        (["app:detect", "--op", "nms"], "chooses its own"),
    ],
)
def test_a_function_that_warms_up_nothing_is_an_error(tmp_path, arguments, words):
    done = warm_up(tmp_path, "--run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
