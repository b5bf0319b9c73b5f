"""`torch.ops.samebits`, and the public functions under `torch.compile`, `torch.export` and tracing."""

import io

import numpy as np
import pytest
import torch
import torchvision
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import samebits
from samebits.core.generator import Generator
from samebits.ops.registry import RECORDS
from samebits.runtime.entry import LAYERS, PUBLIC
from tests.calls import CALLS, converted
from tests.devices import as_numpy, assert_same_bytes, needs_gpu, run_python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def on(device, name, tracked=True):
    def convert(array):
        tensor = torch.from_numpy(array.copy("K")).to(device)
        return tensor.requires_grad_(tracked and tensor.is_floating_point() and not is_forward_only)

    operator, arguments, options = CALLS[name]
    is_forward_only = operator in LAYERS and not RECORDS[operator].gradient
    return PUBLIC[operator], converted(convert, arguments), converted(convert, options)


def with_gradients(function, arguments, options):
    """The results, whether each is differentiable, and the gradients."""
    results = tree_leaves(function(*arguments, **options))
    ends = [each for each in results if each.requires_grad]
    sources = [each for each in tree_leaves(arguments) if getattr(each, "requires_grad", False)]
    upstream = [torch.from_numpy(Generator(0).uniform(-1, 1, *each.shape)).to(each) for each in ends]
    gradients = torch.autograd.grad(ends, sources, upstream, materialize_grads=True) if ends else ()
    return as_numpy((*results, torch.tensor([each.requires_grad for each in results]), *gradients))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "samebits":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_an_ops_defaults_are_its_functions():
    """PyTorch drops an argument that equals its default, and the function's then takes over."""
    from samebits.torch.tracing import _DEFAULTS

    for name, defaults in _DEFAULTS.items():
        for argument in getattr(torch.ops.samebits, name).default._schema.arguments:
            if argument.has_default_value() and argument.name not in ("image_sizes", "original_sizes"):
                due = defaults[argument.name]
                assert argument.default_value == (list(due) if isinstance(due, tuple) else due)


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(real_device, name):
    function, arguments, options = on(real_device, name)
    with Recorder() as recorder:
        result = tree_leaves(function(*arguments, **options))[0]
        if result.requires_grad:
            result.backward(torch.ones_like(result))
    assert f"{CALLS[name][0]}.default" in [op.__name__ for op, _ in recorder.calls]
    for place, (op, values) in enumerate(recorder.calls):
        tracked = result.requires_grad and (place == 0 or "roi_align" in name)  # the others only once

        def fresh(value, tracked=tracked):
            if isinstance(value, list):
                return list(map(fresh, value))
            is_tensor = isinstance(value, torch.Tensor)
            return (
                value.detach().requires_grad_(tracked and value.is_floating_point()) if is_tensor else value
            )

        assert set(torch.library.opcheck(op, tuple(map(fresh, values))).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.full)])
def test_compiled_calls_have_the_bytes_of_eager_ones(real_device, name, dynamic):
    function, arguments, options = on(real_device, name)
    backend = "inductor" if real_device == "cuda" or dynamic else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend=backend)
    assert_same_bytes(
        with_gradients(compiled, arguments, options), with_gradients(function, arguments, options)
    )


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("strict", [False, True])
def test_exported_calls(real_device, name, strict):
    function, arguments, options = on(real_device, name, tracked=False)
    arrays = [place for place, each in enumerate(arguments) if isinstance(each, (torch.Tensor, list))]

    def call(*inputs):
        return tuple(tree_leaves(function(*inputs, *arguments[len(arrays) :], **options)))

    inputs = arguments[: len(arrays)]
    program = torch.export.export(Calling(call), inputs, strict=strict)
    assert f"samebits.{CALLS[name][0]}" in str(program.graph)
    assert_same_bytes(as_numpy(program.module()(*inputs)), as_numpy(call(*inputs)))


