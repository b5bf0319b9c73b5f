"""The CPU's compile cache: never stale, and no edit costs more kernels than use it."""

import collections
import json
import shutil
from pathlib import Path

import pytest

import samebits
from tests.devices import run_python

PRINT_DIGESTS = """
import functools, importlib, json, numpy, sys
from samebits.ops.nms.cpu import engine
from samebits.ops.reduce.cpu import accumulators, sweep
from samebits.ops.reduce.params import Method
from samebits.ops.registry import FAMILIES
from samebits.runtime.cpu.dependencies import digest_of
from samebits.runtime.cpu.jit import Kernel
for family in FAMILIES:
    importlib.import_module(f"{family}.cpu.backend")
modules = [module for name, module in sys.modules.items() if name.startswith("samebits.")]
members = [member for module in modules for member in vars(module).values()]
members.append(sweep.sweeping(accumulators.accumulator_for(Method.WATCHED, False, numpy.dtype("f4")), True))
members.append(engine._linker(False, None))
members += [each.args[0] for each in members if isinstance(each, functools.partial) and each.args]
kernels = [each for each in members if isinstance(each, Kernel)]
print(json.dumps({f"{each.__module__.split('.')[2]}.{each.__name__}": digest_of(each) for each in kernels}))
"""
USES_CORES = {"nms.link", "nms.planned", "nms.deal"}
HEADS = {"detect._detect", "multibox._detect", "proposal._propose"}
SORTS = {
    "cpu.rank_rows",
    "ordering._rank",
    "ordering._deal",
    "ordering._rank_piles",
    "nms._words",
    "nms.grouped_by_label",
    "nms._directly",
}
SORTS |= {f"soft_nms._{name}" for name in ("key_at", "passing_rows", "pick_between", "pick", "ranked")}
ALONG = "reduce.post_sweep"
CACHED_CALL = """
import samebits, sys
result = samebits.box_iou([[0, 0, 4, 4]], [[0, 0, 4, 1]])
print(result.item(), "compiled" if "samebits.runtime.cpu.compiler" in sys.modules else "loaded")
"""


@pytest.mark.full
def test_the_cache_is_used_repaired_and_never_stale(tmp_path):
    package = shutil.copytree(Path(samebits.__file__).parent, tmp_path / "samebits")
    cache = tmp_path / "cache"

    def call():
        return run_python("-c", CACHED_CALL, PYTHONPATH=tmp_path, SAMEBITS_CACHE_DIR=cache)

    assert [call(), call()] == ["0.25 compiled", "0.25 loaded"]
    (entry,) = cache.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [call(), call()] == ["0.25 compiled", "0.25 loaded"]
    formula = package / "formulas" / "iou.py"
    formula.write_text(formula.read_text().replace("(a[4] + b[4]) - intersection", "b[4]"))
    assert call() == "1.0 compiled"


@pytest.mark.full
def test_nothing_is_written_to_the_install_and_no_cache_is_needed(tmp_path):
    shutil.copytree(Path(samebits.__file__).parent, tmp_path / "samebits")
    (tmp_path / "file").touch()  # even root can make no folder under it
    before = set(tmp_path.rglob("*"))
    output = run_python(
        "-B", "-c", CACHED_CALL, PYTHONPATH=tmp_path, SAMEBITS_CACHE_DIR=tmp_path / "file" / "cache"
    )
    assert output == "0.25 compiled"
    assert set(tmp_path.rglob("*")) == before


@pytest.fixture(scope="module")
def digests():
    return json.loads(run_python("-c", PRINT_DIGESTS, PYTHONHASHSEED=1))


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        pytest.param(
            "ops/nms/cpu/curve.py", "import math", "import math\n\n# Moves every line.", set(), id="a comment"
        ),
        pytest.param("ops/nms/params.py", "2**24", "2**25", set(), id="a constant that no kernel uses"),
        pytest.param(
            "ops/nms/params.py",
            "2**63 - 1)",
            "2**63 - 2)",
            {"nms._words", "nms.grouped_by_label", "nms._directly", "proposal._propose"},
            id="a constant of params",
        ),
        pytest.param(
            "ops/nms/cpu/curve.py",
            "TIE = 64",
            "TIE = 65",
            {"nms.decide_by_tree", "soft_nms._pick_between"},
            id="a constant of another family",
        ),
        pytest.param("ops/nms/cpu/cores.py", "0.999", "0.99", USES_CORES, id="a helper behind an address"),
        pytest.param(
            "ops/roi_align/formulas.py",
            "(upper + ",
            "(upper - ",
            {"roi_align.visit", "roi_align_rotated.visit_rotated"},
            id="a formula",
        ),
        pytest.param(
            "formulas/order.py", "~value", "-value", SORTS | HEADS, id="a formula behind a choice of type"
        ),
        pytest.param(
            "ops/reduce/formulas/totals.py", "536870912.0", "1.0", {ALONG}, id="a formula behind a closure"
        ),
        pytest.param(
            "formulas/fused_exp.py",
            "1 / 720",
            "1 / 721",
            {"rows.post_softmax_rows"},
            id="a formula behind a task",
        ),
    ],
)
def test_an_edit_changes_the_keys_of_the_kernels_that_use_it(tmp_path, digests, file, old, new, changed):
    assert changed_by(tmp_path, digests, file, old, new) == changed


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        pytest.param(
            "runtime/cpu/simd.py",
            "operator.add, ir.IRBuilder.fadd",
            "operator.add, ir.IRBuilder.fsub",
            id="an operator of lanes",
        ),
        pytest.param("runtime/cpu/memory.py", "align=1", "align=4", id="an intrinsic"),
        pytest.param(
            "runtime/cpu/compiler/numba_parts.py",
            "fastmath=False",
            "fastmath=True",
            id="an option of the compiler",
        ),
    ],
)
def test_so_does_an_edit_to_the_compiler(tmp_path, digests, file, old, new):
    assert (
        changed_by(tmp_path, digests, file, old, new)
        >= {"roi_align.visit", "box_iou._sum_pairs", ALONG} | HEADS
    )


def test_the_names_of_a_tuples_fields_count():
    from numba import typeof

    from samebits.runtime.cpu.cache import _field_names

    one, other = (typeof((1.0, collections.namedtuple("Plan", names)(1, 2))) for names in ("a b", "b a"))
    assert repr(one) == repr(other)
    assert _field_names([one]) != _field_names([other])


def changed_by(folder, digests, file, old, new):
    """The copy also lies elsewhere and orders its sets otherwise, neither of which may count."""
    path = shutil.copytree(Path(samebits.__file__).parent, folder / "samebits") / file
    source = path.read_text("utf-8")
    assert old in source
    path.write_text(source.replace(old, new), "utf-8")
    edited = json.loads(run_python("-c", PRINT_DIGESTS, PYTHONPATH=folder, PYTHONHASHSEED=2))
    return {name for name in digests if edited[name] != digests[name]}
