"""Results of PyTorch code, as bytes to compare."""

import hashlib

import torch
from torch.utils._pytree import tree_leaves, tree_map


def moved(value, device):
    return tree_map(lambda each: each.to(device) if isinstance(each, torch.Tensor) else each, value)


def as_bytes(value):
    """Each leaf's type, shape and bytes. The promise leaves out the sign and the payload of a NaN."""
    found = []
    for leaf in tree_leaves(value):
        if not isinstance(leaf, torch.Tensor):
            found.append(repr(leaf).encode())
            continue
        tensor = leaf.detach().cpu().resolve_neg()
        tensor = tensor.masked_fill(tensor.isnan(), torch.nan) if tensor.is_floating_point() else tensor
        values = tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        found.append(f"{tensor.dtype}{list(tensor.shape)}".encode() + values.numpy().tobytes())
    return found


def digest(value):
    return hashlib.sha256(b"".join(as_bytes(value))).hexdigest()[:32]
