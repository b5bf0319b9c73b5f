"""What a release wrote still opens, and what it offered is still there."""

import inspect
import json
import pickle
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import typer.main

import samebits
import samebits.torch
from samebits.check.fingerprints import shipped
from samebits.cli import app
from tests.devices import assert_same_bytes, run_python

SAVED = Path(__file__).with_name("saved")
INTERFACE = json.loads((SAVED / "interface.json").read_bytes())
REPORTS = json.loads((SAVED / "reports.json").read_bytes())


def unpickled(name):
    return pickle.loads((SAVED / f"{name}.pickle").read_bytes())


def test_every_public_name_is_there_and_unpickles():
    for (module, name), value in unpickled("public_names").items():
        assert name in pkgutil.resolve_name(module).__all__
        assert pkgutil.resolve_name(f"{module}:{name}") is value


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_arguments_are_added_only_at_the_end_and_by_keyword(name):
    released, parameters = (
        INTERFACE["signatures"][name],
        inspect.signature(pkgutil.resolve_name(name)).parameters,
    )
    plain = [each.replace(annotation=each.empty) for each in parameters.values()]
    added = [each for each in plain if not re.search(rf"[( *]{each.name}[,=)]", released)]
    assert str(inspect.Signature([each for each in plain if each not in added])) == released
    assert all(each.kind is each.KEYWORD_ONLY and each.default is not each.empty for each in added)


def test_every_command_and_flag_is_there():
    commands, printed = typer.main.get_command(app).commands, run_python("-m", "samebits", "--help")
    for name, flags in INTERFACE["commands"].items():
        assert name in printed
        assert set(flags) <= {flag for parameter in commands[name].params for flag in parameter.opts}


def test_no_fingerprint_has_changed():
    released = json.loads((SAVED / "fingerprints.json").read_bytes())["sha256"]
    assert len(released) == 120
    assert released.items() <= shipped().items()


def test_exported_programs_keep_loading():
    released = list(map(torch._C.parse_schema, (SAVED / "schemas.txt").read_text().splitlines()))
    assert len(released) == 16
    for old in released:
        op = getattr(torch.ops.samebits, old.name.removeprefix("samebits::"))
        assert op.default._schema.is_backward_compatible_with(old)


def test_pickled_modules():
    (single, pyramid), maps = unpickled("modules"), torch.arange(64.0).view(1, 1, 8, 8)
    boxes, levels = [torch.tensor([[1.0, 2, 9, 12]])], {"a": maps, "b": maps[..., ::2, ::2]}
    assert torch.equal(single(maps, boxes), samebits.roi_align(maps, boxes, 2, 0.5, 2, True))
    assert pyramid.scales == [0.5, 0.25]
    expected = samebits.multiscale_roi_align(list(levels.values()), boxes, 2, [0.5, 0.25], 2)
    assert torch.equal(pyramid(levels, boxes, [(16, 16)]), expected)


def test_pickled_detections():
    arrays = np.float32([[[0, 0, 10, 10], [1, 0, 11, 10]]]), np.float32([[[0.8], [0.9]]])
    found = samebits.detect(*arrays, score_threshold=0.25, iou_threshold=0.5, max_detections=2)
    assert type(unpickled("detections")) is type(found)
    assert_same_bytes(unpickled("detections"), found)


def test_new_pickles_name_no_file_of_a_family():
    """So that those files may move."""
    assert b".api" not in pickle.dumps((unpickled("public_names"), unpickled("detections")))


@pytest.mark.parametrize("pickled_again", [False, True])
def test_pickled_reports(tmp_path, pickled_again):
    reports = pickle.loads(pickle.dumps(unpickled("reports"))) if pickled_again else unpickled("reports")
    for report, saved in zip(reports, REPORTS, strict=True):
        assert (str(report), json.loads(report.to_json())) == (saved["text"], saved["json"])
        assert exit_status(*report.save(tmp_path)) == 1


@pytest.mark.full
def test_they_open_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[0].causes)"
    assert run_python("-c", program, SAVED / "reports.pickle") == "{'wrong-result'}"


@pytest.mark.parametrize("saved", REPORTS, ids=lambda saved: saved["scripts"][0])
def test_scripts_reproduce_their_finding(capsys, saved):
    assert exit_status(SAVED / saved["scripts"][0]) == 1
    assert capsys.readouterr().out.startswith(f"Not consistent: {saved['json']['causes'][0]}.")


def exit_status(script):
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(script))
    return ended.value.code
