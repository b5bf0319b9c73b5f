"""Every operator's record, in the order in which the families are imported."""

import importlib

from samebits.core.record import Record
from samebits.runtime.entry import EAGER, PUBLIC

FAMILIES = list(dict.fromkeys(function.__module__.removesuffix(".api") for function in EAGER.values()))
"""The names of their packages."""

RECORDS: dict[str, Record] = {
    record.name: record
    for family in FAMILIES
    for record in importlib.import_module(f"{family}.record").RECORDS
}
"""With the helpers and the inner layers, which are not public."""

PUBLIC_RECORDS = {name: record for name, record in RECORDS.items() if name in PUBLIC}
