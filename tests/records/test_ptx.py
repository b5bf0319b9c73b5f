"""What the interpreter hides shows in the compiled kernels."""

import json
from types import SimpleNamespace

import pytest

from samebits.core.gpus import GENERATIONS
from tests.devices import run_python

triton = pytest.importorskip("triton")
ptx_audit = pytest.importorskip("tests.records.ptx_audit", reason="needs Triton")


def audited(*arguments):
    return json.loads(run_python("-m", "tests.records.ptx_audit", *arguments))


def test_no_kernel_has_an_instruction_that_could_change_bits():
    found = audited("--quick")
    assert {"nms.suppress_parts", "heads._sort_tiles", "cuda._pack_channels"} < set(found)
    assert found == {kernel: [] for kernel in found}


@pytest.mark.full
@pytest.mark.parametrize("types", ["float64 float64", "float16 bfloat16", "int64 uint64"])
def test_nor_for_other_types(types):
    found = audited(*types.split())
    assert found["nms.suppress_parts"] == []
    assert {kernel: rules for kernel, rules in found.items() if rules} == {}


@pytest.mark.full
def test_the_audit_fails_with_fusion_on():
    assert {"fused", "fusable"} <= set(audited("--fusion", "--family", "box_iou")["box_iou._fill_tiles"])


@pytest.mark.full
def test_it_does_so_in_every_family():
    found = audited("--fusion")
    assert "fusable" in found["nms.suppress_parts"]
    for kernel in (
        "roi_align._pool",
        "roi_align._add_short_lists",
        "roi_align._write_contributions",
        "box_iou._sum_pairs",
        "detect.collect",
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
        ("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r1}, {%r2};", {"tensor core"}),
        ("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%r1}, %rd2;", {"tensor core"}),
        ("mul.rn.f32 %r1, %r2, %r3; mad.lo.s32 %r1, %r2, %r3, %r4; // fma.rn.f32", set()),
    ],
)
def test_each_rule_can_fail(line, rules):
    assert ptx_audit.violations(line) == rules
    assert ptx_audit.violations(line, may_fuse=True) == rules - {"fused"}


def test_a_layer_may_fuse_only_as_ieee_says():
    assert ptx_audit.violations("fma.rz.f32 %r1, %r2, %r3, %r4;", may_fuse=True) == {"fused"}
    assert ptx_audit.violations("fma.rn.ftz.f32 %r1, %r2, %r3, %r4;", may_fuse=True) == {"fused", "flushing"}


@pytest.mark.parametrize(
    ("ptx", "code", "undivided", "rules"),
    [
        ("min.f32 %r1, %r2, 0f3F800000;", "FADD.SAT R4, R2, -R3;", "", {"saturating"}),
        ("min.f32 %r1, %r2, 0f3F800000;", "FADD R4, R2, -R3;", "", set()),
        ("mul.rn.f64 %rd1, %rd2, %rd3;", "DFMA R4, R2, R6, R8;", "", {"fused by the assembler"}),
        ("div.rn.f32 %r1, %r2, %r3;", "FFMA R4, R2, R3, R5;", "FMUL R4, R2, R3;", set()),
        (
            "div.rn.f32 %r1, %r2, %r3;",
            "FFMA R4, R2, R3, R5;",
            "FFMA R4, R2, R3, R5;",
            {"fused by the assembler"},
        ),
        ("div.rn.f32 %r1, %r2, %r3;", "FFMA2 R4, R2, R6, R8;", "", {"fused by the assembler"}),
        ("fma.rn.f32 %r1, %r2, %r3, %r4;", "FFMA R4, R2, R3, R5;", "FMNMX R4, R2, R3, PT;", set()),
        ("fma.rn.f32 %r1, %r2, %r3, %r4;", "FFMA R4, R2, R3, R5;", "FFMA R1;", {"fused by the assembler"}),
        ("", "HGMMA.64x8x8.F32.TF32 R24, gdesc[UR4], R24;", "", {"tensor core"}),
    ],
)
def test_each_rule_on_machine_code_can_fail(ptx, code, undivided, rules):
    assert ptx_audit.machine_violations(ptx, code, lambda _: undivided) == rules


