"""Detectors from their own packages, with their own post-processing.

Each takes (N, 3, H, W) images from 0 to 1, and returns a dict of tensors for each image. A small one has the
same kinds of layer as the full one, but fewer and narrower, where its package allows that.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from torch import Tensor, nn

from benchmarks.detector_weights import calibrate, fill, images

Found = list[dict[str, Tensor]]
TRAINED_DETR = "facebook/detr-resnet-50"
_SMALL_SIZE = 96, 128


class Detector(NamedTuple):
    package: str
    build: Callable[[bool], nn.Module]  # takes whether it is to be small
    full_size: tuple[int, int] = 800, 1066

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None

    def model(self, is_small: bool, device: str = "cpu") -> nn.Module:
        model = self.build(is_small).eval()
        fill(model)
        image = self.images(is_small, 1).to(device)
        calibrate(model.to(device).network if isinstance(model, Yolo) else model.to(device), image)
        return model

    def images(self, is_small: bool, count: int) -> Tensor:
        return images(count, *(_SMALL_SIZE if is_small else self.full_size))


def _with_pyramid(name: str, is_small: bool) -> nn.Module:
    from torchvision.models import detection
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    has_regions = name.endswith("RCNN")
    levels = {} if has_regions else {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18" if is_small else "resnet50", weights=None, **levels
    )
    options: dict[str, Any] = {"num_classes": 5 if is_small else 91}
    if is_small and has_regions:
        options |= {"rpn_post_nms_top_n_test": 30, "box_detections_per_img": 12}
    return getattr(detection, name)(backbone, min_size=112 if is_small else 800, **options)


def _ssd(name: str, is_small: bool) -> nn.Module:
    from torchvision.models import detection

    return getattr(detection, name)(weights=None, weights_backbone=None, num_classes=5 if is_small else 91)


class Transformer(nn.Module):
    def __init__(self, network: nn.Module, processor: Any) -> None:
        super().__init__()
        self.network, self.processor = network, processor

    def forward(self, images: Tensor) -> Found:
        outputs = self.network(pixel_values=(images - 0.45) / 0.225)
        found = self.processor.post_process_object_detection(outputs, 0.0, [images.shape[2:]] * len(images))
        return [each | {"logits": logits} for each, logits in zip(found, outputs.logits, strict=True)]


def _transformer(name: str, is_small: bool) -> nn.Module:
    import transformers

    options: dict[str, Any] = {"num_labels": 5 if is_small else 91}
    resnet = {"embedding_size": 16, "hidden_sizes": [32, 32, 64, 64], "depths": [1] * 4} if is_small else {}
    stages = {"out_indices": [4] if name == "Detr" else [2, 3, 4]}
    if name == "Yolos":
        sizes = (64, 2, 2, 128) if is_small else (384, 12, 6, 1536)
        names = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
        options |= dict(zip(names, sizes, strict=True)) | {
            "image_size": [128, 160] if is_small else [512, 864]
        }
    else:
        backbone = transformers.RTDetrResNetConfig if name == "RTDetr" else transformers.ResNetConfig
        options["backbone_config"] = backbone(**resnet, **stages)
        if is_small:
            options |= {"d_model": 64, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 30}
            options |= {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128}
        if is_small and name == "RTDetr":
            options |= {"encoder_hidden_dim": 64, "encoder_in_channels": [32, 64, 64]}
            options["decoder_in_channels"] = [64] * 3
    network = getattr(transformers, f"{name}ForObjectDetection")(
        getattr(transformers, f"{name}Config")(**options)
    )
    return Transformer(network, getattr(transformers, f"{name}ImageProcessor")())


def trained_detr() -> nn.Module:
    from transformers import DetrForObjectDetection, DetrImageProcessor

    return Transformer(DetrForObjectDetection.from_pretrained(TRAINED_DETR), DetrImageProcessor()).eval()


class Yolo(nn.Module):
    """`predict` fuses the batch norms, moves the model and sets the thread count, all on its first call."""

    def __init__(self, name: str, is_small: bool) -> None:
        super().__init__()
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=tempfile.gettempdir(), YOLO_VERBOSE="false")
        from ultralytics import YOLO

        yolo = YOLO(name.format("n" if is_small else "s"))
        self.network = yolo.model
        self.yolos = [yolo]  # as a submodule, its `train` would start training
        self.options: dict[str, Any] = {}

    def forward(self, images: Tensor) -> Found:
        return [
            {"boxes": each.boxes.xyxy, "scores": each.boxes.conf, "labels": each.boxes.cls}
            | ({} if each.masks is None else {"masks": each.masks.data})
            for each in self.yolos[0].predict(images, device=images.device, max_det=100, **self.options)
        ]


DETECTORS = {
    "Faster R-CNN": Detector("torchvision", functools.partial(_with_pyramid, "FasterRCNN")),
    "Mask R-CNN": Detector("torchvision", functools.partial(_with_pyramid, "MaskRCNN")),
    "RetinaNet": Detector("torchvision", functools.partial(_with_pyramid, "RetinaNet")),
    "FCOS": Detector("torchvision", functools.partial(_with_pyramid, "FCOS")),
    "SSD": Detector("torchvision", functools.partial(_ssd, "ssd300_vgg16")),
    "SSDlite": Detector("torchvision", functools.partial(_ssd, "ssdlite320_mobilenet_v3_large")),
    "DETR": Detector("transformers", functools.partial(_transformer, "Detr")),
    "Deformable DETR": Detector("transformers", functools.partial(_transformer, "DeformableDetr")),
    "RT-DETR": Detector("transformers", functools.partial(_transformer, "RTDetr"), full_size=(640, 640)),
    "YOLOS": Detector("transformers", functools.partial(_transformer, "Yolos"), full_size=(512, 672)),
    "YOLO11": Detector("ultralytics", functools.partial(Yolo, "yolo11{}.yaml"), full_size=(480, 640)),
    "YOLO11-seg": Detector("ultralytics", functools.partial(Yolo, "yolo11{}-seg.yaml"), full_size=(480, 640)),
}
