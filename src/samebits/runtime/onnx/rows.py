"""Picks, orders and groups the rows of vectors, whose lengths may depend on the data and may be 0."""

from samebits.core.arrays import FLOATS
from samebits.runtime.onnx.graph import END, Value, arithmetic_type, concatenate


def up_to(count: Value) -> Value:
    return count.graph.node("Range", "int64", 0, count[0], 1)


def rows_where(mask: Value) -> Value:
    return mask.graph.node("NonZero", "int64", mask)[0]


def comparable(values: Value) -> Value:
    """In a type that TopK takes. Only uint64 loses its order, and none its equality."""
    return values.to(arithmetic_type(values) if values.dtype in FLOATS else "int64")


def sorted_rows(values: Value, descending: bool = False) -> Value:
    """Ties go by index, as the standard demands of TopK. No value may be NaN."""
    handles = values.graph.add_node(
        "TopK", [values.handle, values.size().handle], {"largest": int(descending)}, 2
    )
    return Value(values.graph, handles[1], "int64")


def ranked_rows(values: Value) -> Value:
    """In the contract's order, where NaN is first."""
    if values.dtype not in FLOATS:
        return sorted_rows(values, True)
    numbers = rows_where(values == values)
    return concatenate([rows_where(values.is_nan()), numbers[sorted_rows(values[numbers], True)]])


def runs_of(values: Value) -> tuple[Value, Value]:
    """The start and the length of each run of equal values. All NaNs are equal."""
    before, after = values.between(0, -1), values.between(1, END)
    same = before == after
    if values.dtype in FLOATS:
        same |= before.is_nan() & after.is_nan()
    count = values.size()
    starts = rows_where(concatenate([values.graph.value([True]), ~same]).between(0, count))
    return starts, concatenate([starts, count]).between(1, END) - starts


def with_rows(table: Value, rows: Value, values: Value) -> Value:
    """A copy of the vector `table`, with `values` at the distinct `rows`."""
    return table.then("ScatterElements", rows, values)


def greatest(matrix: Value) -> Value:
    """Of each row, as a column. For a row with a NaN, the result may be any."""
    return matrix.then("ReduceMax", axes=[1])
