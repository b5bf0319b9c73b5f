"""The public functions: docstring, validation and dispatch, with no arithmetic on arrays."""
