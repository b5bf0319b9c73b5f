"""Cuts one image's share from results for batches of two sizes. What differs as the sizes do is the batch."""

from dataclasses import replace

from samebits.check.arrays import Held
from samebits.torch.model_check.runs import Tree

Pair = tuple[int, int]


def shares(
    first: Tree, second: Tree, counts: Pair, places: Pair, unsplit: set[str], name: str = "result"
) -> tuple[Tree, Tree]:
    """Parts that cannot be told apart by image are left out, and their names go into `unsplit`."""
    if isinstance(first, dict) and isinstance(second, dict):
        both = {
            key: shares(first[key], second[key], counts, places, unsplit, name + key)
            for key in first
            if key in second
        }
        return first | {key: pair[0] for key, pair in both.items()}, second | {
            key: pair[1] for key, pair in both.items()
        }
    if isinstance(first, list) and isinstance(second, list):
        if (len(first), len(second)) == counts:
            return first[places[0]], second[places[1]]
        if len(first) == len(second):
            pairs = [
                shares(*pair, counts, places, unsplit, f"{name}[{place}]")
                for place, pair in enumerate(zip(first, second, strict=True))
            ]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if isinstance(first, Held) and isinstance(second, Held):
        if first.values.shape == second.values.shape:
            return first, second
        for axis, sizes in enumerate(zip(first.values.shape, second.values.shape, strict=False)):
            if (rows := sizes[0] // counts[0]) and sizes == (rows * counts[0], rows * counts[1]):
                return _cut(first, axis, rows, places[0]), _cut(second, axis, rows, places[1])
    unsplit.add(name)
    return {}, {}


def _cut(held: Held, axis: int, rows: int, place: int) -> Held:
    return replace(held, values=held.values.take(range(place * rows, (place + 1) * rows), axis))
