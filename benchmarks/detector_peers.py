"""The ways to run a detector that `compile` is timed beside. Each keeps the model's own post-processing."""

import copy
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.detector_models import Transformer, Yolo

Call = Callable[[], Any]


def _default(model: nn.Module, images: Tensor) -> Call:
    return lambda: model(images)


def _float32(model: nn.Module, images: Tensor) -> Call:
    def call() -> Any:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return model(images)

    return call


def _with_options(model: Yolo, **options: Any) -> Yolo:
    model.yolos[0].predictor = None  # which cannot be copied
    twin = copy.deepcopy(model)
    twin.options = options
    return twin


def _float16(model: nn.Module, images: Tensor) -> Call:
    twin = _with_options(model, quantize=16) if isinstance(model, Yolo) else copy.deepcopy(model).half()
    return _default(twin, images.half())


def _reduce_overhead(model: nn.Module, images: Tensor) -> Call:
    """Of the network, or of torchvision's backbone and heads, which have no graph break."""
    if isinstance(model, Yolo):
        return _default(_with_options(model, compile="reduce-overhead"), images)
    twin = copy.deepcopy(model)
    for name, module in twin.named_modules():
        if name in ("network", "backbone", "head", "rpn.head", "roi_heads.box_head"):
            module.compile(mode="reduce-overhead")

    def call() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        return twin(images)

    return call


class _Raw(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(pixel_values=pixel_values)
        return outputs.logits, outputs.pred_boxes


def _session(module: nn.Module, images: Tensor) -> Callable[[Tensor], list[Tensor]]:
    import onnxruntime

    with torch.inference_mode(False), torch.no_grad():
        torch.onnx.export(
            module.eval(), (images.clone(),), graph := io.BytesIO(), dynamo=False, input_names=["x"]
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
    return lambda x: list(map(torch.from_numpy, session.run(None, {"x": x.numpy()})))


def _onnxruntime(model: nn.Module, images: Tensor) -> Call:
    """torchvision's detectors are exported whole."""
    if isinstance(model, Yolo):
        twin = _with_options(model)
        with tempfile.TemporaryDirectory() as folder:
            twin.network.pt_path = Path(folder, "yolo.pt")
            size = {"imgsz": list(images.shape[2:]), "batch": len(images)}
            twin.yolos = [type(twin.yolos[0])(twin.yolos[0].export(format="onnx", simplify=False, **size))]
            twin(images)
        return _default(twin, images)
    if isinstance(model, Transformer):
        run = _session(_Raw(model.network), images)

        def network(pixel_values: Tensor) -> Any:
            return SimpleNamespace(**dict(zip(("logits", "pred_boxes"), run(pixel_values), strict=True)))

        return _default(Transformer(network, model.processor), images)
    return _default(_session(copy.deepcopy(model), images), images)


PEERS: dict[str, dict[str, Callable[[nn.Module, Tensor], Call]]] = {
    "cuda": {
        "default": _default,
        "float32": _float32,
        "reduce-overhead": _reduce_overhead,
        "float16": _float16,
    },
    "cpu": {"default": _default, "reduce-overhead": _reduce_overhead, "onnxruntime": _onnxruntime},
}
