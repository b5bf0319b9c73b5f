"""The programs in `examples`."""

import functools
import re
import runpy
from pathlib import Path

import pytest
import torch
import typer
from PIL import Image

from tests.devices import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_detections_in_numpy_alone(tmp_path):
    program = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    printed = run_python("-c", program, EXAMPLES / "numpy_detections.py", tmp_path / "found.png")
    for image in "01":
        assert re.findall(rf"image {image}: ([a-z ]+) (?:0.9|1.0)", printed) == [
            "cup",
            "spoon",
            "dining table",
        ]
    left, top = map(int, re.search(r"cup .* \[(\d+), (\d+)", printed).groups())
    with Image.open(tmp_path / "found.png") as picture:
        assert (picture.size, picture.getpixel((left, top + 9))) == ((1200, 400), (0, 229, 255))


@pytest.mark.full
def test_repeatable_training():
    printed = run_python(EXAMPLES / "repeatable_training.py", "--small", "--steps", 2)
    assert re.search(r"weights (\w+) and \1, identical", printed)


@pytest.mark.parametrize("deformable", [False, pytest.param(True, marks=pytest.mark.full)])
def test_repeatable_detr(capsys, request, deformable):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # more would spin beside other tests
    pytest.importorskip("transformers")
    pytest.importorskip("scipy")
    main = runpy.run_path(str(EXAMPLES / "repeatable_detr.py"))["main"]
    with pytest.raises(typer.Exit) as ending, torch.random.fork_rng():
        main(deformable=deformable, small=True, images=2, steps=2)
    assert ending.value.exit_code == 0
    assert re.search(r"samebits: weights (\w+) and \1, identical", capsys.readouterr().out)
