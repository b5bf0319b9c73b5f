"""What each operation gives in the mode."""

import json
import math
import sys

import pytest
import torch
import torchvision

import samebits
from samebits.torch import reproducible
from samebits.torch.mode import dispatch
from samebits.torch.mode.exact import EXACT
from samebits.torch.mode.kernels import meaning_of
from samebits.torch.mode.rules import RULES
from tests.devices import run_python
from tests.mode import cases, fingerprints
from tests.mode.results import as_bytes

INF, NAN = math.inf, math.nan
TYPES = [cases.TYPES[0], *(pytest.param(each, marks=pytest.mark.full) for each in cases.TYPES[1:])]


@pytest.mark.parametrize("dtype", TYPES)
def test_every_case_has_the_bytes_that_a_gpu_gave(dtype, real_device):
    assert cases.digests(dtype, real_device) == fingerprints.saved()["cases"][dtype]


def test_every_rule_has_a_case():
    unseen = {getattr(rule.function, "__wrapped__", rule.function).__code__ for rule in RULES.values()}
    sys.setprofile(lambda frame, *_: unseen.discard(frame.f_code))
    try:
        cases.digests("float32", "cpu")
    finally:
        sys.setprofile(None)
    assert not unseen


def test_core_aten_is_covered():
    core = [name for name in dispatch.overloads() if name.startswith("aten::")]
    core = [name for name in core if torch.Tag.core in dispatch.operation(name).tags]
    left = {name[6:] for name in core if not meaning_of(name) and "backward" not in name}
    assert len(core) > 150
    assert left <= {"rand", "randn", "randperm", "_fft_r2c", "_fft_c2r", "_fft_c2c"}


def test_every_name_is_an_operation_and_has_one_meaning():
    for name in {*EXACT, *RULES}:
        namespace, _, rest = name.rpartition("::")
        stem, _, variant = rest.partition(".")
        library = getattr(torch.ops, namespace or "aten")
        packet = getattr(library, stem, None) or getattr(library, f"{stem}_")
        assert not variant or variant in packet.overloads(), name
    assert not EXACT.keys() & RULES.keys()


@pytest.mark.parametrize(
    ("dtype", "samples"),
    [
        ("float32", ["--samples", 2]),
        *(
            pytest.param(dtype, [], marks=pytest.mark.full)
            for dtype in (*cases.TYPES, "int64", "int32", "int16", "int8", "uint8", "bool")
        ),
    ],
)
def test_pytorchs_own_samples(dtype, samples):
    found = json.loads(run_python("-m", "tests.mode.opinfos", "--dtypes", dtype, *samples).splitlines()[-1])
    assert found["failures"] == {}
    assert found["calls"] > 2000
    reasons = {reason for name, each in found["refused"].items() for reason in each if meaning_of(name[5:])}
    assert not any("none of its own" in reason for reason in reasons)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (
            lambda t: t([NAN, INF, -INF, 3e9, -3e9, -2.7]).int(),
            [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), -2],
        ),
        (lambda t: t([-(2.0**31), 2**31]).int(), [-(2**31), 2**31 - 1]),
        (lambda t: t([0.9, 255]).byte(), [0, 255]),
        (lambda t: t([1, NAN]).byte(), [1, 0]),
        (lambda t: t([1e19, -1e19]).long(), [2**63 - 1, -(2**63)]),
        (lambda t: t([-1.0, 257, 1e10]).byte(), [255, 1, 255]),
        (lambda t: t([-0.0, NAN]).relu(), [0.0, NAN]),
        (lambda t: t([-0.0, 0]).maximum(t([0, -0.0])), [0.0, 0.0]),
        (lambda t: t([[0, -0.0], [-0.0, 0]]).amin(1), [-0.0, -0.0]),
        (lambda t: t([-0.0, 0]).clamp(0, 1), [0.0, 0.0]),
        (lambda t: t([1.0, 2, 2, NAN, 2]).topk(3).indices, [3, 1, 2]),
        (lambda t: t([2.0, 2, 3, 3]).cummax(0).indices, [0, 0, 2, 2]),
        (lambda t: t([1e30, 1, -1e30]).sum()[None], [1.0]),
        (lambda t: t([0.0, 0]).index_put((t([1, 1, 1]),), t([1.0, 2, 3])), [0.0, 3.0]),
        (lambda t: t([0.0]).index_add(0, t([0, 0, 0]), t([1e30, -1e30, 1])), [1.0]),
        (lambda t: t([0.0]).index_add(0, t([0, 0, 0]), t([1, 1e30, -1e30])), [0.0]),
        (lambda t: t([-(2**63)]) // -1, [-(2**63)]),
        (lambda t: (t([INF, -1]) - t([INF, 0])).signbit(), [False, True]),
        (lambda t: t([2.0]).copysign(t([INF]) - INF), [2.0]),
        (lambda t: t([3.0, 5]) / 0.3, [10.0, 16.66666603088379]),
    ],
)
def test_the_contract_decides_where_devices_differ(compute, expected, real_device):
    with reproducible():
        found = compute(lambda values: torch.tensor(values, device=real_device))
    assert as_bytes(found) == as_bytes(torch.tensor(expected, dtype=found.dtype))


def test_every_spelling_of_a_product_has_the_bytes_of_the_layer(real_device):
    x, weight = (cases.names("float32", real_device, False)[name] for name in "xy")
    with reproducible():
        spellings = [
            x @ weight.T,
            torch.nn.functional.linear(x, weight),
            torch.bmm(x[None], weight.T[None])[0],
            torch.stack([weight.mv(row) for row in x]),
            torch.einsum("ik,jk", x, weight),
            torch.conv2d(x[..., None, None], weight[..., None, None]).flatten(1),
        ]
    assert as_bytes(spellings) == as_bytes(samebits.nn.linear(x, weight)) * len(spellings)


@pytest.mark.parametrize("has_mask", [False, True])
def test_deformable_convolution(has_mask, real_device):
    given = cases.names("float32", real_device, False)
    image, offsets, kernel, bias = (given[name] for name in ("image", "offsets", "kernel", "channels"))
    options = kernel, bias, 2, 1, 1, offsets[:, ::2] if has_mask else None
    with reproducible():
        found = torchvision.ops.deform_conv2d(image, offsets, *options)
        unmoved = torchvision.ops.deform_conv2d(image, offsets * 0, *options[:-1])
        assert as_bytes(unmoved) == as_bytes(torch.conv2d(image, *options[:-1], 2))
    torch.testing.assert_close(
        found, torchvision.ops.deform_conv2d(image, offsets, *options), atol=1e-3, rtol=0
    )
