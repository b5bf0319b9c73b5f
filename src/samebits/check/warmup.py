"""Calls that between them compile an operator's kernels of ordinary use."""

from samebits.check.calls import Call
from samebits.check.fingerprints import call_of
from samebits.core.record import Record

_FLOATS = "float16", "float32", "float64"


def warming_calls(record: Record) -> list[Call]:
    """The fingerprints' cases reach the paths for large and odd input, and the audit's the defaults."""
    calls = list(map(call_of, record.samples.cases))
    for sample in (*record.samples.audit(), *record.samples.warmup()):
        call = Call.of(sample.inputs, sample.options, None)
        calls += [call.cast(dtype) for dtype in _FLOATS] if call.float_types else [call]
    return calls
