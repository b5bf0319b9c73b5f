"""Each record's ordinary samples, by a name for the test: (operator, positional arguments, keywords)."""

import numpy as np

from samebits.ops.registry import PUBLIC_RECORDS

CALLS = {
    f"{name}, {sample.name}" if sample.name else name: (name, sample.inputs, dict(sample.options))
    for name, record in PUBLIC_RECORDS.items()
    for sample in record.samples.ordinary()
}


def converted(convert, value):
    """With `convert` applied to each array."""
    if isinstance(value, dict):
        return {key: converted(convert, each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(converted(convert, each) for each in value)
    return convert(value) if isinstance(value, np.ndarray) else value
