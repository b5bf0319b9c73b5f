"""Writes docs/api.md from the docstrings: `python -m tools.api_page`."""

import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import samebits
import samebits.testing
import samebits.torch
from samebits.ops.registry import PUBLIC_RECORDS

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

_INTRODUCTION = """\
# API

<!-- Generated from the docstrings by `python -m tools.api_page`. Edit those. -->

These names are the public interface, and all else is internal. [The contract](contract.md) defines the
results, and [Running](running.md) says which arrays the operators take, and how they use a GPU, threads and
caches. The examples take the names of `samebits`, `samebits.nn` and `samebits.testing` as imported."""


def page() -> str:
    others = [name for name in samebits.__all__ if name not in PUBLIC_RECORDS]
    sections = {
        "Operators": (samebits, [name for name in PUBLIC_RECORDS if name in samebits.__all__]),
        "samebits.nn": (samebits.nn, [name for name in PUBLIC_RECORDS if name in samebits.nn.__all__]),
        "Checker, patches and threads": (samebits, others),
        "samebits.testing": (samebits.testing, samebits.testing.__all__),
        "samebits.torch": (samebits.torch, samebits.torch.__all__),
    }
    contents = [
        f"| {title} | {', '.join(f'[`{name}`](#{name.lower()})' for name in names)} |"
        for title, (_, names) in sections.items()
    ]
    blocks = [_INTRODUCTION, "\n".join(["| Section | Names |", "|---|---|", *contents])]
    for title, (module, names) in sections.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += _entry(name, getattr(module, name))
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, value: Any) -> list[str]:
    blocks = [f"### {name}"]
    if value is not samebits.Report:  # which users do not construct
        blocks.append(f"```text\n{_signature(name, value)}\n```")
    blocks += map(_markdown, inspect.cleandoc(value.__doc__).split("\n\n"))
    if inspect.isclass(value):
        members = [
            f"| `{_signature(key, member) if callable(member) else key}` | {_cell(member.__doc__)} |"
            for key, member in vars(value).items()
            if not key.startswith("_") and member.__doc__
        ]
        if members:
            blocks.append("\n".join(["| Member | |", "|---|---|", *members]))
    return blocks


def _signature(name: str, value: Any) -> str:
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    text = f"{name}{plain}".replace("'", '"')
    return textwrap.fill(text, 110, subsequent_indent=" " * (len(name) + 1), break_long_words=False)


def _markdown(paragraph: str) -> str:
    heading, _, body = paragraph.partition("\n")
    if heading.startswith(">>>"):
        return f"```pycon\n{paragraph}\n\n```"
    if heading == "Returns:":
        return f"**Returns:** {textwrap.dedent(body)}"
    if heading == "Args:":
        entries = [each.partition(": ") for each in re.split(r"\n(?=\w)", textwrap.dedent(body))]
        rows = [f"| `{names.replace(', ', '`, `')}` | {_cell(text)} |" for names, _, text in entries]
        return "\n".join(["| Argument | |", "|---|---|", *rows])
    return paragraph


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
