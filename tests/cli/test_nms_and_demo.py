"""The `samebits` command."""

import errno
import io
import json
import re
import sys
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from samebits import reference
from samebits.check.fingerprints import digest
from samebits.cli import app, coco, demo, npz
from tests.devices import assert_same_bytes, run_python

RECORDS = [
    {"image_id": 1, "category_id": 7, "bbox": [10, 10, 10, 10], "score": 0.8},
    {
        "image_id": 1,
        "category_id": 7,
        "bbox": [11, 10, 10, 10],
        "score": 0.9,
        "note": "café [/b]",
        "id": 2**70,
    },
    {"image_id": 1, "category_id": 8, "bbox": [10, 10, 10, 10], "score": 0.7, "keypoints": [1.5, 2, 0]},
    {"image_id": "b.jpg", "category_id": 7, "bbox": [10, 10, 10, 10], "score": 0.6},
    {"image_id": 1, "category_id": 7, "bbox": [15, 10, 10, 10], "score": 0.5},
]
ARRAYS = {
    "boxes": np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [0, 0, 10, 10], [0, 0, 10, 10]]),
    "scores": np.float32([0.8, 0.9, 0.7, 0.6]),
    "labels": np.array(["cat", "cat", "dog", "cat"]),
    "image": np.int64([0, 0, 0, -(2**63)]),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def archive(**changes):
    stream = io.BytesIO()
    np.savez(stream, **{name: array for name, array in {**ARRAYS, **changes}.items() if array is not None})
    return stream.getvalue()


def results(**changes):
    return json.dumps([RECORDS[0], {**RECORDS[0], **changes}]).encode()


def test_demo_prints_each_device_and_draws():
    result = run("demo")
    with np.load(demo.EXAMPLE.with_suffix(".npz")) as data:
        expected = digest(reference.batched_nms(data["boxes"], data["scores"], data["labels"], 0.5))[:16]
    assert result.exit_code == 0
    assert len(re.findall(rf" 46 +\d+ us +{expected}", result.output)) == 1 + torch.cuda.device_count()
    with Image.open("samebits-demo.png") as picture:
        assert picture.size == (600, 400)
        assert picture.getpixel((171, 150)) == (0, 0xE5, 0xFF)  # the cup's left edge


def test_demo_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; from samebits.cli import app; app(['demo'])"
    assert re.search("cpu +46", run_python("-c", program))


def test_demo_fails_if_devices_disagree(monkeypatch):
    monkeypatch.setattr(demo, "_on_each_device", lambda a: [("one", a), ("other", [a[0], -a[1], a[2]])])
    result = run("demo")
    assert (result.exit_code, "DISAGREE" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("", [1, 2, 3, 4]),
        ("--iou 0.9", [1, 0, 2, 3, 4]),
        ("--class-agnostic", [1, 3, 4]),
        ("--score-threshold 0.7", [1]),
    ],
)
def test_coco_results_per_image_and_label(folder, options, kept):
    (folder / "in.json").write_text(json.dumps(RECORDS))
    assert run(f"nms in.json -o out.json {options}").output == f"Kept {len(kept)} of 5 boxes in out.json\n"
    assert json.loads((folder / "out.json").read_bytes()) == [RECORDS[row] for row in kept]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(folder, encoding):
    (folder / "IN.JSON").write_text(
        json.dumps(RECORDS, indent=2, ensure_ascii=False), encoding, newline="\r\n"
    )
    run("nms IN.JSON -o out.json")
    assert json.loads((folder / "out.json").read_bytes()) == RECORDS[1:]


def test_npz_filters_arrays_with_a_row_per_box_and_copies_the_others(folder):
    per_box, others = {**ARRAYS, "masks": np.eye(4, 6)}, {"model": np.array("v2"), "anchors": np.ones((9, 4))}
    np.savez_compressed("in.npz", **per_box, **others)
    assert run("nms in.npz --iou 0.5 -o out.npz").exit_code == 0
    with np.load("out.npz") as output:
        assert list(output) == [*per_box, *others]
        for name, array in output.items():
            assert_same_bytes(array, per_box[name][1:] if name in per_box else others[name])


def test_npz_needs_only_boxes_and_scores(folder):
    (folder / "in.npz").write_bytes(archive(labels=None, image=None))
    assert "Kept 1 of 4" in run("nms in.npz -o out.npz").output


