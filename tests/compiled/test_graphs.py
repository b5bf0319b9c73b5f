"""Whatever a model does with views and writes, each way of running its graph has the mode's bytes."""

import math
import random

import pytest
import torch
from torch import nn
from torchvision.models.resnet import Bottleneck
from torchvision.ops import FrozenBatchNorm2d

import samebits
from samebits.torch.compiled import capture
from tests.compiled.calls import Calling, assert_as_in_mode, counting_replays, in_mode, log, shuffled, values
from tests.mode.results import as_bytes

# Each takes the model and two tensors of the input's shape, and gives another.
MOVES = """
m.conv(a); m.conv(b); m.point(a); m.depthwise(a); m.norm(a); m.frozen(a); m.line(a); m.norm(m.conv(a)).relu_()
a + b; a - b; a * b; a / (b.abs() + 1); a + a; 1 - a; 2 / (a * a + 1); a / 3; a * 0.1
torch.add(a, b, alpha=3); a * m.gain; m.gain + a; a - m.gain.sigmoid(); a * m.line.bias; a / a.size(2)
a + torch.arange(a.size(3), device=a.device); a.add_(b.clone()); a.mul_(0.5); a.relu_(); F.relu(a, True)
F.silu(a, inplace=True); torch.relu_(a); a.clamp_(-1, 1); a.relu(); F.silu(a); F.gelu(a); F.relu6(a)
F.leaky_relu(a, 0.1); F.hardswish(a); a.sigmoid(); a.clamp(0, 2); a.clamp(max=0); a.contiguous(); a.clone()
a.float(); a.detach(); F.dropout(a, 0.5, False); a.reshape(len(a), -1).view(a.shape); a.mT
a.contiguous().view(-1).view(a.shape); a.flatten(2).unflatten(2, a.shape[2:])
torch.cat([a[:, :3], b[:, 3:]], 1); torch.cat(a.chunk(2, 2)[::-1], 2); F.max_pool2d(a, 3, 1, 1); a.softmax(1)
torch.zeros(a.shape, device=a.device); a.max(1, keepdim=True)[0] + b; written(a, b); halved(a)
a.contiguous(memory_format=torch.channels_last)
"""
MOVES = [move for line in MOVES.strip().splitlines() for move in line.split("; ")]


def written(a, b):
    a[:, 1] = b[:, 0] * 2
    return b


def halved(a):
    a[..., :2] *= 0.5
    return a + 1


SCOPE = {"torch": torch, "F": nn.functional, "written": written, "halved": halved}


def members():
    return {
        "conv": nn.Conv2d(8, 8, 3, padding=1),
        "point": nn.Conv2d(8, 8, 1, bias=False, groups=2),
        "depthwise": nn.Conv2d(8, 8, 3, padding=1, groups=8),
        "norm": nn.BatchNorm2d(8),
        "frozen": FrozenBatchNorm2d(8),
        "line": nn.Linear(6, 6),
        "gain": nn.Parameter(torch.ones(8, 1, 1)),
    }


def random_program(seed, length):
    choose, lines = random.Random(seed), ["def forward(m, x):", "v0 = m.conv(x)"]
    for made in range(1, length):
        first, second = max(made - choose.choice([1, 1, 1, 2, 3]), 0), choose.randrange(made)
        lines += [f"a, b = v{first}, v{second}", f"v{made} = {choose.choice(MOVES)}"]
    some = [f"v{choose.randrange(length)}" for _ in range(5)]
    lines.append(f"return v{length - 1}, {some[0]}, {' + '.join(some[1:])}")
    return "\n    ".join(lines)


def check(function, device, captured=True):
    """Step by step, while recording, and from the recording."""
    model = shuffled(Calling(function, **members())).to(device)
    fast = samebits.torch.compile(model)
    with log() as lines, counting_replays() as replays:
        for seed in range(3):
            given, other = (values(2, 8, 6, 6, seed=seed, device=device) for _ in range(2))
            found, expected = fast(given), in_mode(model, other)
            assert as_bytes((found, given)) == as_bytes((expected, other))
    assert (lines == ["Calling.call is captured"]) == captured, lines
    return found, expected, replays.call_count


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed > 1)) for seed in range(120)]
)
def test_random_programs(real_device, seed):
    source, scope = random_program(seed, 24), dict(SCOPE)
    print(source)
    exec(source, scope)
    found, expected, replays = check(scope["forward"], real_device)
    assert replays == 1
    assert [each.is_contiguous() for each in found] == [each.is_contiguous() for each in expected]


def test_a_bottleneck_is_three_steps_and_one_copy(real_device):
    model = shuffled(Bottleneck(16, 4, norm_layer=FrozenBatchNorm2d)).to(real_device)
    fast = samebits.torch.compile(model)
    assert_as_in_mode(fast, model, values(1, 16, 5, 5, device=real_device))
    (program,) = fast._captures.of(model, capture.call_module).loaded
    called = [
        node.target.__name__ for node in program.of_inputs.module.graph.nodes if node.op.startswith("call")
    ]
    assert called == ["product"] * 3 + ["in_order"]


