"""The shipped hashes hold on every back end, and would notice a fused multiply-add."""

import shutil
from pathlib import Path

import pytest

import samebits
from samebits import reference
from samebits.check.cases import CASES
from samebits.check.fingerprints import digest, shipped
from samebits.check.inputs import Generator
from tests.devices import run_python

SMALL_CASES = [case for case in CASES if not case.large]

FUSED = """
from numba.extending import intrinsic

@intrinsic
def fused(context, a, b, c):
    from samebits.cpu import simd
    from samebits.cpu.simd import call

    def emit(builder, a, b, c):
        lanes = f"v{a.type.count}" if hasattr(a.type, "count") else ""
        return call(builder, f"llvm.fma.{lanes}f{32 if 'float' in str(a.type) else 64}", a.type, a, b, c)
    return simd._common_type(a, b, c)(a, b, c), simd._lowering(emit)
"""
FUSIONS = {
    "iou.py": (
        "return intersection, (a[4] + b[4]) - intersection",
        "return intersection, fused(maximum(minimum(a[2], b[2]) - maximum(a[0], b[0]), 0.0), "
        "maximum(a[1], b[1]) - minimum(a[3], b[3]), a[4] + b[4])",
    ),
    "coding.py": (
        "scaled(deltas[0], factors[0], by_variance) * side + middle",
        "fused(scaled(deltas[0], factors[0], by_variance), side, middle)",
    ),
    "exp.py": ("(r * r) * p - low", "fused(r * r, p, 0.0 - low)"),
    "roi.py": (
        "axis[0] + convert(bin_index, axis[1]) * axis[1]",
        "fused(convert(bin_index, axis[1]), axis[1], axis[0])",
    ),
}

PRINT_CHANGED = """
from samebits.check.cases import CASES
from samebits.check.fingerprints import digest, shipped
for case in CASES:
    if case.name == "decode_boxes/exp/float64" or "float32" in case.name:
        result = case.function(*case.arrays(), **case.options)
        if digest(result) != shipped()[case.name]:
            print(case.name)
"""


def test_the_generator_is_splitmix64():
    assert Generator(1234567).bits(2).tolist() == [6457827717110365317, 3203168211198807973]


def test_every_case_has_a_fingerprint():
    assert [case.name for case in CASES] == list(shipped())


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.name)
def test_the_reference(case):
    assert digest(getattr(reference, case.operator)(*case.arrays(), **case.options)) == shipped()[case.name]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_kernels(device, case):
    if not device.is_real and case.large:
        pytest.skip("needs a GPU")
    assert digest(device.call(case.function, *case.arrays(), **case.options)) == shipped()[case.name]


def test_a_fused_formula_changes_them(tmp_path):
    """The edited copy shares our compile cache, so this also shows that the cache does not go stale."""
    assert run_python("-c", PRINT_CHANGED) == ""
    package = shutil.copytree(Path(samebits.__file__).parent, tmp_path / "samebits")
    for name, edit in FUSIONS.items():
        formula = package / "formulas" / name
        formula.write_text(formula.read_text().replace(*edit) + FUSED)
    assert set(run_python("-c", PRINT_CHANGED, PYTHONPATH=tmp_path).split()) >= {
        "nms/threshold-pairs/float32/200",
        "box_iou/xyxy/float32",
        "box_iou/cxcywh/float32",
        "box_iou_backward/xyxy/float32",
        "roi_align/ratio-0/unaligned/float32/300",
        "roi_align_backward/ratio-2/aligned/float32/300",
        "multiscale_roi_align/float32",
        "decode_boxes/weights/float32",
        "decode_boxes/exp/float64",
        "multibox_detection/float32/100",
    }
