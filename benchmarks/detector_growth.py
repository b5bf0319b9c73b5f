"""A compiled detector on its usual image, on a batch of 32, and on a photo of 4,000 x 3,000."""

import math
from typing import Any

import samebits
from benchmarks import report
from benchmarks.compile_costs import peak_bytes, seconds_of, start_counting_memory
from benchmarks.detector_models import DETECTORS
from benchmarks.detector_weights import images

MODELS = [name for name in ("Faster R-CNN", "YOLO11") if DETECTORS[name].is_installed]
_PHOTO = 3008, 4000  # YOLO takes multiples of 32
_WARM_UPS, _CALLS = 2, {"cpu": 1, "cuda": 3}


def measure(name: str, device: str) -> dict[str, Any]:
    """Memory is what the calls add to the process: the recordings, the packed weights and the results."""
    model, usual, rows = DETECTORS[name].model(False, device), DETECTORS[name].full_size, []
    for shape in (1, *usual), (32, *usual), (1, *_PHOTO):
        if transform := getattr(model, "transform", None):  # it would shrink the photo
            transform.min_size, transform.max_size = shape[1:2], shape[2]
        given = images(1, *shape[1:]).to(device).repeat(shape[0], 1, 1, 1)
        held, fast = start_counting_memory(device), samebits.torch.compile(model)
        times = [seconds_of(fast, given) for _ in range(_WARM_UPS + _CALLS[device])]
        micros, peak = round(min(times[_WARM_UPS:]) * 1e6, 1), max(peak_bytes(device).values()) - held
        rows.append({"shape": shape, "least_us": micros, "peak_bytes": peak})
        del fast
    return {"model": name, "sizes": rows}


def table(models: list[dict[str, Any]]) -> str:
    lines = [
        "| Model | Batch | Image | Time | Peak MB | Pixels grow | Time grows | Memory grows |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for model in models:
        first = model["sizes"][0]
        for row in model["sizes"]:
            (batch, height, width), time, peak = row["shape"], row["least_us"], row["peak_bytes"]
            cells = [model["model"], f"{batch}", f"{width:,} x {height:,}", report.duration(time)]
            cells += [f"{peak / 1e6:,.0f}", f"{math.prod(row['shape']) / math.prod(first['shape']):.0f}x"]
            cells += [f"**{time / first['least_us']:.1f}x**", f"{peak / first['peak_bytes']:.1f}x"]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) if models else ""
