"""The shipped hashes hold on every back end, and would notice a fused multiply-add."""

import platform
import re
import shutil
from pathlib import Path

import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__

import samebits
from samebits.check.fingerprints import CASES, digest, shipped
from samebits.core.generator import Generator
from tests.devices import run_python

SLOW_TO_INTERPRET = "nms/xyxyxyxy|detect/xyxyxyxy|/(xyxyxyxy|xywhr)/.*float64"  # and near repeats of others
SLOW_TO_INTERPRET += "|(late|sample)_backward/.*(aligned|exact|border/sp|nearest/border|plain|cubic/d|64|16)"
FUSED = """
from numba.extending import intrinsic

@intrinsic
def fused(context, a, b, c):
    from samebits.runtime.cpu import simd
    from samebits.runtime.cpu.simd import call

    def emit(builder, a, b, c):
        lanes = f"v{a.type.count}" if hasattr(a.type, "count") else ""
        return call(builder, f"llvm.fma.{lanes}f{32 if 'float' in str(a.type) else 64}", a.type, a, b, c)
    return simd._common_type(a, b, c)(a, b, c), simd._lowering(emit)
"""
FUSIONS = {
    "formulas/iou.py": (
        "return intersection, union_of(a, b, intersection)",
        "return intersection, fused(maximum(minimum(a[2], b[2]) - maximum(a[0], b[0]), 0.0), "
        "maximum(a[1], b[1]) - minimum(a[3], b[3]), a[4] + b[4])",
    ),
    "formulas/coding.py": (
        "scaled(deltas[0], factors[0], by_variance) * side + middle",
        "fused(scaled(deltas[0], factors[0], by_variance), side, middle)",
    ),
    "formulas/exp.py": ("(r * r) * p - low", "fused(r * r, p, 0.0 - low)"),
    "ops/roi_align/formulas.py": (
        "axis[0] + convert(bin_index, axis[1]) * axis[1]",
        "fused(convert(bin_index, axis[1]), axis[1], axis[0])",
    ),
}


PRINT_CHANGED = """
from samebits.check.fingerprints import CASES, mismatch, shipped
for record, case in CASES:
    if case.name == "decode_boxes/exp/float64" or "float32" in case.name:
        if problem := mismatch(record, case, "cpu", shipped()[case.name]):
            assert problem.startswith("gave"), problem
            print(case.name)
"""


def each_case(marks):
    return pytest.mark.parametrize(
        ("record", "case"), [pytest.param(*each, id=each[1].name, marks=marks(each[1])) for each in CASES]
    )


def test_the_generator_is_splitmix64():
    assert Generator(1234567).bits(2).tolist() == [6457827717110365317, 3203168211198807973]


def test_every_case_has_a_fingerprint():
    assert sorted(case.name for _, case in CASES) == sorted(shipped())


@each_case(lambda case: [pytest.mark.full] if case.large else [])
def test_the_reference(record, case):
    inputs, options, _ = case.sample()
    assert digest(record.reference(*inputs, **options)) == shipped()[case.name]


@pytest.mark.usefixtures("few_programs")
@each_case(lambda case: [pytest.mark.full_if_interpreted] * bool(re.search(SLOW_TO_INTERPRET, case.name)))
def test_the_kernels(device, record, case):
    if not device.is_real and case.large:
        pytest.skip("needs a GPU")
    inputs, options, _ = case.sample()
    assert digest(device.call(record.function, *inputs, **options)) == shipped()[case.name]


@pytest.mark.full
def test_a_fused_formula_changes_them(tmp_path):
    """The edited copy shares our compile cache, so this also shows that the cache does not go stale."""
    assert run_python("-c", PRINT_CHANGED) == ""
    package = shutil.copytree(Path(samebits.__file__).parent, tmp_path / "samebits")
    for name, edit in FUSIONS.items():
        formula = package / name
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


ON_THIS_PROCESSOR = """
from numba.core.registry import cpu_target
from samebits.cli import app
print(*cpu_target.target_context.codegen().magic_tuple()[1:], sep="")
app(["check", "--device", "cpu"])
"""


@pytest.mark.full
@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs x86-64")
@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64"], ids=["without AVX-512", "without AVX2"])
def test_the_kernels_for_older_processors(level):
    """`.ci/arm` does this for Arm."""
    newer = [each for each in __cpu_dispatch__ if level == "x86-64" or "512" in each or "V4" in each]
    variables = {
        "NUMBA_CPU_NAME": level,
        "NUMBA_CPU_FEATURES": "",
        "NPY_DISABLE_CPU_FEATURES": " ".join(newer),
    }
    assert run_python("-c", ON_THIS_PROCESSOR, **variables).splitlines()[0] == level
