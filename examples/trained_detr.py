"""Runs trained DETR on a photo, on each device here. It draws the boxes, and prints their hash.

    pip install transformers timm
    python examples/trained_detr.py [PHOTO] [-o samebits-detr.png]

It downloads facebook/detr-resnet-50 (Apache-2.0, 167 MB). For the demo's photo, docs/models.md has the hashes
to compare with.
"""

import hashlib
from importlib import resources
from pathlib import Path
from typing import Annotated

import torch
import typer
from PIL import Image, ImageDraw, ImageFont, ImageOps
from transformers import DetrForObjectDetection, DetrImageProcessor

import samebits

MODEL = "facebook/detr-resnet-50"
DEMO_PHOTO = Path(str(resources.files("samebits.cli"))) / "example" / "detr_coffee_example.jpg"
CONFIDENT = 0.9
COLOURS = "#00e5ff", "#ffea00", "#76ff03", "#ff80ab", "#b388ff"


def short_hash(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def main(
    photo: Annotated[Path, typer.Argument(exists=True, dir_okay=False)] = DEMO_PHOTO,
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False)] = Path("samebits-detr.png"),
) -> None:
    picture = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    processor = DetrImageProcessor.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    print(f"pixels: {short_hash(picture.tobytes())}")  # decoding comes before the promise

    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        model.to(device)
        with samebits.torch.reproducible(), torch.inference_mode():
            outputs = model(**processor(picture, return_tensors="pt").to(device))
            (found,) = processor.post_process_object_detection(outputs, 0.0, [picture.size[::-1]])
        columns = [found[name].cpu().numpy() for name in ("boxes", "scores", "labels")]
        print(f"detections on {device}: {short_hash(*(each.tobytes() for each in columns))}")

    canvas, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    confident = [each for each in zip(*columns, strict=True) if each[1] > CONFIDENT]
    for place, (box, score, label) in enumerate(confident):
        text, colour = f"{model.config.id2label[label]} {score:.4f}", COLOURS[place % len(COLOURS)]
        canvas.rectangle(box.tolist(), outline=colour, width=3)
        canvas.text((box[0] + 6, box[1] + 4), text, colour, font, stroke_width=2, stroke_fill="black")
        print(f"{text} at {box.round().astype(int).tolist()}")
    picture.save(output)
    print(f"Drew them in {output}")


if __name__ == "__main__":
    typer.run(main)