def after_a_filter(library):
    def second_stage(boxes, scores, labels, maps):
        passing = scores > 0.5
        boxes = boxes[passing]
        kept = library.batched_nms(boxes, scores[passing], labels[passing], 0.5)
        best = boxes[kept]
        return (
            kept,
            library.box_iou(best, boxes),
            library.roi_align(maps, [best], 2, 0.1, 2),
            library.nms(best, best[:, 0], 0.1),
        )

    return second_stage


def filtered_inputs(device):
    """Of which many, one and no boxes pass, and then inputs of one and no boxes."""
    draw = Generator(2)
    for count, passing in (50, 50), (77, 40), (30, 1), (20, 0), (1, 1), (0, 0):
        scores = (0.6 + draw.uniform(0, 0.3, count).astype("f4")) * (draw.bits(count).argsort() < passing)
        arrays = (
            draw.detections(count),
            scores,
            draw.integers(3, count),
            draw.uniform(0, 1, 1, 2, 9, 9).astype("f4"),
        )
        yield tuple(torch.from_numpy(each).to(device) for each in arrays)


@pytest.mark.full
def test_compiling_after_a_score_filter(real_device):
    function = after_a_filter(samebits)
    compiled, counts = torch.compile(function, fullgraph=True, dynamic=True), []
    for inputs in filtered_inputs(real_device):
        assert_same_bytes(as_numpy(compiled(*inputs)), as_numpy(function(*inputs)))
        counts.append(len(compiled(*inputs)[0]))
    assert (min(counts[:2]) > 5, counts[2:]) == (True, [1, 0, 1, 0])


@pytest.mark.parametrize("strict", [False, True])
def test_one_exported_program_serves_every_size(real_device, strict):
    function, rows = after_a_filter(samebits), {0: torch.export.Dim("rows", min=0)}
    example = next(filtered_inputs(real_device))
    saved = io.BytesIO()
    torch.export.save(
        torch.export.export(
            Calling(function), example, dynamic_shapes=((rows, rows, rows, None),), strict=strict
        ),
        saved,
    )
    program = torch.export.load(saved).module()
    for inputs in filtered_inputs(real_device):
        assert_same_bytes(as_numpy(program(*inputs)), as_numpy(function(*inputs)))


def test_torchvision_fails_after_a_score_filter_until_it_is_patched(real_device):
    compiled = torch.compile(after_a_filter(torchvision.ops), fullgraph=True, backend="aot_eager")
    inputs = next(filtered_inputs(real_device))
    with pytest.raises(Exception, match=r"(?i)data.dependent"):
        compiled(*inputs)
    torch.compiler.reset()
    with samebits.torch.patch_torchvision():
        assert_same_bytes(as_numpy(compiled(*inputs)), as_numpy(after_a_filter(samebits)(*inputs)))


def test_dynamo_stays_out_of_the_kernels_after_a_graph_break(real_device, recwarn):
    function, inputs = after_a_filter(samebits), next(filtered_inputs(real_device))
    assert_same_bytes(
        as_numpy(torch.compile(function, backend="eager")(*inputs)), as_numpy(function(*inputs))
    )
    assert not [each for each in recwarn if "Dynamo" in str(each.message)]


def test_dynamo_does_not_walk_the_loaded_modules():
    """That fails whenever one is imported meanwhile."""
    boxes = torch.ones(2, 4)
    guards = torch._dynamo.explain(lambda each: samebits.box_iou(each, each))(boxes).out_guards
    assert any("box_iou" in guard.name for guard in guards)
    assert [guard.name for guard in guards if ".modules" in guard.name] == []


def test_a_dynamic_batch_and_image_size_export(real_device):
    def head(boxes, scores, image):
        options = {"score_threshold": 0.1, "iou_threshold": 0.5, "max_detections": 7}
        return tuple(samebits.detect(boxes, scores, image_size=image.shape, **options))

    def inputs(images, anchors, *size):
        arrays = map(torch.from_numpy, Generator(3).head(images, anchors, 3))
        return *(each.to(real_device) for each in arrays), torch.empty(size)

    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.export.export(
        Calling(head), inputs(2, 40, 50, 60), dynamic_shapes=((free, free, free),)
    ).module()
    assert_same_bytes(as_numpy(program(*inputs(5, 90, 70, 33))), as_numpy(head(*inputs(5, 90, 70, 33))))


