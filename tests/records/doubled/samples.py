"""Sample inputs of `doubled`."""

from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples


def _random(chance):
    return Sample((chance.tensor(chance.draw.uniform(-1, 1, chance.size(999)), "float32"),))


DOUBLED = Samples(
    cases=[Case("doubled/float32", lambda draw: (draw.numbers("f4", 300),), {})],
    ordinary=lambda: [Sample((Generator(1).numbers("f4", 9),))],
    audit=lambda: [Sample((Generator(1).numbers("f4", 99),), name="any numbers")],
    launches=lambda zeros, *_: [Sample((zeros("float32", 9),))],
    random=_random,
)
