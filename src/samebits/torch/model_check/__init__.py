"""`check_model`: runs a model in several ways, and finds the first operation that differs."""