@pytest.mark.full
@pytest.mark.parametrize("capability", GENERATIONS)
def test_nor_in_the_machine_code_of_any_generation(capability):
    if capability in ((103, 110, 121) if triton.__version__.startswith("3.6.") else (70,)):
        pytest.skip(
            "this Triton's disassembler does not know it, and that of the other in the full tier does"
        )
    found = audited("--capability", capability)
    assert found == {kernel: [] for kernel in found}


@pytest.mark.full
@pytest.mark.parametrize("types", ["float64 float64", "float16 bfloat16"])
@pytest.mark.parametrize("capability", [75, 100, 120])
def test_nor_for_other_types_on_old_and_new_cards(capability, types):
    found = audited(*types.split(), "--capability", capability)
    assert {kernel: rules for kernel, rules in found.items() if rules} == {}


@pytest.mark.full
def test_widened_factors_stay_off_blackwells_16_bit_instructions():
    found = audited("float16", "bfloat16", "--capability", 100, "--family", "products")
    assert found["products.multiply_tiles"] == found["products._walk_terms"] == []


@pytest.mark.full
def test_blackwells_packed_arithmetic_is_taken_apart():
    """Left packed, the assembler of Triton 3.6 fuses it. That of later versions does not."""
    arguments = "--capability", 120, "--family", "decode_boxes"
    assert audited(*arguments) == {"decode_boxes._decode_boxes": []}
    fused = ["fused by the assembler"] * triton.__version__.startswith("3.6.")
    assert audited(*arguments, "--packed") == {"decode_boxes._decode_boxes": [*fused, "packed"]}


@pytest.mark.full
def test_a_rehearsal_compiles_without_a_gpu(tmp_path):
    program = "from samebits.ops.nms.cuda import backend; backend.rehearse(86)"
    run_python("-c", program, TRITON_CACHE_DIR=tmp_path, TRITON_STORE_BINARY_ONLY=1)
    assert {each.stem for each in tmp_path.glob("*/*.cubin")} == {
        "rank_by_counting",
        "_count_runs",
        "_merge_into_table",
        "suppress_parts",
    }


ENTRY = ".visible .entry k(.param .u64 .ptr .global a, .param .u64 b, .param .u64 c) .reqntid 64 { ret; }"
METADATA = {
    "global_scratch_size": 0,
    "profile_scratch_size": 0,
    "num_ctas": 1,
    "num_warps": 2,
    "launch_cooperative_grid": False,
    "launch_pdl": False,
}


@pytest.mark.parametrize(
    ("edit", "changes", "problem"),
    [
        (("", ""), {}, None),
        ((".u64 b", ".u32 b"), {}, "3 parameters of 64 bits"),
        ((".u64 c", ".u64 c, .param .u64 d"), {}, "3 parameters of 64 bits"),
        ((".entry", ".func"), {}, "3 parameters of 64 bits"),
        (("", ""), {"profile_scratch_size": 8}, "scratch memory"),
        (("", ""), {"global_scratch_size": 8}, "scratch memory"),
        (("", ""), {"num_ctas": 2}, "attributes"),
        (("", ""), {"num_warps": 4}, "128 threads"),
        (("ret;", "mul.rn.f32x2 %rd1, %rd2, %rd3;"), {}, "packed"),
        (("ret;", "\n\t@%p1 tcgen05.mma.cta_group::1.kind::tf32 [%r1], [%r2];"), {}, "tensor cores"),
        (("ret;", "\n\tmma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r1};"), {}, "tensor cores"),
    ],
)
def test_the_launcher_checks_each_of_its_assumptions(edit, changes, problem):
    built = SimpleNamespace(asm={"ptx": ENTRY.replace(*edit)}, metadata=SimpleNamespace(**METADATA | changes))
    found = ptx_audit.compiler.problem_with(built, 1)
    assert found is None if problem is None else problem in found