def test_files_with_no_detections(folder):
    (folder / "in.json").write_text("[]")
    np.savez("in.npz", boxes=[], scores=[], labels=[])
    assert "Kept 0 of 0" in run("nms in.json -o out.json").output
    assert "Kept 0 of 0" in run("nms in.npz -o out.npz").output


def stray_member():
    stream = io.BytesIO(archive())
    with zipfile.ZipFile(stream, "a") as content:
        content.writestr("notes.txt", "some words")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", b"", "must end in .npz or .json"),
        ("in.json", None, "cannot read in.json: No such file"),
        ("in.json", b"", "not valid JSON"),
        ("in.json", b"[" * 100_000, "not valid JSON"),
        ("in.json", b'{"annotations": []}', "an object with the keys ['annotations']"),
        ("in.json", b"[3]", "detection 1 of 1 must be an object"),
        ("in.json", b'[{"image_id": 1, "category_id": 1, "bbox": []}]', "has no 'score'"),
        ("in.json", results(bbox=[1, 2, 3]), "detection 2 of 2 must have four numbers"),
        ("in.json", results(score="0.5"), "must have a number as 'score', got '0.5'"),
        ("in.json", results(score=10**400), "too large"),
        ("in.json", results(category_id=None), "a number or text as 'category_id'"),
        ("in.json", results(image_id="1"), 'image_id appears both as 1 and as "1"'),
        ("in.npz", None, "cannot read in.npz: No such file"),
        ("in.npz", archive()[:-30], "not a readable .npz archive"),
        ("in.npz", archive(scores=None), "no array named 'scores'"),
        ("in.npz", archive(boxes=np.zeros((4, 5))), "boxes must have shape (N, 4), got (4, 5)"),
        ("in.npz", archive(scores=np.zeros(3)), "scores must have shape (4,)"),
        ("in.npz", archive(image=np.zeros(3)), "image must have shape (4,)"),
        ("in.npz", archive(labels=None, class_ids=np.zeros(4)), "'class_ids' but none named 'labels'"),
        ("in.npz", archive(extra=np.array([{}])), "'extra.npy' is not a plain array"),
        ("in.npz", stray_member(), "'notes.txt' is not a plain array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained_and_the_output_is_left_alone(folder, name, content, message):
    if content is not None:
        (folder / name).write_bytes(content)
    output = folder / name.replace("in", "out")
    output.write_text("earlier")
    result = run(f"nms {name} -o {output.name}")
    assert result.exit_code == 1
    assert message in result.output
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out.npz", "must end in .json"),
        ("-o nowhere/out.json", "cannot write nowhere/out.json"),
        ("-o folder.json", "not a regular file"),
        ("-o out.json --iou -1", "must be 0 or more"),
        ("-o out.json --score-threshold nan", "must be a number"),
    ],
)
def test_bad_options(folder, options, message):
    (folder / "in.json").write_bytes(results())
    (folder / "folder.json").mkdir()
    result = run(f"nms in.json {options}")
    assert result.exit_code != 0
    assert message in result.output
    assert sorted(path.name for path in folder.iterdir()) == ["folder.json", "in.json"]


def test_files_past_the_limits_are_refused(folder, monkeypatch):
    monkeypatch.setattr(coco, "MAX_BYTES", 100)
    monkeypatch.setattr(npz, "MAX_UNPACKED_BYTES", 100)
    (folder / "in.json").write_bytes(results())
    (folder / "in.npz").write_bytes(archive())
    assert "the limit is 100" in run("nms in.json -o out.json").output
    assert "the limit is 100" in run("nms in.npz -o out.npz").output


def test_a_failure_while_writing_leaves_the_earlier_file_whole(folder, monkeypatch):
    def fill_the_disk(self, rows, stream):
        stream.write(b"[{")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(coco.CocoResults, "write", fill_the_disk)
    (folder / "in.json").write_bytes(results())
    assert "No space left" in run("nms in.json -o in.json").output
    assert [path.read_bytes() for path in folder.iterdir()] == [results()]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX links and permissions")
def test_replacing_a_file_keeps_its_link_and_permissions(folder):
    real, link = folder / "real.json", folder / "link.json"
    real.write_bytes(results())
    real.chmod(0o600)
    link.symlink_to(real)
    run("nms link.json -o link.json")
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert json.loads(real.read_bytes()) == RECORDS[:1]


