"""Every family has the same shape, and a new one is one folder and one line."""

import os
import re
import shutil
from pathlib import Path

import pytest

import samebits
from samebits.ops.registry import FAMILIES, PUBLIC_RECORDS, RECORDS
from samebits.runtime.entry import EAGER, LAYERS
from tests.calls import CALLS
from tests.devices import CPU, GPU, assert_same_bytes, run_python

ROOT, PACKAGE = Path(__file__).parents[2], Path(samebits.__file__).parent
NAMES = [family.rpartition(".")[2] for family in FAMILIES]
MODULES = "api", "params", "reference", "samples", "record", "torch", "cpu/backend", "cuda/backend"

USE_THE_NEW_OPERATOR = """
import samebits, torch
from samebits.cli import app
assert "doubled" in samebits.__all__
for command in "check", "warmup", "audit samebits":
    assert app([*command.split(), "--op", "doubled"], standalone_mode=False) == 0
values = torch.ones(3, requires_grad=True)
assert samebits.check_consistency(samebits.doubled, (values,), op="doubled").ok
for function in samebits.doubled, torch.compile(samebits.doubled, fullgraph=True, backend="aot_eager"):
    print(torch.autograd.grad(function(values).sum(), values)[0].tolist())
"""


@pytest.mark.parametrize("name", NAMES)
def test_each_family_has_the_same_files(name):
    folder = PACKAGE / "ops" / name
    paths = [folder / "fingerprints.json", *(folder / f"{module}.py" for module in MODULES)]
    paths += [ROOT / "tests" / name / "test_contract.py", ROOT / "benchmarks" / f"{name}.py"]
    assert [path for path in paths if not path.exists()] == []


def test_no_family_or_operator_is_left_out():
    assert {path.parent.name for path in PACKAGE.glob("ops/*/api.py")} == set(NAMES)
    assert set(RECORDS) == set(EAGER) > set(PUBLIC_RECORDS)
    for name, record in PUBLIC_RECORDS.items():
        assert getattr(samebits.nn if name in LAYERS else samebits, name) is record.function


@pytest.mark.parametrize("name", PUBLIC_RECORDS)
def test_a_public_operators_record_is_whole(name):
    record, samples = RECORDS[name], RECORDS[name].samples
    parts = record.reference, record.axes, samples.cases, samples.launches, samples.random
    assert all((*parts, list(samples.ordinary()), list(samples.audit())))


@pytest.mark.full_if_interpreted
@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize("name", CALLS)
def test_ordinary_calls_agree_on_both_back_ends(name):
    operator, inputs, options = CALLS[name]
    assert_same_bytes(GPU.call(operator, *inputs, **options), CPU.call(operator, *inputs, **options))


@pytest.mark.full
def test_a_new_operator_is_one_folder_and_one_line(tmp_path):
    pytest.importorskip("triton")
    package = shutil.copytree(PACKAGE, tmp_path / "samebits")
    shutil.copytree(Path(__file__).with_name("doubled"), package / "ops" / "doubled")
    root, line = package / "__init__.py", "from samebits.ops.doubled import doubled as doubled\n"
    root.write_text(root.read_text("utf-8").replace("# isort: on", f"{line}# isort: on"), "utf-8")

    def run(*arguments):
        return run_python(*arguments, PYTHONPATH=os.pathsep.join(map(str, (tmp_path, ROOT))))

    assert [run("-m", "tools.fingerprints") for _ in range(2)] == ["Added doubled/float32", ""]
    printed = run("-c", USE_THE_NEW_OPERATOR)
    assert "All 1 fingerprints match" in printed
    assert printed.splitlines()[-2:] == ["[2.0, 2.0, 2.0]"] * 2
    tests = run(
        "-m",
        "pytest",
        ROOT / "tests" / "records",
        ROOT / "tests" / "torch",
        "--full",
        "-vk",
        "doubled and not each_family",
    )
    for name in ("the_reference", "the_kernels", "an_episode", "opcheck", "exported_calls"):
        assert re.search(rf"test_{name}\[.*doubled.* PASSED", tests)
    assert run("-m", "tests.records.ptx_audit", "--family", "doubled") == '{"doubled._fill": []}'

    formulas = package / "ops" / "doubled" / "formulas.py"
    formulas.write_text(formulas.read_text().replace("value + value", "value * value"))
    formulas.with_name("fingerprints.json").unlink()
    with pytest.raises(AssertionError, match="the kernels disagree with the reference"):
        run("-m", "tools.fingerprints")
