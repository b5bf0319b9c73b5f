"""What `check_consistency` runs, refuses, reports and saves."""

import functools
import json
import threading

import numpy as np
import pytest
import torch
import torchvision

import samebits
from samebits import check_consistency, testing
from tests.check import planted
from tests.check.test_numbers import MATRIX, check
from tests.check.test_suppression import TIES, only_finding
from tests.devices import assert_same_bytes, needs_gpu, run_python

ABSENT = f"cuda:{torch.cuda.device_count()}"
TIE_BREAKERS = {"ours": samebits.nms, "theirs": planted.last_wins}


def refusing(values):
    if (values > 0.999).any():
        raise OverflowError("too large")
    return values


def as_if_contiguous(values):
    return np.lib.stride_tricks.as_strided(
        values, values.shape, np.empty_like(values, order="C").strides
    ).copy()


def test_an_absent_device_is_not_checked_and_never_passed():
    report = check_consistency(samebits.nms, TIES, devices=["cpu", ABSENT])
    assert (report.ok, report.causes) == (False, set())
    assert f"Not checked: {ABSENT}: PyTorch finds" in str(report)
    assert json.loads(report.to_json())["checked"] == ["nms"]
    assert "Nothing ran" in str(check_consistency(samebits.nms, TIES, devices=ABSENT))
    with pytest.raises(AssertionError, match="Not checked"):
        testing.assert_consistent(samebits.nms, TIES, devices=[ABSENT])


def test_every_chosen_way_runs_on_its_own_copy():
    seen = []

    def spoiling(values, *, factor):
        seen.append((values.dtype.name, values.strides, values.tolist()))
        result = factor * np.float32(values)
        values[...] = 0
        return result

    given = np.float32([[1, 2, 3], [4, 5, 6]])[:, ::-1]
    layouts = ["given", "contiguous", "strided", "transposed"]
    assert check_consistency(
        spoiling, (given,), options={"factor": 2}, dtypes=["f2"], layouts=layouts, repeats=2
    ).ok
    strides = [(6, -2), (6, 2), (14, 4), (2, 4)]
    assert seen == [("float16", each, [[3, 2, 1], [6, 5, 4]]) for each in strides for _ in range(2)]
    assert given.tolist() == [[3, 2, 1], [6, 5, 4]]


def test_tensors_keep_their_strides_and_type():
    seen = []
    given = torch.ones(2, 3, 4, 5, dtype=torch.bfloat16)[:1].expand(2, -1, -1, -1)
    settings = {"layouts": ["given", "channels_last"], "devices": "cpu", "repeats": 1}
    assert check_consistency(lambda maps: seen.extend(maps) or maps, ([given],), **settings).ok
    assert [(each.dtype, each.stride()) for each in seen] == [
        (torch.bfloat16, (0, 20, 5, 1)),
        (torch.bfloat16, (60, 1, 15, 3)),
    ]


def test_a_result_in_a_reused_buffer_is_still_seen_to_vary():
    buffer = np.zeros(1)
    assert check_consistency(lambda: np.add(buffer, 1, out=buffer), ()).causes == {"nondeterministic"}


def test_a_fault_in_one_layout_names_it():
    finding = only_finding(check_consistency(as_if_contiguous, (MATRIX,), layouts=["given", "transposed"]))
    assert (finding["cause"], finding["sides"]) == ("wrong-result", ["as_if_contiguous (transposed)"])


def test_an_error_shrinks_to_the_value_that_raises():
    finding = only_finding(check(np.copy, refusing, MATRIX, shrink_seconds=60))
    assert (finding["cause"], finding["message"]) == ("error", "other raised OverflowError: too large")
    [[value]] = finding["smallest"]["arguments"]["inputs[0]"]["values"]
    assert value > 0.999


@pytest.mark.parametrize("function", [refusing, lambda _: None, lambda _: "text", lambda _: object()])
def test_it_does_not_pass_when_every_side_fails(function):
    assert check(function, function, MATRIX).causes == {"error"}


def test_the_others_are_still_compared_if_the_baseline_raises():
    report = check_consistency({"a": refusing, "b": np.copy, "c": np.negative}, (MATRIX,), shrink_seconds=0)
    assert report.causes == {"error", "wrong-result"}


def test_input_outside_the_operators_rules_is_compared_as_numbers():
    pair = {"a": planted.greedy(), "b": lambda *inputs: planted.greedy()(*inputs) + 1}
    assert check_consistency(pair, (*TIES[:2], -1), op="nms", shrink_seconds=0).causes == {"wrong-result"}


