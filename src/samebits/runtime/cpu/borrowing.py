"""Arrays inside kernels from bare addresses, which cost a small call far less than Numba's own way."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from samebits.runtime.cpu import memory
from samebits.runtime.cpu.jit import inlined

_DATA = object.__basicsize__  # where a NumPy array keeps its address


@intrinsic
def array_at(context: Any, address: Any, shape: Any, like: Any) -> Any:
    """Contiguous, of the type of the number `like`. Whoever passed the address keeps its memory alive."""
    kind = types.Array(like, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, lengths = (
            context.make_array(kind)(context, builder),
            cgutils.unpack_tuple(builder, arguments[1]),
        )
        strides = [context.get_constant(types.intp, like.bitwidth // 8)]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array.data, array.itemsize = builder.inttoptr(arguments[0], array.data.type), strides[-1]
        array.nitems = builder.sdiv(builder.mul(strides[0], lengths[0]), strides[-1])
        array.shape, array.strides = arguments[1], cgutils.pack_array(builder, strides)
        return array._getvalue()

    return kind(types.intp, types.UniTuple(types.intp, len(shape)), like), generate


@inlined
def address_of(handle: int) -> int:
    """From one of `core.host_memory.handle_of`."""
    return memory.read(0, _DATA - handle) if handle < 0 else handle
