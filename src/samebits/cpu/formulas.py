"""The shared formulas, compiled by Numba."""

from samebits import formulas
from samebits.cpu import simd
from samebits.cpu.jit import inlined
from samebits.formulas import coding as coding_source
from samebits.formulas import digits as digits_source
from samebits.formulas import exp as exp_source
from samebits.formulas import iou as iou_source
from samebits.formulas import order as order_source
from samebits.formulas import roi as roi_source
from samebits.formulas import totals as totals_source

_PRIMITIVES = {name: getattr(simd, name) for name in formulas.PRIMITIVES}

exp = formulas.bind(exp_source, _PRIMITIVES, inlined)
coding = formulas.bind(coding_source, _PRIMITIVES | vars(exp), inlined)
iou = formulas.bind(iou_source, _PRIMITIVES, inlined)
order = formulas.bind(order_source, _PRIMITIVES, inlined)
roi = formulas.bind(roi_source, _PRIMITIVES, inlined)
totals = formulas.bind(totals_source, _PRIMITIVES, inlined)
digits = formulas.bind(digits_source, _PRIMITIVES, inlined)
