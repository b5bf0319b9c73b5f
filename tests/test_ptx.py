"""What the interpreter hides shows in the compiled kernels."""

import json
from types import SimpleNamespace

import pytest

from tests.devices import run_python
from tests.ptx_audit import saturates, violations


def test_no_kernel_has_an_instruction_that_could_change_bits():
    found = json.loads(run_python("-m", "tests.ptx_audit"))
    assert "_suppress_tiles" in found
    assert found == {kernel: [] for kernel in found}


def test_the_audit_fails_with_fusion_on():
    found = json.loads(run_python("-m", "tests.ptx_audit", "--fusion"))
    assert "fusable" in found["_suppress_tiles"]
    assert {"fused", "fusable"} <= set(found["_fill_tiles"])
    for kernel in (
        "_pool",
        "_add_short_lists",
        "_write_shares",
        "_sum_pairs",
        "_collect",
        "_decode_boxes",
        "_decode_anchors",
        "_collect_anchors",
        "_sweep",
    ):
        assert "fused" in found[kernel]


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("fma.rn.f32 %r1, %r2, %r3, %r4;", {"fused"}),
        ("@%p1 mul.f64 %rd1, %rd2, %rd3;", {"fusable"}),
        ("{ add.f32x2 %rd1, %rd2, %rd3; }", {"fusable"}),
        ("div.full.f32 %r1, %r2, %r3;", {"approximate"}),
        ("ex2.approx.ftz.f32 %r1, %r2;", {"approximate", "flushing"}),
        ("atom.global.gpu.acq_rel.add.f32 %r1, [%rd1], %r2;", {"float atomic"}),
        ("mul.rn.f32 %r1, %r2, %r3; mad.lo.s32 %r1, %r2, %r3, %r4; // fma.rn.f32", set()),
    ],
)
def test_each_rule_can_fail(line, rules):
    assert violations(line) == rules


@pytest.mark.parametrize(
    ("line", "expected"), [("FADD.SAT R4, R2, -R3;", True), ("FADD R4, R2, -R3;", False)]
)
def test_the_rule_on_machine_code_can_fail(line, expected):
    assert saturates(SimpleNamespace(asm={"ptx": "min.f32 %r1, %r2, 0f3F800000;", "sass": line})) == expected
