"""`check_model` and its command, on models with planted faults."""

import json
import types

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import samebits
from benchmarks.detector_models import DETECTORS
from samebits.torch import check_model, reproducible
from tests.cli.test_checks import ABSENT, Page, data_of, folder, run  # noqa: F401
from tests.devices import needs_gpu
from tests.mode import cases

X = cases.names("float32", "cpu", False)["x"][:3]
BOXES = torch.tensor([[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10], [80, 0, 90, 10]])
SCORES = torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5])


@torch.library.custom_op("samebits_tests::by_threads", mutates_args=())
def by_threads(x: torch.Tensor) -> torch.Tensor:
    return x + (torch.get_num_threads() == 5) * (torch.arange(x.size(1)) == 2) / 4


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def model_with(fault):
    return nn.Sequential(Step(torch.abs), nn.Sequential(Step(fault)), Step(lambda x: x * 2)).eval()


def finding(model, inputs=X, **options):
    report = check_model(model, inputs, **{"devices": ["cpu"], "threads": []} | options)
    (found,) = json.loads(report.to_json())["findings"]
    assert (report.ok, report.causes) == (False, {found["cause"]})
    return found


@pytest.mark.parametrize(
    ("fault", "cause", "operation"),
    [
        (by_threads, "threads", "samebits_tests.by_threads"),
        (lambda x: x - x.amax(0), "batch-size", "aten.amax"),
        (lambda x: nn.functional.dropout(x), "nondeterministic", "aten.dropout"),
    ],
)
def test_it_names_the_first_operation_and_its_module(fault, cause, operation):
    before = torch.get_num_threads(), samebits.get_num_threads()
    found = finding(model_with(fault), threads=[5])
    first = found["first"]
    assert (found["cause"], first["operation"], first["module"]) == (
        cause,
        operation,
        "Sequential.1.0 (Step)",
    )
    assert (first["first_in"], first["source"].partition(":")[0]) == ("output", "test_check_model.py")
    assert first["evidence"]["largest_gap"] > 0.1
    assert (torch.get_num_threads(), samebits.get_num_threads()) == before


def test_it_says_by_how_much():
    found = finding(model_with(by_threads), X.round(), threads=[5])
    assert "3 of 111 values differ, by up to 0.25," in found["message"]
    assert found["arrays"]["result"]["largest_gap"] == 0.5


@pytest.mark.parametrize("size", [1, 2])
def test_a_fault_in_a_later_image_is_traced(size):
    """The first two images are the largest, and so do not notice the others."""
    model = model_with(lambda x: x - x.amax(0))
    found = finding(model, torch.tensor([[9.0], [9], [2], [1]]), batch_sizes=[size])
    assert (found["sides"], found["first"]["operation"]) == ([f"cpu at batch size {size}"], "aten.amax")


def test_a_sequence_may_come_before_the_batch():
    def fault(x):
        steps = x.T.flatten().mul(3).view(-1, len(x))
        return (steps - steps.amax(1, True)).T

    assert finding(model_with(fault))["first"]["operation"] == "aten.amax"


def test_padding_and_hidden_state_are_told_apart():
    def padded(images):
        return list(nn.utils.rnn.pad_sequence(images, True).mean(1))

    found = finding(Step(padded), [X[0], X[1, :9]])
    assert (found["first"]["first_in"], "own padding" in found["message"]) == ("shape", True)
    calls = iter(range(99))
    found = finding(model_with(lambda x: x + torch.tensor(next(calls))))
    assert (found["cause"], found["first"]["first_in"]) == ("nondeterministic", "input")


def test_a_modules_name_stays_text():
    model = nn.Sequential()
    model.add_module("{odd}", Step(lambda images: list(nn.utils.rnn.pad_sequence(images, True).mean(1))))
    assert "in Sequential.{odd} (Step)" in finding(model, [X[0], X[1, :9]])["message"]


def detections(boxes, scores, labels):
    return {"boxes": boxes, "scores": scores, "labels": labels}


@pytest.mark.parametrize(
    "form",
    [
        lambda *columns: [detections(*columns)],
        lambda *columns: tuple(each[None] for each in columns),
        lambda *columns: [types.SimpleNamespace(data=torch.column_stack(columns), seconds=np.random.rand())],
    ],
    ids=["dicts", "batched", "object"],
)
def test_it_lists_the_detections_that_changed(form):
    def model(_):
        if torch.get_num_threads() != 5:
            return form(BOXES, SCORES, torch.arange(5))
        boxes = BOXES[[1, 0, 2, 3, 4]] + torch.tensor([[0], [0], [0.5], [0], [100]])
        return form(boxes, torch.tensor([0.9, 0.9, 0.7, 0.6, 0.5]), torch.tensor([1, 0, 2, 9, 4]))

    found = finding(model, threads=[5], batch_sizes=[])
    changes = [(each["kind"], (each["before"] or each["after"])["box"][0]) for each in found["changes"]]
    kinds = [
        ("came", 180),
        ("went", 80),
        ("relabelled", 60),
        ("moved", 40),
        ("rescored", 20),
        ("reordered", 0),
    ]
    assert (changes, found["detections"], found["changes"][3]["shift"]) == (kinds, 5, 0.5)


def test_inputs_by_keyword_and_a_model_that_writes_to_them():
    model, x = Step(lambda x, sizes, scale: x.mul_(scale) + torch.tensor(sizes).to(x.device)), X.clone()
    report = check_model(model, {"x": x, "sizes": [(1,), (2,), (3,)], "scale": 2}, batch_sizes=[1, 2, 7])
    assert (report.ok, isinstance(report, samebits.Report), torch.equal(x, X)) == (True, True, True)
    assert "cpu at batch size 7" in json.loads(report.to_json())["checked"]


