"""Where the pickled reports of 0.1.0 look for `Variant`."""

from samebits.check.variants import Variant

Side = Variant
