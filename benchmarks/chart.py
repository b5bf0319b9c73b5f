"""Draws the README's chart from the saved results: `python -m benchmarks.chart > docs/speed.svg`."""

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

from benchmarks.report import duration

# A label, then the operator, the input and the first size of its row.
HEADLINES = (
    ("nms, 303 boxes", "nms", "detr_coffee_example", 303),
    ("nms, 10,615 boxes", "nms", "pnet_head", 10_615),
    ("nms, 115,223 boxes", "nms", "pnet_mosaic", 115_223),
    ("batched_nms, 29,922 boxes", "batched_nms", "detr_tiled", 29_922),
    ("box_iou, 200 x 200,000", "box_iou", "generated", 200),
    ("detect, 8 YOLO heads", "detect", "YOLO, over 0.25", 8),
    ("proposal, 8 RPN heads", "proposal", "RPN, 6,000 to 300", 8),
    ("roi_align, 1,024 regions", "roi_align", "NCHW", 1024),
    ("its gradient", "roi_align_backward", "NCHW", 1024),
    ("both, in deterministic mode", "roi_align", "and backward, deterministic mode", 1024),
    ("roi_align, one region", "roi_align", "one region", 1),
    ("its gradient", "roi_align_backward", "one region", 1),
    ("reduce, uint8 row sums", "reduce", "uint8, dim 1", 2160),
    ("reduce, float32 row sums", "reduce", "float32, dim 1", 2160),
)

_LABELS, _PANEL, _TOP, _ROW = 200, 350, 62, 24  # in pixels, as are the next two
_PARITY, _DECADE = 55, 56  # from a panel's edge to 1x, and from there to 10x
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328; stroke: #fff; stroke-width: 4; paint-order: stroke }
.note { font-size: 11px; fill: #59636e }
.page { fill: #fff } .faster { fill: #0969da } .slower { fill: #d1570a }
line { stroke: #d1d9e0 } .parity { stroke: #59636e }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc; stroke: #0d1117 } .note { fill: #9198a1 } .page { fill: #0d1117 }
  .faster { fill: #4493f8 } .slower { fill: #f0883e } line { stroke: #3d444d } .parity { stroke: #9198a1 }
}"""


def chart() -> str:
    width, height = _LABELS + 2 * _PANEL, _TOP + _ROW * len(HEADLINES) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        "<title>Speed-up of samebits over torchvision, on a logarithmic scale</title>",
        f'<style>{_STYLE}</style><rect class="page" width="{width}" height="{height}"/>',
    ]
    for number, (label, *_) in enumerate(HEADLINES):
        parts.append(_text(_LABELS - 4, _TOP + _ROW * number + 13, escape(label), 'text-anchor="end"'))
    for number, device in enumerate(("cuda", "cpu")):
        runs = json.loads((Path(__file__).parent / "results" / f"{device}.json").read_bytes())["runs"]
        parts += _panel(runs, _LABELS + _PANEL * number + _PARITY, height - 10)
    return "\n".join([*parts, "</svg>\n"])


def _panel(runs: list[dict[str, Any]], parity: int, bottom: int) -> list[str]:
    parts = [
        _text(parity, 22, escape(" and ".join(run["hardware"] for run in runs)), 'style="font-weight: 600"')
    ]
    for power in range(3):
        x, kind = parity + _DECADE * power, "grid" if power else "parity"
        parts.append(f'<line class="{kind}" x1="{x}" x2="{x}" y1="{_TOP - 8}" y2="{bottom}"/>')
        parts.append(_text(x, _TOP - 14, f"{10**power}x", 'class="note" text-anchor="middle"'))
    every_row = [row for run in runs for row in run["rows"]]
    rows = {(row["operator"], row["input"], row["sizes"][0]): row["timings"] for row in reversed(every_row)}
    for number, (_, *key) in enumerate(HEADLINES):
        if timings := rows.get(tuple(key)):
            parts += _bar(timings, parity, _TOP + _ROW * number)
    return parts


def _bar(timings: dict[str, Any], parity: int, top: int) -> list[str]:
    """Both sides get tensors. On a CPU, `reduce` meets OpenCV, which is its fastest peer there."""
    peer = next(timings[name] for name in ("torchvision", "OpenCV", "torch.sum") if name in timings)
    ours = timings.get("samebits on tensors", timings["samebits"])["median_us"]
    ratio = peer["median_us"] / ours
    length, kind = _DECADE * math.log10(ratio), "faster" if ratio >= 1 else "slower"
    shown = f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 1 else 2}f}x"
    label = f'<tspan font-weight="600">{shown}</tspan><tspan class="note" dx="6">{duration(ours)}</tspan>'
    left, right = sorted((parity, round(parity + length)))
    bar = f'<rect class="{kind}" x="{left}" y="{top}" width="{right - left}" height="16"/>'
    return [bar, _text(right + 6, top + 13, label)]


def _text(x: int, y: int, markup: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{markup}</text>'


if __name__ == "__main__":
    sys.stdout.buffer.write(chart().encode())
