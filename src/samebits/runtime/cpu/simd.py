"""A SIMD register as a Numba type, and the formula primitives for it and for scalars.

LLVM's loop vectoriser leaves short loops to scalar code, and the runs that NMS scans are short. With an
explicit type they take one or two instructions per step, and a literal takes the type of the lanes.
No instruction here carries a fast-math flag, so LLVM may neither fuse nor reorder them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
EXP_WIDTH = 16  # each step of `exp` waits for the last, so it runs on several registers side by side
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    """`width` numbers or booleans. LLVM spreads them over as many registers as they need."""

    def __init__(self, element: Any, width: int = WIDTH) -> None:
        self.element, self.width = element, width
        super().__init__(f"samebits.Lanes({element}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _common_type(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, Lanes)), operands[0])


def splat(builder: Any, scalar: Any, width: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INDEX, width), [0] * width))


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """One of LLVM's own functions."""
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def filled(like: Any, number: float) -> Any:
    return ir.Constant(
        like.type, [number] * like.type.count if isinstance(like.type, ir.VectorType) else number
    )


def _words_like(kind: Any) -> Any:
    """The integer type that holds the bits of a float, or of lanes of them."""
    if isinstance(kind, Lanes):
        return ir.VectorType(ir.IntType(kind.element.bitwidth), kind.width)
    return ir.IntType(kind.bitwidth)


def _lowering(emit: Callable[..., Any], conditions: int = 0) -> Callable[..., Any]:
    """Lower through `emit`, with the arguments after the first `conditions` brought to one type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        common = _common_type(*signature.args[conditions:])
        values = list(arguments[:conditions])
        for value, kind in zip(arguments[conditions:], signature.args[conditions:], strict=True):
            if isinstance(common, Lanes) and kind != common:
                values.append(
                    splat(builder, context.cast(builder, value, kind, common.element), common.width)
                )
            else:
                values.append(context.cast(builder, value, kind, common))
        return emit(builder, *values)

    return generate


def _define_operator(function: Any, emit: Callable[..., Any], element: Any = None) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        def result_type(a: Any, b: Any) -> Any:
            common = _common_type(a, b)
            return Lanes(element or common.element, common.width) if isinstance(common, Lanes) else None

        return result_type

    for operands in ((Lanes, Lanes), (Lanes, types.Float), (types.Float, Lanes)):
        lower_builtin(function, *operands)(_lowering(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.or_, ir.IRBuilder.or_)
_define_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), types.boolean)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), types.boolean)
_define_operator(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), types.boolean)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), types.boolean)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), types.boolean)


def _extreme(comparison: str) -> Any:
    def define(context: Any, a: Any, b: Any) -> Any:
        common = _common_type(a, b)
        element, compare = getattr(common, "element", common), ir.IRBuilder.fcmp_ordered  # one minps or maxps
        if isinstance(element, types.Integer):
            compare = ir.IRBuilder.icmp_signed if element.signed else ir.IRBuilder.icmp_unsigned

        def emit(builder: Any, x: Any, y: Any) -> Any:
            return builder.select(compare(builder, comparison, x, y), x, y)

        return common(a, b), _lowering(emit)

    return intrinsic(define)


minimum = _extreme("<")
maximum = _extreme(">")


@intrinsic
def where(context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    return _common_type(if_true, if_false)(condition, if_true, if_false), _lowering(ir.IRBuilder.select, 1)


@intrinsic
def half(context: Any, value: Any) -> Any:
    return value(value), _lowering(lambda builder, x: builder.fmul(x, filled(x, 0.5)))


@intrinsic
def nan_unless(context: Any, condition: Any, value: Any) -> Any:
    def emit(builder: Any, keep: Any, x: Any) -> Any:
        return builder.select(keep, x, filled(x, math.nan))

    return value(condition, value), _lowering(emit, 1)


@intrinsic
def one_nan(context: Any, value: Any) -> Any:
    """Every NaN as the positive quiet one, since devices make different ones."""

    def emit(builder: Any, x: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", x, x), x, filled(x, math.nan))

    return value(value), _lowering(emit)


def _call_on_floats(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return call(
        builder, f"llvm.{name}.{lanes}{getattr(kind, 'element', kind).intrinsic_name}", kind, *operands
    )


def fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """A processor without the instruction gets the C library's `fma`, which rounds alike."""
    return _call_on_floats(builder, "fma", a, b, c)


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Among scalars a float32 decides the type, since Numba takes each literal for a float64."""
    common = _common_type(a, b, c)
    if not isinstance(common, Lanes):
        common = types.float32 if types.float32 in (a, b, c) else types.float64
        return common(common, common, common), _lowering(fused)
    return common(a, b, c), _lowering(fused)


@intrinsic
def square_root(context: Any, value: Any) -> Any:
    return value(value), _lowering(lambda builder, x: _call_on_floats(builder, "sqrt", x))


@intrinsic
def divide(context: Any, numerator: Any, denominator: Any) -> Any:
    return _common_type(numerator, denominator)(numerator, denominator), _lowering(ir.IRBuilder.fdiv)


@intrinsic
def divide_where(context: Any, condition: Any, numerator: Any, denominator: Any) -> Any:
    def emit(builder: Any, keep: Any, a: Any, b: Any) -> Any:
        return builder.select(keep, builder.fdiv(a, b), filled(a, 0.0))

    return _common_type(numerator, denominator)(condition, numerator, denominator), _lowering(emit, 1)


def _cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value, source, target = arguments[0], signature.args[0], signature.return_type
    if not isinstance(target, Lanes) or source == target:
        return context.cast(builder, value, source, target)
    if not isinstance(source, Lanes):
        return splat(builder, context.cast(builder, value, source, target.element), target.width)
    resize = builder.fpext if target.element == types.float64 else builder.fptrunc
    if isinstance(source.element, types.Integer):
        resize = builder.sitofp if source.element.signed else builder.uitofp
    elif isinstance(target.element, types.Integer):
        resize = builder.fptosi
    return resize(value, context.get_value_type(target))


@intrinsic
def convert(context: Any, number: Any, like: Any) -> Any:
    return like(number, like), _cast


@intrinsic
def widen(context: Any, value: Any) -> Any:
    return (Lanes(types.float64, value.width) if isinstance(value, Lanes) else types.float64)(value), _cast


@intrinsic
def power_of_two(context: Any, exponent: Any) -> Any:
    """Adding 2^52, or 2^23, leaves the biased exponent in the lowest bits."""
    fraction, bias = (23, 127) if getattr(exponent, "element", exponent) == types.float32 else (52, 1023)

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.bitcast(builder.fadd(x, filled(x, 2.0**fraction + bias)), _words_like(exponent))
        return builder.bitcast(builder.shl(bits, filled(bits, fraction)), x.type)

    return exponent(exponent), _lowering(emit)


@intrinsic
def exponent(context: Any, value: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        bits = builder.bitcast(x, _words_like(value))
        field = builder.and_(builder.lshr(bits, filled(bits, 52)), filled(bits, 0x7FF))
        above = builder.bitcast(builder.or_(field, filled(bits, 1075 << 52)), x.type)
        return builder.fsub(above, filled(x, 2.0**52 + 1023))

    return value(value), _lowering(emit)


@intrinsic
def copy_sign(context: Any, magnitude: Any, sign: Any) -> Any:
    return sign(magnitude, sign), _lowering(
        lambda builder, *values: _call_on_floats(builder, "copysign", *values)
    )


@intrinsic
def by_type(context: Any, like: Any, for_float32: Any, for_float64: Any) -> Any:
    chosen = 1 if getattr(like, "element", like) == types.float32 else 2

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _cast(context, builder, like(signature.args[chosen]), [arguments[chosen]])

    return like(like, for_float32, for_float64), generate


def _literals(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The second argument's members, in the type of the first."""
    members = zip(signature.args[1], cgutils.unpack_tuple(builder, arguments[1]), strict=True)
    return [_cast(context, builder, signature.args[0](kind), [value]) for kind, value in members]


