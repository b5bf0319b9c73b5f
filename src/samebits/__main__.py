"""`python -m samebits` is the `samebits` command."""

from samebits.cli import app

app(prog_name="samebits")
