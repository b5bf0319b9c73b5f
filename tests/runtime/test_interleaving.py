"""The reordering of chains in PTX. `tests/products/one_dot.py` follows real ones through it."""

import pytest

from samebits.runtime.cuda import interleaving

# Two rows by two columns, with two terms each, as Triton orders them.
CHAINS = [
    f"fma.rn.f32 %s{row}{column}{term + 1}, %a{row}{term}, %b{term}{column}, %s{row}{column}{term};\n"
    for row in (0, 1)
    for column in (0, 1)
    for term in (0, 1)
]
LOAD = "ld.shared.b32 %a10, [%r1];\n"


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr(interleaving, "MIN_STEPS", 8)


def test_it_goes_term_by_term_and_to_and_fro():
    found = interleaving.interleaved("".join(["$L__BB0_1:\n", *CHAINS[:4], LOAD, *CHAINS[4:], "ret;\n"]))
    assert found == "".join(
        ["$L__BB0_1:\n", LOAD, *(CHAINS[at] for at in (0, 2, 6, 4, 1, 3, 7, 5)), "ret;\n"]
    )


@pytest.mark.parametrize(
    "between",
    [
        "st.global.b32 [%rd1], %s002;\n",
        "ld.shared.b32 %b00, [%r1];\n",
        "@%p1 fma.rn.f32 %s001, %x, %y, %z;\n",
        "@%p1 bra $L__BB0_2;\n",
        "$L__BB0_2:\n",
    ],
)
def test_nothing_moves_past_what_depends_on_it(between):
    ptx = "".join([*CHAINS[:4], between, *CHAINS[4:]])
    assert interleaving.interleaved(ptx) == ptx


def test_a_step_that_overwrites_an_operand_stays_between_its_readers():
    overwriting = "fma.rn.f32 %b00, %x, %y, %z;\n"
    found = interleaving.interleaved("".join([*CHAINS[:4], overwriting, *CHAINS[4:]])).splitlines(True)
    assert found.index(CHAINS[0]) < found.index(overwriting) < found.index(CHAINS[4]) < found.index(CHAINS[5])
