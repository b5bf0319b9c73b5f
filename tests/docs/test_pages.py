"""The examples run, and the figures are the saved ones."""

import doctest
import json
import re
from pathlib import Path

import pytest

import samebits
from benchmarks import chart, compiled, detectors, frameworks, layers, report, tenfold
from tests.devices import run_python
from tools import api_page, operations_page

ROOT = Path(__file__).parents[2]
PAGES = (
    "README.md",
    "docs/running.md",
    "docs/checker.md",
    "docs/porting.md",
    "docs/rotated.md",
    "docs/pytorch.md",
    "docs/training.md",
    "docs/onnx.md",
    "docs/layers.md",
    "docs/models.md",
    "docs/compile.md",
    "docs/frameworks.md",
)
EXAMPLES = {
    **{name: getattr(samebits, name).__doc__ for name in samebits.__all__},
    **{name: getattr(samebits.nn, name).__doc__ for name in samebits.nn.__all__},
    **{name: getattr(samebits.testing, name).__doc__ for name in samebits.testing.__all__},
    "patch_sampling": samebits.torch.patch_sampling.__doc__,
    "patch_torchvision": samebits.torch.patch_torchvision.__doc__,
    "patch_ultralytics": samebits.torch.patch_ultralytics.__doc__,
    "reproducible": samebits.torch.reproducible.__doc__,
    "compile": samebits.torch.compile.__doc__,
    "check_model": samebits.torch.check_model.__doc__,
    "MultiScaleRoIAlign": samebits.torch.MultiScaleRoIAlign.__doc__,
    **{page: (ROOT / page).read_text("utf-8") for page in PAGES},
}
# Each recipe stands alone, and needs only its own library.
EXAMPLES |= {
    f"recipe_{section.split()[0].lower()}": section
    for section in EXAMPLES.pop("docs/frameworks.md").split("\n## ")
    if ">>> " in section
}
OPTIONAL = "ultralytics", "sahi"


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    if (library := name.rpartition("_")[2]) in OPTIONAL:
        pytest.importorskip(library)
    names = {
        name: getattr(module, name)
        for module in (samebits, samebits.nn, samebits.testing)
        for name in module.__all__
    }
    examples = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_every_example_runs_and_every_link_leads_somewhere(page):
    text = page.read_text("utf-8")
    assert ">>> " not in text or page.relative_to(ROOT).as_posix() in (*PAGES, "docs/api.md")
    for program in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(program, {})
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_benchmark_page_shows_the_saved_results(device):
    runs = json.loads((ROOT / "benchmarks" / "results" / f"{device}.json").read_bytes())["runs"]
    assert "\n\n".join(map(report.table, runs)) in (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    assert runs


@pytest.mark.parametrize("name", ["cuda", "cpu", "cpu-16", "gradients-cuda", "sampling-cpu"])
def test_and_so_does_the_page_on_layers(name):
    run = json.loads((ROOT / "benchmarks" / "results" / f"layers-{name}.json").read_bytes())
    assert run["format_version"] == 1
    assert layers.table(run) in (ROOT / "docs" / "layers.md").read_text("utf-8")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_and_the_page_on_whole_models(device):
    run = json.loads((ROOT / "benchmarks" / "results" / f"detectors-{device}.json").read_bytes())
    assert run["format_version"] == 1
    assert detectors.table(run) in (ROOT / "docs" / "models.md").read_text("utf-8")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_and_the_page_on_compiling(device):
    run = json.loads((ROOT / "benchmarks" / "results" / f"compiled-{device}.json").read_bytes())
    assert (run["format_version"], len(run["rows"])) == (1, 10)
    assert compiled.table(run) in (ROOT / "docs" / "compile.md").read_text("utf-8")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_and_the_page_on_frameworks(device):
    run = json.loads((ROOT / "benchmarks" / "results" / f"frameworks-{device}.json").read_bytes())
    assert run["format_version"] == 1
    assert frameworks.table(run) in (ROOT / "docs" / "frameworks.md").read_text("utf-8")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_and_the_page_on_growth(device):
    run = json.loads((ROOT / "benchmarks" / "results" / f"tenfold-{device}.json").read_bytes())
    assert run["format_version"] == 1
    assert tenfold.table(run) in (ROOT / "docs" / "growth.md").read_text("utf-8")


def test_the_page_of_operations_is_that_of_the_code():
    """`python -m tools.operations_page` writes it."""
    assert operations_page.PAGE.read_text("utf-8") == operations_page.page()


def test_the_api_page_is_that_of_the_docstrings():
    """`python -m tools.api_page` writes it."""
    assert api_page.PAGE.read_text("utf-8") == api_page.page()


def test_the_benchmark_names_each_row_under_its_target():
    run = json.loads((ROOT / "benchmarks" / "results" / "cpu.json").read_bytes())["runs"][0]
    rows = [run["rows"][0] | {"goals": goals} for goals in ([1, 10**6], [0, 0], None)]
    (line,) = report.under_target({"rows": rows})
    assert f"{rows[0]['operator']}, {rows[0]['input']}" in line


def test_the_chart_shows_the_saved_results():
    drawn = (ROOT / "docs" / "speed.svg").read_text("utf-8")
    assert drawn == chart.chart()
    assert len(re.findall('class="(?:faster|slower)"', drawn)) == 2 * len(chart.HEADLINES) - 1 + 2 * 2 * 10


@pytest.mark.full
def test_the_benchmark_command_prints_what_it_saves(tmp_path):
    output = tmp_path / "result.json"
    printed = run_python("-m", "benchmarks", "--device", "cpu", "--only", "coffee", "--output", output)
    saved = json.loads(output.read_bytes())
    assert saved["format_version"] == 1
    assert [row["operator"] for row in saved["runs"][0]["rows"]] == ["nms", "batched_nms"]
    assert report.table(saved["runs"][0]) in printed