def test_nans_of_either_sign_are_equal():
    signs = iter([1, -1] * 9)
    assert check_model(lambda x: torch.full_like(x, torch.nan).copysign(torch.tensor(next(signs))), X).ok


@pytest.mark.parametrize(
    ("model", "options", "line"),
    [
        (torch.abs, {"devices": ["cpu", ABSENT]}, f"{ABSENT}: PyTorch finds"),
        (lambda x: x[x > 3], {}, "cannot be split by image"),
        (lambda x: torch.set_num_threads(3) or x, {}, "sets the number of threads itself"),
        pytest.param(lambda x: x.cuda().abs().cpu(), {}, "to another device itself", marks=needs_gpu),
        pytest.param(lambda x: x.cpu().abs(), {}, "to another device itself", marks=needs_gpu),
    ],
)
def test_what_could_not_be_checked_is_no_pass(model, options, line):
    report = check_model(model, X, **options)
    assert (report.ok, report.causes, line in report.not_checked[0]) == (False, set(), True)


def test_a_refusal_is_a_finding_however_the_mode_was_entered():
    model = nn.Sequential(nn.Dropout())
    with reproducible():
        inside = finding(model)
    assert inside == finding(model, reproducible=True)
    assert "cannot reproduce aten.dropout, called by Sequential.0" in inside["message"]
    assert "call model.eval() first" in str(check_model(model, X))
    assert "nothing to compare" in finding(lambda x: [None])["message"]


@pytest.mark.parametrize(
    ("model", "inputs", "options", "message"),
    [
        (nn.ReLU, X, {}, "model must be a module or a function"),
        (torch.abs, X.numpy(), {}, "inputs must hold a tensor"),
        (torch.abs, X[0, 0], {"batch_sizes": [2]}, "batch_sizes needs"),
        (torch.abs, X, {"batch_sizes": [10**9]}, "from 1 to 4,096"),
        (torch.abs, X, {"threads": 0}, "threads must be from 1"),
        (torch.abs, X, {"repeats": 0}, "repeats must be 1 or more"),
        (torch.abs, X, {"devices": ["tpu"]}, "a device must be"),
    ],
)
def test_bad_arguments(model, inputs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_model(model, inputs, **options)


def test_the_mode_mends_a_real_detector():
    detector = DETECTORS["Faster R-CNN"]
    model, images = detector.model(is_small=True), detector.images(True, 2)
    assert check_model(model, images, reproducible=True, threads=[3]).ok
    if torch.cuda.is_available():
        found = finding(model, images, devices=["cpu", "cuda"], batch_sizes=[], repeats=1)
        assert (found["cause"], found["first"]["first_in"], found["detections"]) == ("device", "output", 24)
        assert found["changes"]


OWN = """
import torch
from tests.mode.test_check_model import *
def faulty():
    print("noise")
    def find(x):
        return [detections(BOXES + shift, SCORES, torch.arange(5)) for shift in by_threads(x)[:, 2] * 4]
    return Named(find), X.round()
class Named(nn.Module):
    def __init__(self, find):
        super().__init__()
        self.add_module("<img src=x>\\x1b", Step(find))
    def forward(self, x):
        return next(self.children())(x)
def on_photos():
    def check(x):
        assert x.shape[1:] == (3, 8, 16) and x[0, :, 0, 0].tolist() == [1, 0, 0] and x.dtype is torch.float32
        return x
    return nn.Sequential(nn.Dropout(), Step(check))
"""


@pytest.fixture
def own(folder):  # noqa: F811
    (folder / "own_models.py").write_text(OWN)


@pytest.mark.usefixtures("own")
def test_the_command_and_its_page():
    command = "check-model own_models:faulty --device cpu --threads 5"
    assert data_of(command)["causes"] == ["threads"]
    result = run(command, "--html page.html")
    assert (result.exit_code, "\x1b" in result.stdout) == (1, False)
    assert "Of 15 detections: 15 moved" in " ".join(result.stdout.split())
    page = Page("page.html")
    assert "in Named.<img src=x>" in page.text
    assert {"bar", "box n0", "box n1"} == {
        attributes["class"] for tag, attributes in page.tags if tag == "rect"
    }
    assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}


@pytest.mark.usefixtures("own")
def test_the_command_reads_photos():
    turned, upright = Image.new("RGBA", (9, 9), "blue"), Image.Exif()
    turned.paste("red", (5, 5, 9, 9))
    upright[0x0112] = 3  # to be turned by half a circle
    turned.save("a.png", exif=upright)
    Image.new("RGB", (30, 20), "red").convert("P").save("b.gif")
    data = data_of("check-model own_models:on_photos --input a.png --input b.gif --size 16 8 --reproducible")
    assert (data["ok"], data["reproducible"], "cpu at batch size 1" in data["checked"]) == (True, True, True)
    assert run("check-model torch.nn:ReLU --device", ABSENT).exit_code == 3


@pytest.mark.usefixtures("own")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nowhere:f", "cannot load"),
        ("math:sin", "math:sin raised TypeError"),
        ("builtins:list", "must return a module"),
        ("torch.nn:ReLU --input none.png", "cannot read none.png"),
        ("torch.nn:ReLU --input own_models.py", "cannot identify image"),
        ("torch.nn:ReLU --size 0 5", "each side must be"),
        ("torch.nn:ReLU --batch-size 0", "must be from 1"),
        ("torch.nn:ReLU --html a.txt", "must end in .html"),
    ],
)
def test_bad_requests(command, message):
    result = run("check-model", command)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_saving(tmp_path):
    report = check_model(model_with(lambda x: x - x.amax(0)), X)
    page, data = report.save(tmp_path / "new")
    assert (data.read_text(), "aten.amax" in Page(page).text) == (report.to_json(), True)
