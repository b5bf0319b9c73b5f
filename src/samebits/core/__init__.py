"""What every layer uses: arrays in and out, validation, and the operator record. It needs only NumPy."""
