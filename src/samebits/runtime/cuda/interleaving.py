"""Reorders the independent chains that `tl.dot` becomes. Each chain keeps its own order, and so its bits.

Triton writes one output's whole chain, and then the next. From that the assembler makes multiply-adds that
seldom share an operand with the one before, and so wait on the register file. Term by term, and to and fro
along the rows, nearly all do.
"""

import re

MIN_STEPS = 512  # in a block. With fewer, the gain is not worth compiling twice

_FUSED = re.compile(r"\s*fma\.rn\.f32\s+(%\w+), (%\w+), (%\w+), (%\w+);\s*")
_BLOCK_END = re.compile(r"(?m)^(\$L__BB\w+:.*\n|.*\b(?:bra|ret|call|exit)\b.*\n)")


def interleaved(ptx: str) -> str:
    return "".join(map(_block_interleaved, _BLOCK_END.split(ptx)))


def _block_interleaved(block: str) -> str:
    lines = block.splitlines(keepends=True)
    steps = {place: match.groups() for place, line in enumerate(lines) if (match := _FUSED.fullmatch(line))}
    if len(steps) < MIN_STEPS or not _may_wait(lines, steps):
        return block
    written: dict[str, int] = {}  # the last round in which each register is
    touched: dict[str, int] = {}
    rounds: dict[int, dict[str, list[str]]] = {}
    for place, (result, *operands) in steps.items():
        own = 1 + max(touched.get(result, 0), *(written.get(each, 0) for each in operands))
        written[result] = own
        touched.update({each: max(touched.get(each, 0), own) for each in steps[place]})
        rounds.setdefault(own, {}).setdefault(operands[0], []).append(lines[place])
    ordered = [
        line
        for _, rows in sorted(rounds.items())
        for number, row in enumerate(rows.values())
        for line in (reversed(row) if number % 2 else row)
    ]
    end = max(steps) + 1
    return "".join([*(lines[place] for place in range(end) if place not in steps), *ordered, *lines[end:]])


def _may_wait(lines: list[str], steps: dict[int, tuple[str, ...]]) -> bool:
    """Whether every step can go after the other instructions that lie among them."""
    touched: set[str] = set()
    for place in range(min(steps), max(steps) + 1):
        if place in steps:
            touched.update(steps[place])
        elif not touched.isdisjoint(re.findall(r"%\w+", lines[place])):
            return False
    return True
