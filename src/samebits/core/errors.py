"""Errors that samebits itself catches. Users know each by its base class."""


class UnsupportedSetupError(RuntimeError):
    """No call can run on this device, or with this toolchain. The patch then leaves it to torchvision."""


class ForeignArrayError(TypeError):
    """Starts the call again, through DLPack. So the usual arrays pay nothing for the others."""


class TensorWithoutValuesError(TypeError):
    """Starts the call again, through PyTorch's dispatcher, which knows what to do with a fake tensor."""
