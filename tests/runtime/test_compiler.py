"""Our compiler gives what Numba's does, frees what it allocates, and refuses the rest by line."""

import collections
import importlib
import math

import numba
import numpy as np
import pytest

from samebits.runtime.cpu.compiler.values import KernelError
from samebits.runtime.cpu.jit import helper, inlined, kernel
from tests.devices import run_python

Pair = collections.namedtuple("Pair", "low high")
TABLE = np.array([3, 1, 4, 1, 5], np.uint16)
THIRD = np.float32(1 / 3)


def promotions(a, b):
    small, unsigned = np.int32(b), np.uint64(abs(b))
    floats = a * a, a * 0.1, a * THIRD, a / 0, a + b, a + small, float(a), -a, math.sin(np.float64(a))
    integers = small * small, unsigned + 1, unsigned >> unsigned, b // 3, b % 3, ~b, int(a), TABLE[b] - 9
    return (
        floats + integers + divmod(b, 4) + (min(a, b), max(small, b, 2), max((a, THIRD)), (a > 0) + (b > 0))
    )


def meeting_types(a, b):
    total, count = np.float32(0), np.uint64(0)
    for step in range(abs(b)):
        total, count = total + a * step, count + np.uint64(1)
    unsigned, mixed = count, 0
    for number in range(count):
        unsigned = number
    for number in range(0, count, 2):
        mixed = number
    pair = Pair(a * 0.1, b)
    if b > 0:
        pair = Pair(0.1, b + 1)
    choices = a if b > 1 else 0.1, b and 7, b > 1 or a > 1, -2 < b <= 2
    return (total, count, unsigned, mixed, pair.low, pair.high) + choices  # noqa: RUF005  # for Numba


def loops(a, b):
    found, last = 0, -1
    for outer in range(9, b, -2):
        for place, inner in enumerate(range(b, outer, abs(b) + 1)):
            if inner == 2:
                continue
            if inner > 6:
                break
            found += place * inner
        rest = outer
        while True:
            rest -= 3
            if rest < a:
                break
        last = rest
    for each in (5, b, 7):
        if each == 3:
            return -found, last
        found = found * 2 + each
    return found, last


def views(a, b):
    grid = np.zeros((4, 6), type(a))
    for row, line in enumerate(grid):
        for column in range(len(line)):
            line[column] += a * row + column
    grid[b, -1] *= 2
    first, second = grid[1:3]
    part, whole = grid[b:, 1:-b], grid.reshape(-1)
    sizes = part.shape + part.strides + (part.size, len(whole[b:99]), len(whole[9:b]), whole.itemsize)
    return grid, part, first[b:].copy(), grid[:, b], second.view(np.int32), np.arange(b + 4), sizes


def described(value):
    if isinstance(value, tuple):
        return list(map(described, value))
    return np.asarray(value).dtype, np.shape(value), np.asarray(value).tobytes()


@pytest.mark.parametrize(
    "function",
    [promotions, meeting_types, loops, pytest.param(views, marks=pytest.mark.full)],
)
def test_results_and_their_types_are_numbas(function):
    ours, theirs = kernel(function), numba.njit(function, error_model="numpy")
    for a in np.float32([-2.7, 0.3, 1e7]):
        for b in range(-4, 4):
            assert described(ours(a, b)) == described(theirs(a, b))
    (signature,), (overload,) = theirs.nopython_signatures, ours.overloads.values()
    for own, expected in zip(overload.signature.return_type, signature.return_type, strict=True):
        assert isinstance(own, numba.types.Array) or own == numba.types.unliteral(expected)


@helper
def _longer(array, is_new):
    if not is_new:
        return array
    longer = np.full(len(array) + 1, 1)
    for place, each in enumerate(array):
        longer[place] += each
    return longer


@inlined
def _tail(array):
    return array[1:]


@kernel
def fibonacci(given, turns):
    """An array of each turn is still read two turns later, and memory that was freed would be reused."""
    older, old = given, given
    for turn in range(turns):
        new = old
        for _ in range(2):
            new = _longer(old, turn != 3)
        if turn == 5:
            continue
        for place in range(len(older)):
            new[place] += older[place]
        older, old = old, new
    return _tail(old), given


def fibonacci_in_python(given, turns):
    older = old = given
    for turn in range(turns):
        new = old if turn == 3 else np.append(old, 0) + 1
        if turn != 5:
            new[: len(older)] += older
            older, old = old, new
    return old[1:], given


@pytest.mark.parametrize("turns", [0, 1, 4, 9])
def test_an_array_lives_as_long_as_a_loop_needs_it(turns):
    assert described(fibonacci(np.arange(3), turns)) == described(fibonacci_in_python(np.arange(3), turns))


def test_and_no_longer():
    program = """
import numpy as np
from numba.core.runtime import rtsys
from tests.runtime.test_compiler import fibonacci
def alive():
    counts = rtsys.get_allocation_stats()
    return counts.mi_alloc - counts.mi_free
kept = [fibonacci(np.arange(3), turns)[0] for turns in range(9)]
print(alive(), kept.clear() or alive())
"""
    assert run_python("-c", program, NUMBA_NRT_STATS=1) == "9 0"


@pytest.mark.full
@pytest.mark.parametrize("order", ["theirs(), ours()", "ours(), theirs()"])
def test_a_users_own_numba_code_compiles_before_and_after_ours(tmp_path, order):
    program = f"""
import numba, numpy as np, samebits
def ours():
    return samebits.nms([[0, 0, 2, 2], [0, 0, 2, 2]], [1.0, 2], 0.5).tolist()
def theirs():
    return numba.njit(lambda x: np.sort(x)[:1] + 1, fastmath=True)(np.arange(3)).tolist()
print({order})
"""
    assert run_python("-c", program, SAMEBITS_CACHE_DIR=tmp_path) == "[1] [1]"


@helper
def _room(count):
    return np.empty((count, 4))


@kernel
def room(count):
    return len(_room(count))


@pytest.mark.parametrize(("count", "error"), [(-1, ValueError), (2**62, ValueError), (2**52, MemoryError)])
def test_an_allocation_that_fails_raises(count, error):
    with pytest.raises(error):
        room(count)
    assert room(3) == 3


def with_a_list(a):
    return [a]


def with_a_variable_on_one_way(a):
    if len(a):
        b = 1
    return b


def with_a_slice_assigned(a):
    a[1:] = 0


def with_numpy(a):
    return np.sort(a)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (with_a_list, "no List"),
        (with_a_variable_on_one_way, "b has no value"),
        (with_a_slice_assigned, "only single items"),
        (with_numpy, "cannot call <function sort"),
    ],
)
def test_what_kernels_cannot_do_is_refused_by_line(function, words):
    with pytest.raises(KernelError, match=words) as raised:
        kernel(function)(np.ones(3))
    *_, (_, _, line) = function.__code__.co_lines()
    assert raised.value.__notes__ == [f"in {__file__}, line {line}"]


def test_a_file_that_changed_after_its_import_is_not_compiled(tmp_path, monkeypatch):
    """Or its new code would be cached under the old one's name."""
    (path := tmp_path / "changing.py").write_text("def answer():\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    answer = kernel(importlib.import_module("changing").answer)
    path.write_text("def answer():\n    return 2\n")
    with pytest.raises(RuntimeError, match=r"changing\.py has changed"):
        answer()
