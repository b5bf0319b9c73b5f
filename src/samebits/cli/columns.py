"""Which columns of a file of detections hold the labels and the images."""

from typing import NamedTuple

NONE = "none"


class Columns(NamedTuple):
    """What `--labels` and `--image` name. Without a name, it is the format's usual one."""

    labels: str | None = None
    image: str | None = None
    needs_labels: bool = True
