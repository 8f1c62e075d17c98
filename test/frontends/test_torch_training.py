"""Gradients, optimisers and autocast against eager PyTorch on the CPU, and the training example."""

import copy

import case
import pytest
import torch
from support.spies import calls_of
from torch.nn import functional as F

from examples import train
from mlir_spirv_runtime import Kernel

# Each has an op that PyTorch does not decompose, and the shapes of its arguments.
LAYERS = {
    "conv": (lambda *a: F.conv2d(*a, (2, 3), 1, (2, 1), 2), (2, 4, 8, 9), (6, 2, 3, 3), (6,)),
    "transposed": (lambda *a: F.conv_transpose1d(*a, None, 2, 1, 1), (2, 4, 8), (4, 2, 3)),
    "max-pool": (lambda x: F.max_pool3d(x, 3, 2, 1), (2, 5, 4, 6)),
    "average": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), (2, 3, 8, 7)),
    "adaptive": (lambda x: F.adaptive_avg_pool2d(x, (3, 2)), (2, 3, 8, 7)),
    "resize": (lambda x: F.interpolate(x, (7, 3), mode="bilinear", antialias=True), (2, 3, 4, 5)),
    "replicate": (lambda x: F.pad(x, (1, 2, 2, 0), "replicate"), (2, 3, 4, 5)),
    "attention": (
        lambda *a: F.scaled_dot_product_attention(
            *a, torch.ones(5, 6).tril(-1) > 0, enable_gqa=True
        ),
        (2, 4, 5, 8),
        *[(2, 2, 6, 8)] * 2,
    ),
    "loss": (
        lambda x: F.cross_entropy(
            x, torch.tensor([0, 1, 4]), torch.arange(5.0) + 1, ignore_index=1
        ),
        (3, 5),
    ),
    "weight-norm": (torch._weight_norm, (4, 5), (4, 1)),
}


def gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    weights = torch.linspace(0.5, 1.5, y.numel()).view(y.shape).to(y.device)
    return [y, *torch.autograd.grad(y, inputs, weights)]


def assert_close(results, expected, bound=1e-4):
    torch.testing.assert_close(results, expected, check_device=False, rtol=bound, atol=bound)


@pytest.mark.parametrize("name", LAYERS)
def test_a_backward_graph_on_tensors_of_the_cpu(spirv, name):
    function, *shapes = LAYERS[name]
    inputs = [torch.randn(shape) for shape in shapes]
    run = torch.compile(function, backend="spirv_ext", fullgraph=True)
    assert_close(gradients(run, inputs), gradients(function, inputs))


@pytest.mark.parametrize("compiles", [False, True])
def test_batch_norm_keeps_its_statistics(spirv, compiles):
    eager, x = torch.nn.BatchNorm1d(3), torch.randn(5, 3)
    model = copy.deepcopy(eager).to("spirv")
    run = torch.compile(model, backend="spirv_ext", fullgraph=True) if compiles else model
    assert_close(gradients(run, [spirv(x)]), gradients(eager, [x]))
    assert_close(model.state_dict(), eager.state_dict())


OPTIMIZERS = {"AdamW": {}, "SGD": {"momentum": 0.9, "nesterov": True}}
OTHER_OPTIMIZERS = "ASGD Adadelta Adafactor Adagrad Adam Adamax NAdam RAdam RMSprop Rprop"
OPTIMIZERS |= {name: {} for name in OTHER_OPTIMIZERS.split() if case.RUNS_ALL}


@pytest.mark.parametrize(
    ("name", "device", "compiles"),
    [(name, "spirv", compiles) for name in OPTIMIZERS for compiles in (False, True)]
    + [("AdamW", "cpu", True)],
)
def test_an_optimizer_with_clipping_and_a_schedule(spirv, name, device, compiles):
    def trained(device, compiles):
        torch.manual_seed(0)
        weights = [torch.randn(shape).to(device).requires_grad_() for shape in ((4, 3), (5,))]
        settings = {"capturable": True} if compiles and (name, device) == ("AdamW", "spirv") else {}
        optimizer = getattr(torch.optim, name)(
            weights, torch.tensor(0.1), **OPTIMIZERS[name], **settings
        )
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        step = torch.compile(optimizer.step, backend="spirv_ext") if compiles else optimizer.step
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn(weight.shape).to(device)
            torch.nn.utils.clip_grad_norm_(weights, 2)
            step(), schedule.step()
        return weights

    assert_close(trained(device, compiles), trained("cpu", False))


def test_an_eager_optimizer_takes_many_tensors_in_a_launch(spirv, monkeypatch):
    weights = [torch.randn(size, 3).t() if size % 2 else torch.randn(size) for size in range(2, 35)]
    resident = spirv(weights)
    for weight, twin in zip(weights, resident, strict=True):
        weight.grad = torch.randn_like(weight)
        twin.grad = spirv(weight.grad)
    optimizers = [torch.optim.AdamW(each, 0.1) for each in (weights, resident)]
    for _ in range(2):
        launches = calls_of(monkeypatch, Kernel, "submit")
        optimizers[0].step(), optimizers[1].step()
    assert len(launches) < len(weights)
    assert_close(resident, weights)
    torch._foreach_add_(resident[:1] * 16, 1)  # The same tensor each time, so the order counts.
    assert_close(resident[0], weights[0] + 16)


@pytest.mark.parametrize("compiles", [False, True])
def test_autocast_and_a_scaler_that_skips_an_overflow(spirv, compiles):
    model, x = torch.nn.Linear(4, 3, bias=False, device="spirv"), spirv(torch.ones(2, 4))
    scaler, optimizer = torch.amp.GradScaler("spirv"), torch.optim.SGD(model.parameters(), 0.25)

    def forward(x):
        with torch.autocast("spirv"):
            return (y := model(x)), y.sum()

    run = torch.compile(forward, backend="spirv_ext", fullgraph=True) if compiles else forward
    start = model.weight.detach().cpu()
    # A gradient of 2, scaled by 2^16 or 2^15, is past the range of f16.
    for scale, change in (2**15, 0), (2**14, 0), (2**14, 0.5):
        y, loss = run(x)
        assert (y.dtype, loss.dtype) == (torch.float16, torch.float32)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.get_scale() == scale
        assert_close(model.weight, start - change)


def test_without_dropout_the_losses_are_eager_pytorchs_and_memory_is_flat(spirv):
    eager, text = train.GPT(1, 0), torch.randint(32, 64, (500,))
    model = copy.deepcopy(eager).to("spirv")
    ours, theirs, memory = train.Trainer(model), train.Trainer(eager), []
    for _ in range(6):
        windows = train.batch(text)
        losses = model(spirv(windows)), eager(windows)
        ours.step(losses[0]), theirs.step(losses[1])
        assert_close(*losses)
        memory.append(torch.spirv.memory_allocated())
    assert len(set(memory[1:])) == 1


HASHES = {"": "7acfb6c1e9455838", "--bf16": "51a91697f0695618"}


@pytest.mark.parametrize(("api", "flag"), [("vulkan", "--bf16"), ("opencl", "")])
def test_the_example_has_one_hash_also_when_resumed(command, tmp_path, api, flag):
    def run(*flags):
        output = command(train, "--layers", 1, "--api", api, *flag.split(), *flags)
        return output.splitlines()[-1].split()[1]

    assert run("--steps", 2, "--save", tmp_path / "half") != HASHES[flag]
    assert run("--steps", 4, "--resume", tmp_path / "half", "--seed", 1) == HASHES[flag]
