"""Commands for whoever works on samebits. CONTRIBUTING.md says when to use each."""
