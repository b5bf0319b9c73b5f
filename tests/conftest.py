import gc
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before Triton is imported
    gc.set_threshold(100_000)  # the compilers otherwise spend a tenth of their time collecting
    if find_spec("triton"):
        from tests import interpreter

        interpreter.speed_up()
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of a GPU's memory
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=tempfile.gettempdir())

from tests.devices import CPU, GPU, family_module, forget_plans, needs_gpu

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="Also run the slow tests, which are marked `full`.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]
    # In `.ci/run` a clean install is meanwhile compiling the CPU's kernels, in the order of the fingerprints.
    items.sort(key=lambda item: {"test_ptx.py": -1, "test_fingerprints.py": 1}.get(item.path.name, 0))


def _is_slow(item):
    """A test that is slow only in the interpreter stays in the quick tier on every real device."""
    device = item.callspec.params.get("device", GPU) if hasattr(item, "callspec") else GPU
    return item.get_closest_marker("full") or (
        item.get_closest_marker("full_if_interpreted") and not device.is_real
    )


def pytest_report_header():
    return f"GPU kernels run on: {torch.cuda.get_device_name() if GPU.is_real else 'the Triton interpreter'}"


@pytest.fixture(autouse=True)
def _undo_what_importing_ultralytics_changes():
    open_image, had_limit = Image.open, "OMP_NUM_THREADS" in os.environ
    with np.printoptions():
        yield
    Image.open = open_image
    if not had_limit:
        os.environ.pop("OMP_NUM_THREADS", None)


@pytest.fixture(params=[CPU, GPU], ids=["cpu", "gpu"])
def device(request):
    return request.param


@pytest.fixture(params=[CPU, GPU], ids=["cpu", "gpu"])
def fast_device(request):
    """For inputs that would take the interpreter minutes."""
    if not request.param.is_real:
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def real_device(request):
    """A name, for tests that go through PyTorch's own machinery."""
    return request.param


@pytest.fixture
def tune(monkeypatch):
    """Sets constants of one back-end module, as in `tune("nms.cuda.ranking", MAX_BOXES_COUNTED=0)`."""

    def set_constants(module, **constants):
        for name, value in constants.items():
            monkeypatch.setattr(family_module(module), name, value)
        forget_plans()

    yield set_constants
    forget_plans()


@pytest.fixture
def few_programs(tune):
    """The interpreter's time goes by programs and steps, whatever their size."""
    if not GPU.is_real and find_spec("triton"):
        tune("roi_align.cuda.forward", PACKED_TILE=(2048, 32, 128, 4), SPACED_TILE=(2048, 1, 16, 4))
        tune("roi_align.cuda.planes", BINS=1024, CHANNELS_AT_ONCE=2, MIN_PROGRAMS=1)
        tune("roi_align.cuda.few_regions", MAX_SAMPLES=0)
        tiles = [(4096, 16, 4, 4)]
        tune("roi_align.cuda.sums", PACKED_TILES=tiles, PLANAR_TILES=tiles, LONG_PROGRAMS=1)
        tune("roi_align.cuda.contribution_lists", TILE_HEIGHT=64, TILE_WIDTH=64)


@pytest.fixture(scope="session")
def outside_data():
    """Real detector output and public test cases, which are not part of the repository."""
    folder = Path(os.environ.get("SAMEBITS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "workloads").is_dir():
        pytest.skip("SAMEBITS_TEST_DATA does not name a folder of test data")
    return folder
