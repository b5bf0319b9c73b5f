"""`python -m samebits` is the `samebits` command."""

from samebits.cli import main

main()
