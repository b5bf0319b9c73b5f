"""The consistency checker, the inputs that expose differences, and the fingerprints of our own results."""
