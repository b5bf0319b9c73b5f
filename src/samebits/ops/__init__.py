"""One folder for each family of operators. `registry` collects their records."""
