"""The records of the products."""

from samebits.core.record import Record
from samebits.ops.products import api, reference, samples

_ARRAYS = "Tensor input, Tensor weight, Tensor? bias"

RECORDS = [
    Record(
        api.conv2d,
        f"({_ARRAYS}, int[] stride, int[]? padding, int[] dilation, int groups) -> Tensor",
        reference.conv2d,
        samples.CONV2D,
        axes=({"input": 0}, {"input": 1, "weight": 1}, {"weight": 0, "bias": 0}),
    ),
    Record(
        api.conv_transpose2d,
        f"({_ARRAYS}, int[] stride, int[] padding, int[] output_padding, int groups, "
        "int[] dilation) -> Tensor",
        reference.conv_transpose2d,
        samples.CONV_TRANSPOSE2D,
        axes=({"input": 0}, {"input": 1, "weight": 0}, {"weight": 1, "bias": 0}),
    ),
    Record(
        api.linear,
        f"({_ARRAYS}) -> Tensor",
        reference.linear,
        samples.LINEAR,
        axes=({"input": 0}, {"weight": 0, "bias": 0}),
    ),
    Record(
        api.matmul,
        "(Tensor input, Tensor other) -> Tensor",
        reference.matmul,
        samples.MATMUL,
        axes=({"input": 0}, {"other": 1}),
    ),
    Record(
        api.scaled_dot_product_attention,
        "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal, "
        "float? scale, bool enable_gqa) -> Tensor",
        reference.scaled_dot_product_attention,
        samples.ATTENTION,
        axes=({"query": -2, "attn_mask": -2}, {"key": -2, "value": -2, "attn_mask": -1}, {"value": -1}),
    ),
]
