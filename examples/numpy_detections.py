"""From a batch of raw head outputs to drawn detections, with NumPy alone. Pillow only does the files.

    python examples/numpy_detections.py [detections.png]

detr_head.npz is what the model facebook/detr-resnet-50 (Apache-2.0) emits for the example photo and its
mirror image. The photo is by Rachel Michetti, courtesy of Pikolo Espresso Bar (CC0).
"""

import sys
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image

import samebits

COLOURS = np.array([[0, 229, 255], [255, 234, 0], [118, 255, 3], [255, 128, 171]], np.uint8)


def draw(image: np.ndarray, box: np.ndarray, colour: np.ndarray, width: int = 3) -> None:
    left, top, right, bottom = box.round().astype(int)
    region = image[top:bottom, left:right]
    region[:width] = region[-width:] = region[:, :width] = region[:, -width:] = colour


def main(output: str = "detections.png") -> None:
    with resources.files("samebits.cli").joinpath("example/detr_coffee_example.jpg").open("rb") as file:
        photo = np.asarray(Image.open(file))
    images, (height, width) = np.stack([photo, photo[:, ::-1]]), photo.shape[:2]
    head = np.load(Path(__file__).with_name("detr_head.npz"))

    found = samebits.detect(
        head["boxes"] * np.float32([width, height, width, height]),  # (2, 100, 4) centres and sizes
        head["logits"][..., :-1] - head["logits"][..., -1:],  # (2, 100, 91), each class against "no object"
        fmt="cxcywh",
        sigmoid=True,
        score_threshold=0.05,
        iou_threshold=0.5,
        max_detections=10,
        image_size=(height, width),
    )

    for number, image in enumerate(images):
        for row in range(found.counts[number]):
            box, score, label = (each[number, row] for each in found[:3])
            draw(image, box, COLOURS[row % len(COLOURS)], 3 if score > 0.5 else 1)
            print(f"image {number}: {head['names'][label]} {score:.3f} at {box.round().astype(int).tolist()}")
    Image.fromarray(np.hstack(list(images))).save(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
