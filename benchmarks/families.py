"""Finds the rows of every family."""

import importlib
from pathlib import Path
from typing import Any

from samebits.ops.registry import FAMILIES


def every_case(workloads: Path | None = None) -> list[Any]:
    modules = [importlib.import_module(family.replace("samebits.ops", "benchmarks")) for family in FAMILIES]
    return [case for module in modules for case in module.cases(workloads)]


def family_cases(kind: type, families: list[str] | None, only: str) -> list[Any]:
    """Those of one kind, whose operator or input has the text `only`."""
    names = families or [family.rpartition(".")[2] for family in FAMILIES]
    cases = [case for name in names for case in importlib.import_module(f"benchmarks.{name}").cases(None)]
    return [case for case in cases if isinstance(case, kind) and only in f"{case.operator} {case.name}"]