def test_lists_of_numbers_are_arrays_where_the_operator_says_so():
    inputs = [[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.5], 0.5
    assert check_consistency(TIE_BREAKERS, inputs, op="nms").causes == {"tie-order"}


def test_shrinking_never_cuts_away_an_image_that_a_region_names():
    maps, regions, *options = testing.border_regions(8)

    def unchecked(maps, regions, *options):
        cut.append(regions[:, 0].max() >= len(maps))
        return samebits.roi_align(maps, regions, *options) + 1

    cut = []
    smallest = only_finding(check(samebits.roi_align, unchecked, maps, regions, *options, shrink_seconds=60))[
        "smallest"
    ]
    assert smallest["arguments"]["inputs[1]"]["shape"] == [1, 5]
    assert not any(cut)


def test_shrinking_says_when_time_ran_out():
    assert "in the time given" in str(check(np.copy, np.negative, MATRIX, shrink_seconds=1e-9))


def test_the_json_is_strict():
    text = check(np.copy, lambda x: x * np.nan, np.float32([np.inf]), shrink_seconds=60).to_json()
    data = json.loads(text, parse_constant=pytest.fail)
    assert (data["format_version"], data["ok"], data["causes"]) == (1, False, ["wrong-result"])
    assert data["findings"][0]["evidence"]["worst"] == {"index": [0], "baseline": "inf", "other": "nan"}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"implementations": {}}, ValueError, "must not be empty"),
        ({"implementations": [abs]}, TypeError, "a function or a dict"),
        ({"implementations": {"a": 1}}, TypeError, "names to functions"),
        ({"inputs": MATRIX}, TypeError, "inputs must be a tuple"),
        ({"inputs": (np.array(["a"]),)}, TypeError, r"inputs\[0\] must hold real numbers"),
        ({"options": [1]}, TypeError, "options must be a dict"),
        ({"op": "NMS"}, ValueError, "op must be one of nms, "),
        ({"op": "nms", "inputs": TIES[:2]}, TypeError, "samebits.nms: missing .* 'iou_threshold'"),
        ({"devices": ["gpu"]}, ValueError, "a device must be"),
        ({"devices": []}, ValueError, "devices must not be empty"),
        ({"dtypes": ["int8"]}, ValueError, "dtypes must be float16"),
        ({"dtypes": ["half-float"]}, ValueError, "dtypes must be float16"),
        ({"layouts": ["NHWC"]}, ValueError, "a layout must be one of"),
        ({"repeats": 0}, ValueError, "repeats must be 1 or more"),
        ({"ulps": 1.5}, TypeError, "ulps must be an integer"),
        ({"rtol": -1}, ValueError, "rtol must be 0 or more"),
        ({"atol": float("nan")}, ValueError, "atol must be a number"),
        ({"gradients": True, "tensors": False}, ValueError, "NumPy has neither"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        check_consistency(**{"implementations": np.copy, "inputs": (MATRIX,)} | changes)


def reproduced(script):
    """What the script prints, given that it ends with a failure."""
    program = (
        "import runpy, sys\ntry: runpy.run_path(sys.argv[1])\nexcept SystemExit as end: assert end.code == 1"
    )
    return run_python("-c", program, script)


def test_a_saved_script_reproduces_the_failure_and_sees_the_fix(tmp_path, monkeypatch):
    module = tmp_path / "their project" / "their_nms.py"
    module.parent.mkdir()
    module.write_text("import samebits\ndef nms(*inputs): return samebits.nms(*inputs)[1:]")
    monkeypatch.syspath_prepend(module.parent)
    awkward = '"""\'\n{x}\\'
    pair = {"ours": samebits.nms, awkward: __import__("their_nms").nms}
    with pytest.raises(AssertionError, match="To reproduce: python ") as failure:
        testing.assert_consistent(pair, TIES, op="nms", save_to=tmp_path / "new" / "folder")
    (script,) = (tmp_path / "new" / "folder").glob("wrong-result-*.py")
    assert str(script) in str(failure.value)
    assert len(script.read_text().splitlines()) < 30
    with np.load(script.with_suffix(".npz")) as saved:
        assert (saved["format_version"], saved["array0"].shape) == (1, (1, 4))
    assert reproduced(script).startswith("Not consistent: wrong-result.")
    module.write_text("from samebits import nms")
    assert run_python(script).startswith("Consistent.")


@pytest.mark.full
@pytest.mark.parametrize(
    ("implementations", "inputs", "settings", "cause"),
    [
        (
            {"a": samebits.nms, "b": planted.greedy()},
            testing.overflowing_boxes(40),
            {"op": "nms"},
            "overflow",
        ),
        (planted.greedy(), testing.overflowing_boxes(40), {"op": "nms", "dtypes": ["f2", "f4"]}, "overflow"),
        (
            {
                "a": functools.partial(np.clip, a_max=np.inf),
                "b": lambda x, a_min: x.ravel("K").reshape(x.shape),
            },
            (MATRIX.T[::-1],),
            {"options": {"a_min": np.float32(-9)}, "rtol": 0.01},
            "wrong-result",
        ),
        (
            {"a": lambda x: x.clone(), "b": lambda x: 2 * x - x.detach()},
            (torch.ones(3, 9, dtype=torch.bfloat16).T.requires_grad_(),),
            {"devices": "cpu"},
            "wrong-result",
        ),
    ],
    ids=["closure", "across types", "options and strides", "tensors"],
)
def test_scripts_for_functions_without_a_name(tmp_path, implementations, inputs, settings, cause):
    (script,) = check_consistency(implementations, inputs, **settings).save(tmp_path)
    assert reproduced(script).startswith(f"Not consistent: {cause}.")


def test_the_input_is_saved_even_if_the_function_cannot_be(tmp_path):
    lock = threading.Lock()
    (script,) = check(np.copy, lambda x: x + (not lock.locked()), MATRIX).save(tmp_path)
    assert "# Put your 'function' in place of `...`" in script.read_text()
    script.write_text(script.read_text().replace("'other': ...", "'other': np.negative"))
    assert reproduced(script).startswith("Not consistent: wrong-result.")


def test_saving_again_keeps_an_edited_script(tmp_path):
    report = check_consistency(TIE_BREAKERS, TIES, op="nms")
    (script,) = report.save(tmp_path)
    script.write_text("edited")
    assert (report.save(tmp_path), script.read_text()) == ([script], "edited")


def test_a_folder_that_cannot_be_written_does_not_lose_the_report(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AssertionError, match=r"(?s)tie-order.*could not be saved"):
        testing.assert_consistent(TIE_BREAKERS, TIES, op="nms", save_to=tmp_path / "file")


@pytest.mark.parametrize("name", ["threshold_pairs", "tied_scores", "overflowing_boxes", "border_regions"])
def test_generators_follow_their_seed(name):
    make = getattr(testing, name)
    assert_same_bytes(make(seed=1)[:2], make(seed=1)[:2])
    assert not np.array_equal(make(seed=1)[1], make(seed=2)[1])
    assert len(make(0)[1]) == 0
    with pytest.raises(ValueError, match="count must be at most"):
        make(10**9)


def test_generators_keep_their_word():
    assert len(set(testing.threshold_pairs(1000)[1])) == 2000
    boxes, scores, _ = testing.overflowing_boxes(2048)
    assert (len(set(scores)), np.isfinite(boxes).all()) == (2048, True)
    view = testing.strided_view(torch.from_numpy(MATRIX))
    assert (view.stride(), torch.equal(view, torch.from_numpy(MATRIX))) == ((1401, 2), True)


@needs_gpu
def test_torchvision_across_devices():
    def causes(function, inputs, op, **settings):
        return check_consistency(function, inputs, op=op, tensors=True, **settings).causes

    assert causes(torchvision.ops.nms, testing.threshold_pairs(500, 0.8), "nms") == {"threshold-rounding"}
    maps, regions, *options = testing.border_regions(200)
    found = causes(torchvision.ops.roi_align, (maps, regions[1::2], *options), "roi_align", gradients=True)
    assert found == {"rounding", "nondeterministic"}
    assert causes(samebits.nms, testing.threshold_pairs(500, 0.8), "nms") == set()


@needs_gpu
def test_a_fault_on_the_gpu_alone_is_saved_and_reproduced(tmp_path):
    report = check_consistency(lambda x: x + x.is_cuda, (torch.from_numpy(MATRIX).cuda(),))
    assert only_finding(report)["sides"] == ["<lambda> on cuda:0"]
    assert reproduced(report.save(tmp_path)[0]).startswith("Not consistent: wrong-result.")
