"""Every distinct convolution and product of ResNet-50 with FPN, MobileNetV3 and DETR, and their accuracy."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torchvision.models import mobilenet_v3_large
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from benchmarks.case import AccuracyCase, LayerCase
from benchmarks.layer_inputs import LAYOUTS, accuracy, normal, timed, with_options
from samebits import nn

GOALS = {"cuda": (1.3, 1.7), "cpu": (0.8, 1.05)}


class Conv(NamedTuple):
    height: int
    width: int
    channels: int
    filters: int
    side: int
    stride: int = 1
    groups: int = 1
    has_bias: bool = False

    def __str__(self) -> str:
        extras = f", stride {self.stride}" * (self.stride > 1) + ", depthwise" * (self.groups > 1)
        sizes = f"{self.height} x {self.width}, {self.channels:,} to {self.filters:,}"
        return f"{sizes}, {self.side} x {self.side}{extras}" + ", bias" * self.has_bias


HEADLINE = [
    Conv(200, 272, 64, 64, 3),
    Conv(200, 272, 64, 256, 1),
    Conv(200, 272, 256, 256, 3),
    Conv(50, 68, 256, 256, 3),
    Conv(50, 68, 1024, 256, 1),
    Conv(25, 34, 512, 512, 3),
]
BOX_HEAD = 1000, 12_544, 1024
# At 800 x 1,066 pixels the encoder has 850 tokens, and the decoder 100. Rows, inputs and outputs:
DETR_LINEARS = [
    *((rows, *sizes) for rows in (850, 100) for sizes in ((256, 256), (256, 2048), (2048, 256))),
    (100, 256, 92),
    (100, 256, 4),
]
DETR_ATTENTIONS = (850, 850), (100, 850), (100, 100)


def convolutions_of(model: torch.nn.Module, height: int, width: int) -> list[Conv]:
    found = []

    def note(layer: Any, inputs: tuple[torch.Tensor], _: Any) -> None:
        sizes = layer.in_channels, layer.out_channels, layer.kernel_size[0], layer.stride[0], layer.groups
        found.append(Conv(*inputs[0].shape[2:], *sizes, layer.bias is not None))

    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(note)
    model.eval()(torch.empty(1, 3, height, width, device="meta"))
    return list(dict.fromkeys(found))


def _conv_inputs(conv: Conv, batch: int, layout: str, device: str) -> tuple[torch.Tensor, ...]:
    x = normal(device, batch, conv.channels, conv.height, conv.width)
    w = normal(device, conv.filters, conv.channels // conv.groups, conv.side, conv.side)
    images = [each.contiguous(memory_format=LAYOUTS[layout]) for each in (x, w)]
    return (*images, *[normal(device, conv.filters)] * conv.has_bias)


def _conv(conv: Conv, batch: int, layout: str, group: str) -> LayerCase:
    options = {"stride": conv.stride, "padding": conv.side // 2, "groups": conv.groups}
    calls = [functools.partial(library.conv2d, **options) for library in (nn, F)]
    inputs = functools.partial(_conv_inputs, conv, batch, layout)
    return LayerCase("conv2d", f"{conv}, batch {batch}, {layout}", inputs, *calls, GOALS, group, True)


def _linear(batch: int, rows: int, terms: int, outputs: int, group: str) -> LayerCase:
    def inputs(device: str) -> tuple[torch.Tensor, ...]:
        return normal(device, batch, rows, terms), normal(device, outputs, terms), normal(device, outputs)

    name = f"{rows:,} x {terms:,} x {outputs:,}, batch {batch}"
    return LayerCase("linear", name, inputs, nn.linear, F.linear, GOALS, group, True)


def _attention_products(batch: int, queries: int, keys: int, group: str) -> Iterator[LayerCase]:
    def for_scores(device: str) -> tuple[torch.Tensor, ...]:
        return normal(device, 8 * batch, queries, 32), normal(device, 8 * batch, keys, 32).mT

    def for_values(device: str) -> tuple[torch.Tensor, ...]:
        return normal(device, 8 * batch, queries, keys), normal(device, 8 * batch, keys, 32)

    for sizes, inputs in (f"32 x {keys}", for_scores), (f"{keys} x 32", for_values):
        name = f"8 heads of {queries} x {sizes}, batch {batch}"
        yield LayerCase("matmul", name, inputs, nn.matmul, torch.matmul, GOALS, group, True)


def _timed() -> Iterator[LayerCase]:
    for layout in LAYOUTS:
        yield from (_conv(conv, 1, layout, f"Seven large shapes, {layout}") for conv in HEADLINE)
        yield _linear(1, *BOX_HEAD, f"Seven large shapes, {layout}")
    with torch.device("meta"):
        backbones = {
            "ResNet-50 with FPN": convolutions_of(
                resnet_fpn_backbone(backbone_name="resnet50", weights=None), 800, 1088
            ),
            "MobileNetV3": convolutions_of(mobilenet_v3_large().features, 320, 320),
        }
    for (name, convs), batch, layout in itertools.product(backbones.items(), (1, 8), LAYOUTS):
        yield from (_conv(conv, batch, layout, f"{name}, batch {batch}, {layout}") for conv in convs)
    for batch in (1, 8):
        group = f"DETR after its backbone, batch {batch}"
        yield _conv(Conv(25, 34, 2048, 256, 1, has_bias=True), batch, "contiguous", group)
        yield from (_linear(batch, *sizes, group) for sizes in DETR_LINEARS)
        yield from (case for sizes in DETR_ATTENTIONS for case in _attention_products(batch, *sizes, group))

    def for_masks(device: str) -> tuple[torch.Tensor, ...]:
        return normal(device, 100, 256, 14, 14), normal(device, 256, 256, 2, 2), normal(device, 256)

    calls = [functools.partial(library.conv_transpose2d, stride=2) for library in (nn, F)]
    yield LayerCase("conv_transpose2d", "100 x 256 x 14 x 14, 2 x 2, stride 2", for_masks, *calls, {})
    calls = nn.scaled_dot_product_attention, F.scaled_dot_product_attention
    for batch, queries in (1, 850), (8, 850), (1, 100):
        shapes = (batch, 8, queries, 32), *[(batch, 8, 850, 32)] * 2
        yield timed("scaled_dot_product_attention", "850 keys", calls, *shapes)._replace(goals={})


def _accuracy() -> Iterator[AccuracyCase]:
    jobs = [
        ("conv2d", "256 channels, 3 x 3", [(1, 256, 25, 34), (64, 256, 3, 3)], {"padding": 1}),
        ("conv2d", "1,024 channels, 1 x 1", [(1, 1024, 25, 34), (64, 1024, 1, 1)], {}),
        ("conv2d", "depthwise, 5 x 5", [(1, 96, 40, 40), (96, 1, 5, 5)], {"padding": 2, "groups": 96}),
        ("conv_transpose2d", "256 channels, 2 x 2", [(4, 256, 14, 14), (256, 64, 2, 2)], {"stride": 2}),
        ("linear", "300 x 12,544 x 256", [(300, 12_544), (256, 12_544)], {}),
        ("linear", "850 x 256 x 256", [(850, 256), (256, 256)], {}),
        ("linear", "1 x 2,048 x 1,000", [(1, 2048), (1000, 2048)], {}),
        ("linear", "1 x 256 x 1,000", [(1, 256), (1000, 256)], {}),
        ("matmul", "8 of 100 x 850 x 32", [(8, 100, 850), (8, 850, 32)], {}),
        ("scaled_dot_product_attention", "850 keys", [(1, 8, 100, 32), *[(1, 8, 850, 32)] * 2], {}),
    ]
    for operator, name, shapes, options in jobs:
        calls = getattr(nn, operator), torch.matmul if operator == "matmul" else getattr(F, operator)
        yield from accuracy(operator, name, with_options(calls, **options), *shapes)


def cases(_workloads: Path | None) -> list[LayerCase | AccuracyCase]:
    return [*_timed(), *_accuracy()]
