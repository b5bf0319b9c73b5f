"""Checks attention's shapes and options, and cuts it into parts: a product, a softmax and a product each."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.lines import Lines, Step, lines_of
from samebits.ops.layers.params import Shape, broadcast_shape, broadcast_strides, check_size
from samebits.ops.products.params import Multiplication, matrix_product
from samebits.ops.rows.params import Weighting

MAX_SCORES_AT_ONCE = {"cpu": 2**22, "cuda": 2**26}
MIN_QUERIES_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Part:
    """Some of the queries, in every head."""

    queries: slice | None  # None for all
    scores: Multiplication
    sums: Multiplication
    weighting: Weighting


class Attention(NamedTuple):
    parts: list[Part]
    repeats: tuple[int, int]  # of each head of the keys and of the values


@planned
def attention(
    shapes: tuple[Shape, Shape, Shape],
    mask_shape: Shape | None,
    is_causal: bool,
    scale: float | None,
    is_grouped: bool,
    device: str,
) -> Attention:
    query, key, value = map(tuple, shapes)
    described = f"got shapes {query}, {key} and {value}"
    if min(map(len, shapes)) < 2 + is_grouped or query[-1] != key[-1] or key[-2] != value[-2]:
        raise ValueError(
            f"query, key and value must be (..., L, E), (..., S, E) and (..., S, V), {described}"
        )
    repeats = 1, 1
    if is_grouped and query[-3]:
        if any(not each[-3] or query[-3] % each[-3] for each in (key, value)):
            raise ValueError(f"the heads of key and value must divide those of query, {described}")
        repeats = query[-3] // key[-3], query[-3] // value[-3]
        key, value = ((*each[:-3], query[-3], *each[-2:]) for each in (key, value))
    batch = broadcast_shape(query[:-2], key[:-2])
    if batch is None or (heads := broadcast_shape(batch, value[:-2])) is None:
        raise ValueError(f"the leading dimensions of query, key and value must broadcast, {described}")
    scores = (*batch, query[-2], key[-2])
    result = (*heads, query[-2], value[-1])
    for name, shape in {"query": query, "the scores": scores, "the result": result}.items():
        check_size(name, shape)  # the products see only a part at a time
    if mask_shape is not None and is_causal:
        raise ValueError("attn_mask must be None if is_causal is True")
    if mask_shape is not None and broadcast_shape(scores, mask_shape) != scores:
        raise ValueError(f"attn_mask must broadcast to {scores}, got shape {tuple(mask_shape)}")

    scale = 1 / math.sqrt(max(query[-1], 1)) if scale is None else scale
    at_once = max(MAX_SCORES_AT_ONCE[device] // max(math.prod(batch) * key[-2], 1), MIN_QUERIES_AT_ONCE)
    parts = []
    for first in range(0, max(query[-2], 1), at_once):
        count = min(at_once, query[-2] - first)
        first_product = matrix_product((*query[:-2], count, query[-1]), key, True)
        rows = None if count == query[-2] else slice(first, first + count)
        weighting = Weighting(scale, first if is_causal else -1)
        parts.append(Part(rows, first_product, matrix_product(first_product.shape, value), weighting))
    return Attention(parts, repeats)


@planned
def score_lines(part: Part, mask_shape: Shape, mask_strides: Shape) -> Lines | None:
    """With the queries as the inner axis. None if the mask must first be expanded and made contiguous."""
    shape = part.scores.shape
    strides = (
        dense_strides(shape),
        dense_strides(shape),
        broadcast_strides(mask_shape, mask_strides, len(shape)),
    )
    heads = lines_of(shape[:-1], len(shape) - 2, len(shape) - 1, *(each[:-1] for each in strides))
    if heads is None or heads.outer.size > 1:
        return None
    return Lines(heads.middle, heads.inner, heads.line, Step(shape[-1], 1, 1, strides[2][-1]))


def rows_of(array: Any, part: Part) -> Any:
    """Those of the queries or of the mask that a part needs."""
    is_whole = part.queries is None or array is None or array.ndim < 2 or array.shape[-2] == 1
    return array if is_whole else array[..., part.queries, :]
