import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before Triton is imported

from tests.devices import CPU, GPU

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


@pytest.fixture(scope="session")
def outside_data():
    """Real detector output and public test cases, which are not part of the repository."""
    folder = Path(os.environ.get("SAMEBITS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "workloads").is_dir():
        pytest.skip("SAMEBITS_TEST_DATA does not name a folder of test data")
    return folder