@pytest.mark.parametrize(
    ("role", "name"),
    [("labels", name) for name in ("class", "cls", "Category", "pred_classes", "class_ids")]
    + [("image", name) for name in ("img_id", "batch_idx", "frame_id")],
)
@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_a_column_under_a_usual_name_is_used_or_ignored_only_on_request(folder, role, name, shape):
    (folder / "in.npz").write_bytes(archive(**{role: None, name: ARRAYS[role].reshape(shape)}))
    refusal = run("nms in.npz -o out.npz")
    assert (refusal.exit_code, (folder / "out.npz").exists()) == (1, False)
    assert f"pass --{role} {name} to use it, or --{role} none" in refusal.stderr
    assert run(f"nms in.npz -o out.npz --{role} {name}").output == "Kept 3 of 4 boxes in out.npz\n"
    assert run(f"nms in.npz -o out.npz --{role} none").output == "Kept 2 of 4 boxes in out.npz\n"


@pytest.mark.parametrize(
    "column", [np.uint8([1, 1, 2, 1]), np.float32([[1], [1], [2], [1]]), ARRAYS["labels"]]
)
def test_any_other_column_that_could_be_the_labels_is_pointed_out(folder, column):
    (folder / "in.npz").write_bytes(content := archive(labels=None, art=column))
    result = run("nms in.npz -o out.npz")
    assert result.stdout == "Kept 2 of 4 boxes in out.npz\n"
    assert "'art' could hold the labels: pass --labels art" in result.stderr
    assert "could hold the labels" in run("diff in.npz in.npz").stderr
    assert (run("nms in.npz -o in.npz").exit_code, (folder / "in.npz").read_bytes()) == (1, content)
    for option, count in (("--labels art", 3), ("--labels none", 2), ("--class-agnostic", 2)):
        assert run(f"nms in.npz -o out.npz {option}").output == f"Kept {count} of 4 boxes in out.npz\n"


def test_columns_that_could_not_are_not(folder):
    others = {"angle": np.float32([0, 0.5, 1, 2]), "batch_idx": np.zeros(4), "points": np.eye(4, dtype=int)}
    (folder / "in.npz").write_bytes(archive(labels=None, image=None, **others))
    assert run("nms in.npz -o out.npz").output == "Kept 1 of 4 boxes in out.npz\n"
    assert "--image must name one of ['boxes'" in run("nms in.npz -o out.npz --image page").stderr


def test_class_agnostic_needs_no_labels(folder):
    records = [{name: value for name, value in each.items() if name != "category_id"} for each in RECORDS]
    (folder / "in.json").write_text(json.dumps(records))
    (folder / "in.npz").write_bytes(archive(labels=None, cls=ARRAYS["labels"]))
    assert "Kept 3 of 5" in run("nms in.json -o out.json --class-agnostic").output
    assert "Kept 2 of 4" in run("nms in.npz -o out.npz --class-agnostic").output


@pytest.mark.parametrize("field", ["image_id", "category_id"])
def test_one_coco_id_in_two_spellings(folder, field):
    def outcome(*ids):
        (folder / "in.json").write_text(json.dumps([{**RECORDS[0], field: each} for each in ids]))
        return run("nms in.json -o out.json").output

    assert "Kept 1 of 2" in outcome(1, 1.0)
    assert "Kept 3 of 3" in outcome(1, "2", "1.jpg")
    for ids in ((1.0, "1"), ("1.0", 1), (1.0, 1, "1"), (1, "000001"), (1e21, "1e+21")):
        assert "use one spelling" in outcome(*ids)


def test_text_from_a_file_never_reaches_the_terminal_as_a_command(folder):
    (folder / "a\x07.npz").write_bytes(archive())
    (folder / "b.npz").write_bytes(archive(labels=np.array(["\x1b]0;é\x9b\nRow"] * 2 + ["dog", "cat"])))
    printed = CliRunner().invoke(app, ["diff", "a\x07.npz", "b.npz"], color=True).output
    assert r"cat in A and \x1b]0;é\x9b\nRow in B" in printed
    assert printed.replace("\n", "").isprintable()
    assert r"cannot read c\x07.npz" in run("nms c\x07.npz -o out.npz").output