@pytest.mark.full
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_module_compiles_and_keeps_channels_last(real_device, dynamic):
    _, (maps, regions, *_), _ = on(real_device, "multiscale_roi_align")
    maps = [
        each.detach().float().contiguous(memory_format=torch.channels_last).requires_grad_() for each in maps
    ]
    arguments = dict(zip("abc", maps, strict=True)), [regions[:4, 1:], regions[4:, 1:]], [(320, 384)] * 2

    def pool():
        return samebits.torch.MultiScaleRoIAlign("abc", 2, 2, canonical_scale=56)

    compiled = torch.compile(pool(), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_same_bytes(with_gradients(compiled, arguments, {}), with_gradients(pool(), arguments, {}))
    (gradient,) = torch.autograd.grad(compiled(*arguments).sum(), maps[0])
    assert gradient.stride() == maps[0].stride()


def test_reduce_into_out_compiles():
    source, out = on("cpu", "reduce", tracked=False)[1][0], torch.zeros(40, 1, dtype=torch.float64)
    torch.compile(lambda: samebits.reduce(source, 1, "avg", out=out), fullgraph=True, backend="aot_eager")()
    assert torch.equal(out, samebits.reduce(source, 1, "avg", "float64"))


def test_numpy_input_in_a_compiled_function_runs_outside_the_graph():
    _, arguments, _ = CALLS["nms"]
    assert_same_bytes(torch.compile(samebits.nms, backend="eager")(*arguments), samebits.nms(*arguments))


def test_bad_input_has_its_usual_error_when_compiled():
    with pytest.raises(ValueError, match=r"scores must have shape \(3,\)"):
        torch.compile(samebits.nms, fullgraph=True, backend="aot_eager")(torch.ones(3, 4), torch.ones(2), 0.5)


def test_under_a_dispatch_mode_options_may_still_be_numpys():
    _, (deltas, anchors), _ = on("cpu", "decode_boxes", tracked=False)
    maps = on("cpu", "roi_align", tracked=False)[1][0]

    def calls():
        return (
            samebits.nms(anchors, anchors[:, 0].tolist(), np.float32(0.5), max_output=torch.tensor(3)),
            samebits.reduce(anchors, np.int8(0), np.int64(1), np.float64),
            samebits.roi_align(maps, [anchors.numpy(), torch.zeros(0)], np.array([2, 3]), aligned=1),
            samebits.decode_boxes(deltas, anchors, weights=np.ones(4), image_size=np.array([50, 60])),
        )

    with Recorder() as recorder:
        recorded = as_numpy(calls())
    assert len(recorder.calls) == 5
    assert_same_bytes(recorded, as_numpy(calls()))


def test_a_trace_holds_the_op_and_not_its_result():
    first, second, *_ = filtered_inputs("cpu")
    traced = torch.jit.trace(lambda boxes, scores: samebits.nms(boxes, scores, 0.5), first[:2])
    assert torch.equal(traced(*second[:2]), samebits.nms(*second[:2], 0.5))


@pytest.mark.full
def test_the_first_call_of_a_process_may_be_a_compiled_one():
    program = """
import samebits, torch
compiled = torch.compile(lambda boxes: samebits.box_iou(boxes, boxes), fullgraph=True, backend="eager")
print(compiled(torch.tensor([[0.0, 0, 1, 1]])).item())
"""
    assert run_python("-c", program) == "1.0"


@needs_gpu
def test_cuda_graphs_leave_out_what_waits():
    function = after_a_filter(samebits)
    compiled = torch.compile(function, mode="reduce-overhead")
    head, arguments, options = on("cuda", "detect", tracked=False)
    graphed, inputs = (
        torch.compile(head, mode="reduce-overhead", fullgraph=True),
        next(filtered_inputs("cuda")),
    )
    for _ in range(4):
        assert_same_bytes(as_numpy(compiled(*inputs)), as_numpy(function(*inputs)))
        arguments[1].neg_()
        assert_same_bytes(as_numpy(graphed(*arguments, **options)), as_numpy(head(*arguments, **options)))
