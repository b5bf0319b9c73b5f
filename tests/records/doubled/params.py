"""The limits of `doubled`."""

MAX_VALUES = 2**30
