"""The record of `doubled`."""

from samebits.ops.doubled import api, gradient, reference, samples

from samebits.core.record import Record

RECORDS = [
    Record(
        api.doubled,
        "(Tensor values) -> Tensor",
        reference.doubled,
        samples.DOUBLED,
        gradient.DOUBLED,
        axes=({"values": 0},),
    )
]
