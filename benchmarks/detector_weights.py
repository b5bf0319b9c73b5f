"""Weights and images for whole models, which are the same on every machine."""

import math
import re
import zlib

import numpy as np
import torch
from torch import Tensor, nn

from samebits.core.generator import Generator
from samebits.torch import reproducible

_LAYERS = nn.Conv2d, nn.ConvTranspose2d, nn.Linear
_SPREADS = {  # by a pattern of the layer's path. The others get 1
    "q_proj|query": 4.0,  # sharp attention tells a transformer's queries apart
    "bbox_pred|bbox_reg|regression_head": 0.5,  # small deltas keep boxes near their anchors
    r"cv3\.\d\.2$": 0.25,  # YOLO's best scores would all be nearly 1
    r"^model\.\d.*conv$": 4.0,  # below that, YOLO's SiLU lets a few values grow from layer to layer
}
_CENTRED = "encoder_attn.v_proj", "classifier", "bbox_predictor"  # or what all queries share drowns the rest


def images(count: int, height: int, width: int) -> Tensor:
    """Coloured rectangles under noise, from 0 to 1. An image does not depend on the count."""
    found = np.zeros((count, 3, height, width), "f4")
    for seed, image in enumerate(found):
        generator = Generator(seed)
        corners = np.sort(generator.uniform(0, 1, 24, 2, 2), 2) * [[height], [width]]
        for (top, bottom), (left, right) in corners.astype(int):
            image[:, top:bottom, left:right] = generator.uniform(0, 0.8, 3, 1, 1)
        image += generator.uniform(0, 0.2, *image.shape).astype("f4")
    return torch.from_numpy(found)


@torch.no_grad()
def fill(model: nn.Module) -> None:
    """Draws every parameter, and the statistics of batch norms. A tensor's name is its seed."""
    parameters = dict(model.named_parameters())
    frozen = {
        f"{path}.{name}": tensor
        for path, module in model.named_modules()
        if getattr(module, "running_var", None) is not None
        for name, tensor in module.named_buffers()
        if tensor.is_floating_point()
    }
    for name, tensor in (parameters | frozen).items():
        if tensor.ndim > 1 and not name.endswith("dfl.conv.weight"):  # YOLO's is a fixed ramp
            is_table = "embeddings" in name or "token" in name
            reach = 1 if is_table else math.sqrt(3 / tensor[0].numel())
            low, high = -reach, reach
        elif tensor.ndim == 1:
            low, high = (0.7, 1.3) if name.endswith(("weight", "running_var")) else (-0.2, 0.2)
        else:
            continue
        seed = zlib.crc32(name.replace(".interpolation", "").encode())  # YOLOS has moved one table there
        values = Generator(seed).uniform(low, high, *tensor.shape)
        tensor.copy_(torch.from_numpy(values.astype("f4")))


@torch.no_grad()
def calibrate(model: nn.Module, batch: Tensor) -> None:
    """Scales each layer by a power of two, so that its outputs neither die out nor explode."""
    paths = {layer: path for path, layer in model.named_modules() if isinstance(layer, _LAYERS)}

    def scale(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        hooks.pop(layer).remove()
        if "dfl" in paths[layer] or not output.numel():
            return output
        if isinstance(layer, nn.Linear) and any(part in paths[layer] for part in _CENTRED):
            centre = output.flatten(0, -2).mean(0)
            layer.bias -= centre
            output = output - centre
        wanted = next((spread for part, spread in _SPREADS.items() if re.search(part, paths[layer])), 1.0)
        factor = wanted * 2.0 ** -(math.frexp(output.square().mean().item())[1] // 2)
        for parameter in layer.parameters():
            parameter *= factor
        return output * factor

    hooks = {layer: layer.register_forward_hook(scale) for layer in paths}
    with reproducible():
        model(batch)
    for hook in hooks.values():
        hook.remove()
