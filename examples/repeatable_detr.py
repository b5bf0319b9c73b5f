"""Trains transformers' RT-DETR twice from one seed, and compares the weights bit for bit.

    python examples/repeatable_detr.py            # with samebits. Exits with 1 if the two runs differ
    python examples/repeatable_detr.py --compare  # beside plain PyTorch, with timings

It needs transformers and SciPy. Weights start random and images are synthetic, so nothing is downloaded.
"""

import contextlib
import hashlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import torch
import transformers
import typer
from torch.nn.attention import SDPBackend, sdpa_kernel

import samebits.torch

Recipe = Callable[[], contextlib.AbstractContextManager[Any]]


@contextlib.contextmanager
def repeatably() -> Iterator[None]:
    """A training script needs only the first three lines, once."""
    patch = samebits.torch.patch_sampling()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # which would only cost time
    try:
        yield
    finally:
        torch.utils.deterministic.fill_uninitialized_memory = True
        torch.use_deterministic_algorithms(False)
        patch.undo()


@contextlib.contextmanager
def without_deterministic_mode() -> Iterator[None]:
    """Enough for these two models."""
    cudnn = torch.backends.cudnn.flags(enabled=True, deterministic=True)
    with samebits.torch.patch_sampling(), cudnn, sdpa_kernel(SDPBackend.MATH):
        yield


class Setup(NamedTuple):
    device: str
    deformable: bool
    small: bool
    images: int
    autocast: bool


def new_model(setup: Setup) -> Any:
    """With ResNet-50, unless it is small."""
    sizes = {"depths": [1] * 4, "hidden_sizes": [16] * 4, "embedding_size": 16} if setup.small else {}
    options: dict[str, Any] = {"num_labels": 80}
    if setup.small:
        options |= {"num_queries": 20, "d_model": 32, "encoder_layers": 1, "decoder_layers": 2}
        options |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    if setup.deformable:
        backbone = transformers.ResNetConfig(out_indices=[2, 3, 4], **sizes)
        config = transformers.DeformableDetrConfig(backbone_config=backbone, auxiliary_loss=True, **options)
        return transformers.DeformableDetrForObjectDetection(config)
    if setup.small:
        options |= {
            "encoder_in_channels": [16] * 3,
            "encoder_hidden_dim": 32,
            "decoder_in_channels": [32] * 3,
        }
    backbone = transformers.RTDetrResNetConfig(out_indices=[2, 3, 4], **sizes)
    config = transformers.RTDetrConfig(backbone_config=backbone, freeze_backbone_batch_norms=False, **options)
    return transformers.RTDetrForObjectDetection(config)


def new_batch(setup: Setup, seed: int) -> dict[str, Any]:
    """Images of noise, with a few bright rectangles each."""
    random, side = torch.Generator(setup.device).manual_seed(seed), 64 if setup.small else 640
    draw = {"generator": random, "device": setup.device}
    images, labels = torch.rand(setup.images, 3, side, side, **draw) / 2, []
    for place, image in enumerate(images):
        count = 3 + (seed + place) % 8
        centres, sides = 0.2 + 0.6 * torch.rand(count, 2, **draw), 0.05 + 0.3 * torch.rand(count, 2, **draw)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], 1) * side
        for left, top, right, bottom in corners.int().tolist():
            image[:, top:bottom, left:right] += 0.25
        labels.append(
            {"boxes": torch.cat([centres, sides], 1), "class_labels": torch.randint(3, (count,), **draw)}
        )
    return {"pixel_values": images, "labels": labels}


class Run:
    """Each step seeds PyTorch anew, so that runs can take turns."""

    def __init__(self, setup: Setup, recipe: Recipe) -> None:
        torch.manual_seed(0)
        self.setup, self.recipe, self.model = setup, recipe, new_model(setup).to(setup.device).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        self.times: list[float] = []
        self.losses: list[float] = []

    def step(self, number: int) -> None:
        torch.manual_seed(number)
        batch, device = new_batch(self.setup, number), self.setup.device
        with self.recipe():
            start = time.perf_counter()
            with torch.autocast(device, torch.bfloat16, enabled=self.setup.autocast):
                loss = self.model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.losses.append(loss.item())  # which waits for the whole step
            self.times.append(time.perf_counter() - start)

    def digest(self) -> str:
        weights = torch.cat([each.flatten().float() for each in self.model.state_dict().values()]).cpu()
        if not weights.isfinite().all():
            raise RuntimeError("training diverged, so equal weights would prove nothing")
        return hashlib.sha256(weights.numpy()).hexdigest()[:16]


def report(name: str, first: Run, second: Run) -> bool:
    one, other = first.digest(), second.digest()
    print(
        f"{name}: weights {one} and {other}, {'identical' if one == other else 'DIFFERENT'}; "
        f"loss from {first.losses[0]:.2f} to {first.losses[-1]:.4f} and {second.losses[-1]:.4f}; "
        f"{1000 * statistics.median(first.times + second.times):.1f} ms a step"
    )
    return one == other


def main(
    compare: Annotated[bool, typer.Option("--compare", help="Also run plain PyTorch.")] = False,
    deformable: Annotated[bool, typer.Option("--deformable", help="Train Deformable DETR instead.")] = False,
    autocast: Annotated[bool, typer.Option("--autocast", help="In bfloat16.")] = False,
    small: Annotated[bool, typer.Option("--small", help="A small model on small images, for a CPU.")] = False,
    images: Annotated[int, typer.Option(min=1, help="In a batch.")] = 8,
    steps: Annotated[int, typer.Option(min=1)] = 50,
) -> None:
    setup = Setup("cuda" if torch.cuda.is_available() else "cpu", deformable, small, images, autocast)
    machine = torch.cuda.get_device_name() if setup.device == "cuda" else setup.device
    print(f"{'Deformable DETR' if deformable else 'RT-DETR'} on {machine}, {steps} steps twice")
    recipes: dict[str, Recipe] = {"samebits": repeatably}
    if compare:
        recipes |= {"samebits, without deterministic mode": without_deterministic_mode}
        recipes |= {"PyTorch": contextlib.nullcontext}
    runs = {name: (Run(setup, recipe), Run(setup, recipe)) for name, recipe in recipes.items()}
    for number in range(steps):  # turn by turn, so that all meet the same machine
        for pair in runs.values():
            for run in pair:
                run.step(number)
    identical = [report(name, *pair) for name, pair in runs.items()]
    raise typer.Exit(0 if identical[0] else 1)


if __name__ == "__main__":
    typer.run(main)