def test_a_write_to_the_input_or_a_buffer_happens_once_in_each_call(real_device):
    def counting(m, x):
        m.count += 1
        return m.conv(x.mul_(2)) * m.count

    model, twin = (
        shuffled(Calling(counting, count=nn.Buffer(torch.zeros(())), **members())).to(real_device)
        for _ in "ab"
    )
    fast = samebits.torch.compile(model)
    for _ in range(3):
        given, other = (values(1, 8, 6, 6, device=real_device) for _ in "ab")
        assert as_bytes((fast(given), given, model.count)) == as_bytes(
            (in_mode(twin, other), other, twin.count)
        )


@pytest.mark.full
def test_arguments_may_overlap_in_a_later_call(real_device):
    def function(_, a, b):
        twice = b * 2
        a.add_(1)
        return twice.relu()

    model, (a, b) = Calling(function), values(2, 9, device=real_device)
    fast = samebits.torch.compile(model)
    fast(a.clone(), b.clone())
    assert as_bytes(fast(a, a[:])) == as_bytes(in_mode(model, b.copy_(values(2, 9)[0]), b[:]))


def test_results_that_are_views_of_one_another_stay_so(real_device):
    def both(m, x):
        y = m.conv(x)
        return y, y[:, 1:], torch.ones(3, device=x.device)

    (whole, part, ones), _, replays = check(both, real_device)
    whole.zero_()
    assert (replays, part.any().item(), whole.is_contiguous(), ones.tolist()) == (1, False, True, [1, 1, 1])


def test_a_constant_result_is_the_callers_own(real_device):
    fast = samebits.torch.compile(Calling(lambda _, x: torch.arange(3.0).exp().to(x.device)))
    with counting_replays() as replays:
        found = [as_bytes(fast(torch.ones(1, device=real_device)).add_(1)) for _ in range(4)]
    assert (found, replays.call_count) == ([found[0]] * 4, 2)


@pytest.mark.full
def test_a_constant_may_be_read(real_device):
    def function(m, x):
        y = m.conv(x) * (m.gain > 0).sum().item()
        torch._check(torch.tensor(x.shape[2:], device=x.device).prod().item() == x[0, 0].numel())
        return y

    assert check(function, real_device)[2] == 1


def test_strides_that_the_code_reads_are_eagers(real_device):
    check(
        lambda m, x: m.conv(x).as_strided((5, 5), (7, 2)) + m.conv(x).view(torch.int32)[0, 0, :5, :5],
        real_device,
    )


def test_a_step_that_waits_for_the_gpu_is_not_recorded_there(real_device):
    _, _, replays = check(lambda m, x: m.conv(x).long() // (x.long().abs() + 1), real_device)
    assert replays == (real_device == "cpu")


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.conv(x) if x.sum() > 0 else m.point(x),
        lambda m, x: m.conv(x)[x > 0],
        lambda m, x: m.conv(x) * (x > 0).sum().item(),
        lambda m, x: m.conv(x) * torch.tensor(0.1).exp().item(),
        lambda m, x: m.conv(x) * float(torch.tensor(0.6132).sin()),
        lambda m, x: m.conv(x) * (2 if torch.compiler.is_compiling() else 3),
        lambda m, x: m.conv(x).transpose_(1, 2).relu(),
        lambda m, x: m.conv(x) + torch.from_numpy(x.cpu().numpy() / 3).to(x.device),
    ],
)
def test_what_is_not_captured_runs_in_the_mode_and_its_children_are(real_device, function):
    assert check(function, real_device, captured=False)[2] > 0 or function.__code__.co_names.count("point")


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types(real_device, dtype):
    model = shuffled(Bottleneck(16, 4)).to(real_device, dtype)
    fast = samebits.torch.compile(model)
    with counting_replays() as replays:
        for seed in range(3):
            assert_as_in_mode(fast, model, values(1, 16, 5, 5, seed=seed, device=real_device).to(dtype))
    assert replays.call_count == 1


@pytest.mark.full
def test_steps_that_dynamo_would_take_apart(real_device):
    check(
        lambda m, x: m.conv(x).add_(x, alpha=0.3).addcmul_(x, x, value=0.7).addcdiv_(x, x * x + 1, value=3),
        real_device,
    )


@pytest.mark.full
def test_floats_that_come_from_sizes_round_as_python_has_them(real_device):
    def function(m, x):
        side = m.conv(x).size(2)
        tenth = side * 0.1
        factors = tenth, tenth + 1000.0 - 1000.0, tenth * 3 * 7, side * 2.1, side / 49 * 49, side**-0.5
        return [x.double() * each for each in (*factors, math.sqrt(side), int(tenth * 3 * 10))]

    model = shuffled(Calling(function, **members())).to(real_device)
    fast = samebits.torch.compile(model)
    for side in range(3, 14):
        assert_as_in_mode(fast, model, values(1, 8, side, 6, device=real_device))
