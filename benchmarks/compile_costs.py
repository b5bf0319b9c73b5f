"""What `compile` costs in memory and in its first call: `python -m benchmarks.compile_costs --help`.

Each measurement has a new process. On a CPU it reads the resident memory, which needs Linux.
"""

import ctypes
import gc
import multiprocessing
import os
import random
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

import samebits
from benchmarks.detector_models import DETECTORS, Yolo
from benchmarks.detector_weights import images

_CALLS = 4


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def start_counting_memory(device: str) -> int:
    """Returns the bytes that are held now."""
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.memory_reserved()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmRSS")


def peak_bytes(device: str) -> dict[str, int]:
    if device == "cuda":
        return {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
    return {"resident": _resident("VmHWM")}


def _build(name: str, folder: str) -> None:
    """Calibrating the weights runs the mode, and so would warm the caches."""
    torch.save(
        _network(DETECTORS[name].model(False, "cuda" if torch.cuda.is_available() else "cpu")).state_dict(),
        Path(folder, "weights.pt"),
    )


def _network(model: torch.nn.Module) -> torch.nn.Module:
    return model.network if isinstance(model, Yolo) else model


def _of_random_shapes(name: str, batch: int, count: int) -> Iterator[torch.Tensor]:
    """Each side is from half to all of the usual image's longer side."""
    longest, draw = max(DETECTORS[name].full_size), random.Random(0).randrange
    step, whole = 32 if name.startswith(("YOLO11", "RT")) else 1, images(batch, longest, longest)
    for _ in range(count):
        height, width = (draw(longest // 2, longest + 1, step) for _ in range(2))
        yield whole[..., :height, :width].contiguous()


def seconds_of(call: torch.nn.Module, given: torch.Tensor) -> float:
    start = time.perf_counter()
    with torch.inference_mode():
        call(given)
    torch.get_device_module(given.device).synchronize()
    return time.perf_counter() - start


def _measure(
    name: str, batch: int, sizes: int, device: str, is_compiled: bool, folder: str
) -> dict[str, Any]:
    model = DETECTORS[name].build(False).eval()
    _network(model).load_state_dict(torch.load(Path(folder, "weights.pt"), "cpu"))
    model, usual = model.to(device), DETECTORS[name].images(False, batch).to(device)
    weights = sum(each.nbytes for each in model.state_dict().values())
    start_counting_memory(device)
    start = time.perf_counter()
    call = samebits.torch.compile(model) if is_compiled else model
    wrapping = time.perf_counter() - start
    times = [seconds_of(call, usual) for _ in range(_CALLS)]
    if sizes:
        times += [seconds_of(call, each.to(device)) for each in _of_random_shapes(name, batch, sizes)]
    late = statistics.mean(times[-max(sizes // 2, 1) :])
    return {"first": wrapping + times[0], "late": late, "weights": weights, "peaks": peak_bytes(device)}


def _in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cuda"
    if torch.cuda.is_available()
    else "cpu",
    model: Annotated[str, typer.Option(help="One of the detectors.")] = "Faster R-CNN",
    batch: Annotated[int, typer.Option(min=1)] = 1,
    sizes: Annotated[int, typer.Option(min=0, help="Further calls, on images of random shapes.")] = 0,
) -> None:
    """Prints the first call's time, cold and warm, and the peak memory beside its limit."""
    if model not in DETECTORS:
        raise typer.BadParameter(f"choose from {', '.join(DETECTORS)}", param_hint="--model")
    with tempfile.TemporaryDirectory() as folder:
        _in_new_process(_build, model, folder)
        os.environ.update(SAMEBITS_CACHE_DIR=f"{folder}/cpu", TRITON_CACHE_DIR=f"{folder}/cuda")
        cold = _in_new_process(_measure, model, batch, 0, device, True, folder)
        warm, eager = (
            _in_new_process(_measure, model, batch, sizes, device, each, folder) for each in (True, False)
        )
    print(f"{model}, batch {batch}. First call: {cold['first']:.0f} s cold, {warm['first']:.0f} s warm.")
    if sizes:
        ours, theirs = (f"{each['late'] * 1e3:,.1f} ms" for each in (warm, eager))
        print(f"Mean of the later half of {sizes} random shapes: {ours}, and {theirs} in eager PyTorch.")
    for kind, peak in eager["peaks"].items():
        limit = 1.2 * peak + warm["weights"]
        amounts = (f"{each / 1e6:,.0f} MB" for each in (warm["peaks"][kind], peak, limit))
        print("Peak {} memory: {}, and {} in eager PyTorch. The limit is {}.".format(kind, *amounts))


if __name__ == "__main__":
    typer.run(main)
