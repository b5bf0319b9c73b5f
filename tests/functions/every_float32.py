"""Runs each function on all 2^32 float32 inputs: `python -m tests.functions.every_float32 --help`."""

import hashlib
from typing import Annotated

import torch
import typer

from samebits.ops.functions import elementwise
from samebits.ops.functions.params import UNARY
from tests.functions.truths import peer, truth, ulps

SUMMED = 2**22  # results in each of the sums that make the digest


def main(
    function: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    device: str = "cuda" if torch.cuda.is_available() else "cpu",
    errors: Annotated[bool, typer.Option(help="These take a CPU hours, and a GPU seconds.")] = True,
):
    """Prints our worst error in ulp, PyTorch's on this device, and a digest to compare between devices."""
    chunk = SUMMED * (32 if device == "cuda" else 1)
    steps = torch.arange(chunk, dtype=torch.int32, device=device)
    for name in function or UNARY:
        sums, worst = [], torch.zeros(2, dtype=torch.float64, device=device)
        for first in range(-(2**31), 2**31, chunk):
            values = (steps + first).view(torch.float32)
            found = elementwise(values, name)
            sums.append(found.view(torch.int64).view(-1, SUMMED // 2).sum(1))
            if errors:
                due = truth(name, values)
                theirs = ulps(peer(name)(values), due).nan_to_num(posinf=0)
                worst = worst.maximum(torch.stack([ulps(found, due).max(), theirs.max()]))
        digest = hashlib.sha256(torch.cat(sums).cpu().numpy().tobytes()).hexdigest()[:12]
        print(name, *(f"{each:,.3f}" for each in worst.tolist() if errors), digest, flush=True)


if __name__ == "__main__":
    typer.run(main)
