"""The shipped hashes hold on every back end, and would notice a fused multiply-add."""

import shutil
from pathlib import Path

import pytest

import samebits
from samebits import reference
from samebits.check.fingerprints import CASES, digest, shipped
from samebits.check.inputs import Generator
from tests.devices import run_python

SMALL_CASES = [case for case in CASES if not case.large]

FUSED = """
from numba.extending import intrinsic
from samebits.cpu import simd
from samebits.cpu.float_mode import _call

@intrinsic
def fused(context, a, b, c):
    def emit(builder, a, b, c):
        lanes = f"v{a.type.count}" if hasattr(a.type, "count") else ""
        return _call(builder, f"llvm.fma.{lanes}f{32 if 'float' in str(a.type) else 64}", a.type, a, b, c)
    return simd._common_type(a, b, c)(a, b, c), simd._lowering(emit)
"""
FUSIONS = {
    "iou.py": ("(a[4] + b[4]) - intersection", "fused(width, (height - height) - height, a[4] + b[4])"),
    "roi.py": (
        "axis[0] + convert(bin_index, axis[1]) * axis[1]",
        "fused(convert(bin_index, axis[1]), axis[1], axis[0])",
    ),
}

PRINT_CHANGED = """
from samebits.check.fingerprints import CASES, digest, shipped
for case in CASES:
    if "float32" in case.name:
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
    }
