"""The shipped hashes hold on every back end, and would notice a fused multiply-add."""

import shutil
from pathlib import Path

import pytest

import samebits
from samebits import reference
from samebits.check.fingerprints import CASES, digest, shipped
from samebits.check.inputs import Generator
from tests.devices import run_python

SMALL_CASES = [case for case in CASES if len(case.arrays()[0]) < 1000]

FUSED_UNION = """
from numba.extending import intrinsic
from samebits.cpu import simd

@intrinsic
def fused_union(context, areas, width, height):
    def emit(builder, areas, width, height):
        lanes = f"v{simd.WIDTH}f{32 if str(areas.type.element) == 'float' else 64}"
        from samebits.cpu.float_mode import _call
        return _call(builder, f"llvm.fma.{lanes}", areas.type, builder.fneg(width), height, areas)
    return areas(areas, width, height), simd._lowering(emit)
"""

PRINT_CHANGED = """
import samebits
from samebits.check.fingerprints import CASES, digest, shipped
for case in CASES:
    if "float32" in case.name:
        result = getattr(samebits, case.operator)(*case.arrays(), **case.options)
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
    if not device.is_real and case not in SMALL_CASES:
        pytest.skip("needs a GPU")
    assert digest(device.call(case.operator, *case.arrays(), **case.options)) == shipped()[case.name]


def test_a_fused_formula_changes_them(tmp_path):
    """The edited copy shares our compile cache, so this also shows that the cache does not go stale."""
    assert run_python("-c", PRINT_CHANGED) == ""
    package = shutil.copytree(Path(samebits.__file__).parent, tmp_path / "samebits")
    formula = package / "formulas" / "iou.py"
    fused = formula.read_text().replace(
        "(a[4] + b[4]) - intersection", "fused_union(a[4] + b[4], width, height)"
    )
    formula.write_text(fused + FUSED_UNION)
    changed = run_python("-c", PRINT_CHANGED, PYTHONPATH=tmp_path).split()
    assert {"nms/threshold-pairs/float32/200", "box_iou/xyxy/float32", "box_iou/cxcywh/float32"} <= set(
        changed
    )
