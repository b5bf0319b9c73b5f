"""Finds the rows of every family."""

import importlib
from pathlib import Path
from typing import Any

from samebits.ops.registry import RECORDS
from samebits.runtime.entry import LAYERS


def operator_cases(workloads: Path | None) -> list[Any]:
    """Layers have commands of their own."""
    families = dict.fromkeys(record.family for name, record in RECORDS.items() if name not in LAYERS)
    modules = [importlib.import_module(family.replace("samebits.ops", "benchmarks")) for family in families]
    return [case for module in modules for case in module.cases(workloads)]


def family_cases(kind: type, families: list[str] | None, only: str) -> list[Any]:
    """Those of one kind, whose operator, input or group has the text `only`."""
    names = families or dict.fromkeys(
        RECORDS[name].family.rpartition(".")[2] for name in RECORDS if name in LAYERS
    )
    cases = [case for name in names for case in importlib.import_module(f"benchmarks.{name}").cases(None)]
    chosen = [case for case in cases if isinstance(case, kind)]
    return [case for case in chosen if only in f"{case.operator} {case.name} {getattr(case, 'group', '')}"]
