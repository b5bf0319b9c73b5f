"""What the interpreter hides shows in the compiled kernels."""

import json
from types import SimpleNamespace

import pytest

from tests.devices import run_python

ptx_audit = pytest.importorskip("tests.records.ptx_audit", reason="needs Triton")


def audited(*arguments):
    return json.loads(run_python("-m", "tests.records.ptx_audit", *arguments))


def test_no_kernel_has_an_instruction_that_could_change_bits():
    found = audited()
    assert {"nms._suppress_tiles", "heads._sort_tiles", "cuda._pack_channels"} < set(found)
    assert found == {kernel: [] for kernel in found}


@pytest.mark.full
@pytest.mark.parametrize("types", ["float64 float64", "float16 bfloat16", "int64 uint64"])
def test_nor_for_other_types(types):
    found = audited(*types.split())
    assert found["nms._suppress_tiles"] == []
    assert {kernel: rules for kernel, rules in found.items() if rules} == {}


@pytest.mark.full
def test_the_audit_fails_with_fusion_on():
    assert {"fused", "fusable"} <= set(audited("--fusion", "--family", "box_iou")["box_iou._fill_tiles"])


@pytest.mark.full
def test_it_does_so_in_every_family():
    found = audited("--fusion")
    assert "fusable" in found["nms._suppress_tiles"]
    for kernel in (
        "roi_align._pool",
        "roi_align._add_short_lists",
        "roi_align._write_contributions",
        "box_iou._sum_pairs",
        "detect._collect",
        "decode_boxes._decode_boxes",
        "proposal._decode_anchors",
        "multibox._collect_anchors",
        "reduce._sweep",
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
    assert ptx_audit.violations(line) == rules


@pytest.mark.parametrize(
    ("line", "expected"), [("FADD.SAT R4, R2, -R3;", True), ("FADD R4, R2, -R3;", False)]
)
def test_the_rule_on_machine_code_can_fail(line, expected):
    assert (
        ptx_audit.saturates(SimpleNamespace(asm={"ptx": "min.f32 %r1, %r2, 0f3F800000;", "sass": line}))
        == expected
    )
