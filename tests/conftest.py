import gc
import importlib
import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before Triton is imported
    gc.set_threshold(100_000)  # Numba's compiler otherwise spends a tenth of its time collecting
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of a GPU's memory

from tests.devices import CPU, GPU, forget_plans, needs_gpu

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_report_header():
    return f"GPU kernels run on: {torch.cuda.get_device_name() if GPU.is_real else 'the Triton interpreter'}"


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
    """Sets tuning constants of one back-end module, such as `tune("cuda.share_plan", LONG_LIST=8)`."""

    def set_constants(module, **constants):
        for name, value in constants.items():
            monkeypatch.setattr(importlib.import_module(f"samebits.{module}"), name, value)
        forget_plans()

    yield set_constants
    forget_plans()


@pytest.fixture
def few_programs(tune):
    """The interpreter's time goes by programs and steps, whatever their size."""
    if not GPU.is_real:
        tune("cuda.roi_align", PACKED_TILE=(2048, 32, 128, 4), SPACED_TILE=(2048, 1, 16, 4))
        tiles = [(4096, 16, 4, 4)]
        tune("cuda.roi_gradient", PACKED_TILES=tiles, PLANAR_TILES=tiles, LONG_PROGRAMS=1)
        tune("cuda.share_lists", TILE_HEIGHT=64, TILE_WIDTH=64)


@pytest.fixture(scope="session")
def outside_data():
    """Real detector output and public test cases, which are not part of the repository."""
    folder = Path(os.environ.get("SAMEBITS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "workloads").is_dir():
        pytest.skip("SAMEBITS_TEST_DATA does not name a folder of test data")
    return folder
