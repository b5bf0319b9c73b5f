"""A compiled model stays right while users do ordinary things."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import samebits
from samebits.torch.compiled import capture, running
from tests.compiled.calls import Calling, assert_as_in_mode, counting_replays, in_mode, log, shuffled, values
from tests.devices import needs_gpu
from tests.mode.results import as_bytes


def network(seed=0):
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 4, 1),
        nn.GroupNorm(2, 4),
    )
    return shuffled(nn.Sequential(*layers), seed)


@pytest.fixture
def warm(real_device):
    """A model, the same compiled and recorded, and an image."""
    model, image = network().to(real_device), values(1, 3, 9, 9, device=real_device)
    fast = samebits.torch.compile(model)
    for _ in range(2):
        fast(image)
    return model, fast, image


def test_an_earlier_result_keeps_its_values(warm):
    model, fast, image = warm
    images = [image + shift for shift in range(3)]
    with counting_replays() as replays:
        held = [fast(each) for each in images]
        fast(image).zero_()
    assert replays.call_count == 4
    assert as_bytes(held) == as_bytes([in_mode(model, each) for each in images])


def test_any_change_of_weights_shows_in_the_next_call(warm):
    model, fast, image = warm
    changes = [
        lambda: model.load_state_dict(network(1).state_dict()),
        lambda: fast.load_state_dict(network(2).state_dict()),
        lambda: model.load_state_dict(network(3).to(image.device).state_dict(), assign=True),
        lambda: model[0].weight.detach().mul_(2),
        lambda: model[0].weight.data[0, 0, 0].add_(1),
        lambda: model[1].running_var.data.add_(1),
        lambda: model[3].bias.data.neg_(),
        lambda: setattr(model[3].weight, "data", model[3].weight.data + 1),
        lambda: setattr(model[1], "eps", 0.5),
        lambda: model[0].register_forward_hook(lambda _, __, result: result + 1),
        lambda: model.__setitem__(2, nn.SiLU().eval()),
    ]
    for change in changes:
        before = as_bytes(fast(image))
        change()
        for _ in range(3):
            assert before != as_bytes(fast(image)) == as_bytes(in_mode(model, image))


@pytest.mark.full
def test_so_does_another_shape_or_type_of_a_weight(warm):
    model, fast, image = warm
    model[3].weight.data = values(4, 8, 2, 2, device=image.device)
    for _ in range(3):
        assert_as_in_mode(fast, model, image)
    model[3].half()
    with pytest.raises(RuntimeError, match="float16"):
        fast(image)


@pytest.mark.full
def test_also_of_inference_tensors(real_device):
    with torch.inference_mode():
        model, image = network().to(real_device), values(1, 3, 9, 9, device=real_device)
        fast = samebits.torch.compile(model)
        for _ in range(3):
            model[0].weight.add_(1)
            for _ in range(3):
                assert_as_in_mode(fast, model, image)
    assert_as_in_mode(fast, model, image.clone())


def test_sizes_share_a_graph_and_old_ones_are_dropped(warm, monkeypatch):
    model, fast, image = warm
    monkeypatch.setattr(running, "MAX_SIZES", 3)
    shapes = [(1, 3, 10 + step, 30 - 2 * step) for step in (3, 1, 0, 5, 2, 4, 3)] + [
        (count, 3, 8, 7) for count in (2, 4, 5)
    ]
    with log() as lines, counting_replays() as replays:
        for shape in shapes:
            for seed in range(3):
                assert_as_in_mode(fast, model, values(*shape, seed=seed, device=image.device))
    assert lines == ["Sequential.call is captured"] * 2  # for one image, and for several
    assert replays.call_count == len(shapes)
    replays.reset_mock()
    gc.collect()
    assert len(fast._captures.workspace.recorder(image.device).replays) <= 1 + 2 * 3


def test_threads_call_at_once(warm):
    model, fast, image = warm
    images = [image + shift for shift in range(40)]

    def call(each):
        if not each.is_cuda:
            return as_bytes(fast(each))
        with torch.cuda.stream(torch.cuda.Stream()):
            return as_bytes(fast(each))

    expected = [as_bytes(in_mode(model, each)) for each in images]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, images)) == expected


@pytest.mark.full
def test_also_while_it_compiles_and_records(real_device):
    model = network().to(real_device)
    fast = samebits.torch.compile(model)
    images = [values(1, 3, 8 + seed % 3, 8, seed=seed, device=real_device) for seed in range(60)]
    with log() as lines, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fast, images))
    assert as_bytes(found) == as_bytes([in_mode(model, each) for each in images])
    assert set(lines) == {"Sequential.call is captured"}


@needs_gpu
@pytest.mark.parametrize("moves_the_model", [False, True])
def test_it_moves_between_devices(moves_the_model):
    model, image = network(), values(1, 3, 9, 9)
    fast, expected = samebits.torch.compile(model), as_bytes(in_mode(model, image))
    gc.collect()
    before = torch.cuda.memory_allocated()
    for device in "cuda", "cpu", "cuda", "cpu":
        (model if moves_the_model else fast).to(device)
        assert [as_bytes(fast(image.to(device))) for _ in range(3)] == [expected] * 3
    gc.collect()
    assert torch.cuda.memory_allocated() <= before + 2048  # a graph's own seed and offset


def test_it_stands_for_the_model(capsys):
    model, image = network(), values(1, 3, 9, 9)
    model.limit = 1
    fast = samebits.torch.compile(model)
    assert samebits.torch.compile(fast) is fast
    assert list(nn.ModuleDict({"a": fast}).state_dict()) == list(nn.ModuleDict({"a": model}).state_dict())
    assert [*map(id, fast.parameters())] == [*map(id, model.parameters())]
    fast.limit += 1
    assert model.limit == 2
    with pytest.raises(RuntimeError, match=r"Sequential is in training mode. Call \.eval\(\)"):
        fast.train()(image)
    assert model.training
    assert_as_in_mode(fast.eval(), model, image)
    assert not fast(image).requires_grad
    assert capsys.readouterr().err == "samebits: compiling Sequential for inputs like these...\n"
    for twin in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert type(twin) is type(fast)
        assert twin._model is not model
        assert as_bytes(twin.state_dict()) == as_bytes(model.state_dict())


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "change",
    [
        lambda model, _: torch.jit.script(model),
        torch.jit.trace,
        lambda model, image: torch.export.export(model, (image,)).module(),
        lambda model, _: torch.compile(model).eval(),
        lambda model, _: nn.Sequential(samebits.torch.compile(model), nn.SiLU()).eval(),
    ],
)
def test_models_that_other_tools_have_made(change):
    model = change(network(), image := values(1, 3, 9, 9))
    fast = samebits.torch.compile(model)
    for shift in range(3):
        assert_as_in_mode(fast, model, image + shift)


def test_its_other_methods_run_in_the_mode():
    class Summing(nn.Module):
        def total(self, x):
            return x.sum()

    assert samebits.torch.compile(Summing()).total(torch.tensor([1e30, 1.0, -1e30])) == 1


def test_errors_are_the_modes(warm):
    model, fast, image = warm
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, got function"):
        samebits.torch.compile(network)
    with pytest.raises(NotImplementedError, match="an input requires one"):
        fast(image.clone().requires_grad_())
    with pytest.raises(NotImplementedError, match="autocast"), torch.autocast(image.device.type):
        fast(image)
    with pytest.raises(RuntimeError, match="must have 3 channels"):
        fast(image[:, :2])
    with counting_replays() as replays:
        assert_as_in_mode(fast, model, image)
    assert replays.call_count == 1
    noisy = nn.Sequential(Calling(lambda _, x: x + torch.rand(3, 9, 9, device=x.device))).eval()
    with pytest.raises(NotImplementedError, match=r"aten.rand, called by .*0 \(Calling\): random"):
        samebits.torch.compile(noisy)(image)


def test_nothing_is_left_behind():
    model, image, graphs = network(), values(1, 3, 9, 9), []
    fast = samebits.torch.compile(model)
    for _ in range(3):
        fast(image)
    (loaded,) = map(weakref.ref, fast._captures.of(model, capture.call_module).loaded.values())
    theirs = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    assert torch.equal(theirs(image), model(image))
    assert len(graphs) == 1
    del fast
    gc.collect()
    assert loaded() is None


@pytest.mark.full
def test_dynamo_turned_off_changes_no_byte(monkeypatch):
    model = network()
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    with log() as lines:
        assert_as_in_mode(samebits.torch.compile(model), model, values(1, 3, 9, 9))
    assert "Sequential.call runs step by step: Dynamo left it alone" in lines