@intrinsic
def polynomial(context: Any, x: Any, coefficients: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *others = _literals(context, builder, signature, arguments)
        for coefficient in others:
            total = fused(builder, total, arguments[0], coefficient)
        return total

    return x(x, coefficients), generate


@intrinsic
def look_up(context: Any, index: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = filled(arguments[0], 0.0)
        for place, value in enumerate(_literals(context, builder, signature, arguments)):
            found = builder.select(
                builder.fcmp_ordered("==", arguments[0], filled(found, place)), value, found
            )
        return found

    return index(index, table), generate


@intrinsic
def lane_numbers(context: Any, like: Any) -> Any:
    """0, 1, 2 and so on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(arguments[0].type, list(range(like.width)))

    return like(like), generate


@intrinsic
def all_of(context: Any, flags: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(flags.width))
        return builder.icmp_unsigned("==", builder.not_(bits), bits.type(0))

    return types.boolean(flags), generate


def _butterfly(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    width = value.type.count
    for bit in reversed(range(width.bit_length() - 1)):
        partners = ir.Constant(ir.VectorType(_INDEX, width), [lane ^ 1 << bit for lane in range(width)])
        value = combine(value, builder.shuffle_vector(value, value, partners))
    return value


@intrinsic
def greatest(context: Any, lanes: Any) -> Any:
    """The greatest of `lanes`, none of which is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _butterfly(
            builder, arguments[0], lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
        )
        return builder.extract_element(value, _INDEX(0))

    return lanes.element(lanes), generate


@intrinsic
def folded(context: Any, lanes: Any) -> Any:
    """In every lane, the sum that comes of adding the halves until one value is left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _butterfly(builder, arguments[0], builder.fadd)

    return lanes(lanes), generate


@intrinsic
def truncate(context: Any, value: Any) -> Any:
    return types.int64(value), _cast


whole = truncate


def _keeping_bits(mask_for: Callable[[int], int]) -> Any:
    def define(context: Any, value: Any) -> Any:
        width = getattr(value, "element", value).bitwidth

        def emit(builder: Any, x: Any) -> Any:
            bits = builder.bitcast(x, _words_like(value))
            return builder.bitcast(builder.and_(bits, filled(bits, mask_for(width))), x.type)

        return value(value), _lowering(emit)

    return intrinsic(define)


absolute = _keeping_bits(lambda width: 2 ** (width - 1) - 1)
binade = _keeping_bits(lambda _: 0x7FF << 52)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The lanes that start at `array[row, column]`, given as the first three arguments."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    item = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(item, ir.VectorType(context.get_value_type(kind.dtype), WIDTH).as_pointer())


@intrinsic
def load(context: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + WIDTH]`, all of which must exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return Lanes(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def store(context: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write `array[row, column : column + WIDTH]`, rounding once if the array's type is narrower."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[3]
        if lanes.element != array.dtype:
            value = builder.fptrunc(value, context.get_value_type(Lanes(array.dtype)))
        builder.store(value, _address(context, builder, signature, arguments), align=1)

    return types.void(array, types.intp, types.intp, lanes), generate
