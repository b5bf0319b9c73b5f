"""Prints each declared lower bound as an exact pin, for `pip install --constraint`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
groups = project["dependencies"], *project["optional-dependencies"].values()
print(
    *sorted(
        {
            re.sub(",<.*", "", each).replace(">=", "==")
            for group in groups
            for each in group
            if re.match(r"[\w-]+>=", each)
        }
    ),
    sep="\n",
)
