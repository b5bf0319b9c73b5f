"""What the tests of MXNet's heads share."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from samebits import reference
from samebits.ops.nms.cpu.engine import engine_for
from tests.devices import CPU, assert_same_bytes


def recorded(family, pattern):
    paths = sorted((Path(__file__).parents[1] / family / "mxnet").glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def replay(device, operator, path):
    """Our result, MXNet's, and the options."""
    data = np.load(path)
    arrays = {name.removeprefix("in_"): data[name] for name in data if name.startswith("in_")}
    options = json.loads(str(data["meta"]))["kwargs"]
    if not device.is_real and sum(array.size for array in arrays.values()) > 10_000:
        pytest.skip("needs a GPU")
    found = device.call(operator, **arrays, **options)
    assert_same_bytes(found, getattr(reference, operator)(**arrays, **options))
    return found, [data[name] for name in data if name.startswith("out_")], options


def assert_as_the_reference(device, operator, arrays, **options):
    expected = getattr(reference, operator)(*arrays, **options)
    assert_same_bytes(device.call(operator, *arrays, **options), expected)


def assert_as_the_reference_on_the_cpu(call, index_at_once):
    with pytest.MonkeyPatch.context() as patch:
        if index_at_once:
            patch.setattr("samebits.ops.nms.cpu.engine.BUDGET", (0, 0))
            patch.setattr("samebits.ops.heads.cpu.selection.engine_for", engine_for.__wrapped__)
        assert_as_the_reference(CPU, *call[:2], **call[2])


@st.composite
def varied(draw, data, arrays):
    """The arrays in any float types and layouts, some with bad values."""
    varied = []
    for array in arrays:
        array = array.astype(draw(st.sampled_from(["f4", "f4", "f4", "f8", "f2"])))
        array = data.spoiled(array, 20) if draw(st.booleans()) else array
        varied.append(np.asfortranarray(array) if draw(st.booleans()) else array)
    return varied


def chosen(draw, **choices):
    return {name: draw(st.sampled_from(values)) for name, values in choices.items()}
