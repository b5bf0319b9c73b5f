"""Saves a difference as its smallest input and a script. The script needs only samebits' public names."""

import hashlib
import io
import math
import pkgutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from samebits.check.arrays import Held, mapped
from samebits.check.comparison import Difference, Settings

FORMAT_VERSION = 1  # of the .npz
_RACE_REPEATS = 50

_SCRIPT = '''"""Reproduces a difference whose cause is {cause}. Exits with 1 for as long as there is one."""

{imports}

import samebits

{setup}
implementations = {implementations}
inputs = {inputs}
report = samebits.check_consistency(
    implementations,
    inputs,
{keywords}
)
print(report)
sys.exit(0 if report.ok else 1)
'''


class _Code(str):
    """Python source. All else goes into a script through `repr`."""

    __repr__ = str.__str__


def save(difference: Difference, settings: Settings, folder: Path) -> Path:
    call = difference.shrunk.call if difference.shrunk else difference.call
    cause = difference.finding.cause
    other = difference.variants[0]
    variants = [other] if cause == "nondeterministic" else [difference.baseline, other]
    parts = _Parts(tensors=variants[0].tensors)
    inputs, options = (mapped(parts.code, "", each) for each in call.split())
    keywords = {
        "op": call.operator and call.operator.name,
        "options": options or None,
        "devices": list(dict.fromkeys(variant.device for variant in variants)),
        "dtypes": variants[0].widened_to and [*call.float_types, variants[0].widened_to],
        "layouts": list(dict.fromkeys(variant.layout for variant in variants)),
        "repeats": max(settings.repeats, _RACE_REPEATS) if cause == "nondeterministic" else None,
        **(mapped(parts.code, "", settings.tolerance._asdict()) if settings.tolerance else {}),
    }
    implementations = {variant.name: parts.function(variant.function) for variant in variants}
    files = parts.files()
    script = _SCRIPT.format(
        cause=cause,
        imports=parts.imports(),
        setup=parts.setup(),
        implementations=implementations,
        inputs="(\n" + "".join(f"    {each!r},\n" for each in inputs) + ")",
        keywords="\n".join(
            f"    {key}={value!r}," for key, value in keywords.items() if value not in (None, ["given"])
        ),
    )
    files[".py"] = script.encode()

    # Named after its content, so that it replaces nothing: not even a script that was edited since.
    stem = f"{cause}-{hashlib.sha256(b''.join(files.values())).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, content in files.items():
        if not (folder / (stem + suffix)).exists():
            (folder / (stem + suffix)).write_bytes(content)
    return folder / f"{stem}.py"


class _Parts:
    """Collects what a script's expressions refer to."""

    def __init__(self, tensors: bool) -> None:
        self._tensors = tensors
        self._arrays: dict[str, Any] = {}
        self._objects: list[Any] = []
        self._roots: dict[str, None] = {}
        self._gaps: list[str] = []

    def code(self, _: str, value: Any) -> Any:
        if isinstance(value, Held):
            return self._array(value)
        if type(value) is float and not math.isfinite(value):
            return _Code(f"float('{value}')")
        return value if type(value) in (bool, int, float, str, type(None)) else self._pickled(value)

    def function(self, function: Callable[..., Any]) -> _Code:
        """By name if it has one, so that the script sees a fix. A lambda, say, is saved as it is now."""
        module = getattr(getattr(function, "func", function), "__module__", None)
        self._note_root(module)
        name = f"{module}:{getattr(function, '__qualname__', '<none>')}"
        if getattr(sys.modules["samebits"], name.partition(":")[2], None) is function:
            return _Code(f"samebits.{function.__name__}")
        try:
            named = module != "__main__" and pkgutil.resolve_name(name) is function
        except (ValueError, ImportError, AttributeError):
            named = False
        return _Code(f"pkgutil.resolve_name({name!r})") if named else self._pickled(function)

    def files(self) -> dict[str, bytes]:
        archive = io.BytesIO()
        np.savez(archive, format_version=FORMAT_VERSION, **self._arrays)
        return {".npz": archive.getvalue()} | (
            {".pickle": cloudpickle.dumps(self._objects)} if self._objects else {}
        )

    def imports(self) -> str:
        lines = ["import pkgutil", "import sys", "from pathlib import Path", "", "import numpy as np"]
        if self._objects:
            lines.insert(0, "import pickle")
        if self._tensors:
            lines.append("import torch")
        return "\n".join(lines)

    def setup(self) -> str:
        lines = [f"sys.path += {list(self._roots)!r}"] if self._roots else []
        lines.append("saved = np.load(Path(__file__).with_suffix('.npz'))")
        if self._objects:
            lines.append("objects = pickle.loads(Path(__file__).with_suffix('.pickle').read_bytes())")
        return "\n".join(lines + self._gaps)

    def _array(self, held: Held) -> _Code:
        name = f"array{len(self._arrays)}"
        self._arrays[name], strides, offset = held.memory(self._tensors)
        code, shape = f"saved[{name!r}]", held.values.shape
        if self._tensors:
            code = f"torch.from_numpy({code})"
            if held.dtype == "bfloat16":
                code += ".bfloat16()"
            if strides:
                code += f".as_strided({shape}, {strides})"
            if held.tracked:
                code += ".requires_grad_()"
        elif strides:
            byte_strides = tuple(stride * held.values.itemsize for stride in strides)
            code = f"np.lib.stride_tricks.as_strided({code}[{offset}:], {shape}, {byte_strides})"
        return _Code(code)

    def _pickled(self, value: Any) -> _Code:
        try:
            cloudpickle.dumps(value)
        except Exception as error:  # the input is worth saving all the same
            self._gaps.append(
                f"# Put your {type(value).__name__!r} in place of `...`. Saving it raised {str(error)!r}"
            )
            return _Code("...")
        self._objects.append(value)
        return _Code(f"objects[{len(self._objects) - 1}]")

    def _note_root(self, module: str | None) -> None:
        """The folder from which the user's own module was imported, such as that of a test."""
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        if module is None or file is None or module.partition(".")[0] == "samebits":
            return
        path = Path(file).resolve()
        if not any(
            path.is_relative_to(Path(sysconfig.get_path(each)).resolve())
            for each in ("stdlib", "purelib", "platlib")
        ):
            self._roots[str(path.parents[module.count(".") + (path.stem == "__init__")])] = None
