"""Every gradient method on every device that this machine has.

The `meta` device stands in for a GPU's strictness. It has shapes but no values.
"""

import runpy
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import unfading
from helpers import ROOT, small_values, write_images
from unfading import Checkpoint, evaluate, learners, streams
from unfading.data.inputs import ImageFiles, TableRows
from unfading.learners.registry import METHODS, method_class
from unfading.networks.feeds import make_feed
from unfading.networks.recipes import Recipe
from unfading.trainers.step import Step

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
DEVICES = ["cpu", ACCELERATOR.type] if ACCELERATOR else ["cpu"]
TELLING_OF_WAITS = ["meta", "cuda"] if "cuda" in DEVICES else ["meta"]

Projected = runpy.run_path(str(ROOT / "examples/own_projector.py"))["Projected"]
GRADIENT_METHODS = [
    name for name in METHODS if issubclass(method_class(name), learners.GradientLearner)
]
CASES = [*GRADIENT_METHODS, "lucir:hcv=true", "ewc:fisher=batch", "der:reservoir=true", "own"]
aten = torch.ops.aten


class Tempered(Projected):
    """With a module and a bare parameter of its own."""

    def start(self, spec, seed):
        super().start(spec, seed)
        self.heat = nn.Parameter(torch.ones(1))

    def own_modules(self):
        return super().own_modules() | {"heat": self.heat}

    def plan(self, lesson):
        def term(batch, features, outputs):
            return (self.heat * outputs).square().mean()

        return self.amended(super().plan(lesson), term)


def make(method, **settings):
    if method == "own":
        return learners.combine("ewc", Tempered)(**settings)
    return learners.make({"bic": "bic:correction_epochs=2"}.get(method, method), **settings)


class LikeAGPU(TorchDispatchMode):
    """Makes `meta` refuse operands of two devices, and while `is_strict`, whatever would wait."""

    is_strict = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        on_meta = [each.is_meta for each in tensors]
        goal = getattr(kwargs.get("device"), "type", None)
        if function is aten._to_copy.default and goal == "meta" and not on_meta[0]:
            self.waits("an upload", unless=kwargs.get("non_blocking"))
        if not any(on_meta):
            return function(*args, **kwargs)
        if function is aten._local_scalar_dense.default:
            self.waits("a read")
            return torch.ones((), dtype=args[0].dtype).item()
        if function is aten._to_copy.default and goal == "cpu":
            self.waits("a read")
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if function is aten.copy_.default:
            self.waits("a copy", unless=all(on_meta))
        else:
            assert all(each.is_meta or not each.ndim for each in tensors), f"{function} mixes"
        return function(*args, **kwargs)

    def waits(self, cause, unless=False):
        if self.is_strict and not unless:
            raise RuntimeError(f"called a synchronizing operation: {cause}")


class FromData(TorchFunctionMode):
    """`torch.tensor(..., device="meta")` skips its upload. This puts it back."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == "meta":
            sent = function(*args, **kwargs | {"device": "cpu"}).to("meta")
            return sent.detach().requires_grad_() if kwargs.get("requires_grad") else sent
        return function(*args, **kwargs)


@contextmanager
def watching(device):
    """Gives a switch. While it is on, whatever waits for the device raises a RuntimeError."""
    if device == "meta":
        with LikeAGPU() as meta, FromData():
            yield lambda is_on: setattr(meta, "is_strict", is_on)
        return
    try:
        yield lambda is_on: torch.cuda.set_sync_debug_mode("error" if is_on else "default")
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cache
def convolutional():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())


@cache
def pictures():
    x = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), dtype=np.uint8)
    return streams.from_arrays(x, np.repeat(list("abcd"), 10), np.arange(40) // 20)


def run_without_waiting(learner, stream, device):
    """Each task has two steps. From the first's end to the second's, nothing may wait."""
    calls, take_step = [], Step.__call__
    with watching(device) as forbid_waits, pytest.MonkeyPatch.context() as patch:

        def watched(step, picks, rate):
            calls.append(take_step(step, picks, rate))
            forbid_waits(len(calls) % 2 == 1)
            return calls[-1]

        patch.setattr(Step, "__call__", watched)
        result = evaluate(learner, stream, device=device)
    assert result.provenance["device"] == device and len(calls) == 2 * len(stream)


@pytest.mark.parametrize("device", TELLING_OF_WAITS)
@pytest.mark.parametrize("method", CASES)
def test_a_whole_run_never_mixes_devices_and_no_step_waits(method, device):
    cases = [(pictures(), {"network": convolutional(), "brightness": 0.1})]
    if "values" in make(method).targets:
        cases.append((small_values(tasks=2), {"hidden": [4]}))
    for stream, settings in cases:
        # GEM solves its quadratic programme on the CPU.
        with pytest.raises(RuntimeError, match="synchroniz") if method == "gem" else nullcontext():
            run_without_waiting(make(method, steps=2, **settings), stream, device)


@pytest.mark.parametrize("device", TELLING_OF_WAITS)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda loss: loss / loss.item(), "synchroniz"),
        (lambda loss: loss * torch.ones(1).to(loss.device), "synchroniz"),
        (lambda loss: loss * torch.tensor([1.0], device=loss.device), "synchroniz"),
        (lambda loss: (loss * torch.ones(2)).sum(), "mixes|same device"),
    ],
    ids=["a read", "an upload", "a tensor from data", "a tensor left behind"],
)
def test_that_check_notices(fault, words, device):
    class Faulty(learners.GradientLearner):
        custom_step = True

        def plan(self, lesson):
            return self.amended(super().plan(lesson), lambda batch, _, out: fault(out.mean()))

    with pytest.raises((RuntimeError, AssertionError), match=words):
        run_without_waiting(Faulty(steps=2), small_values(tasks=2), device)


def image_files():
    write_images(Path("photos"), {"red": (200, 0, 0)}, count=6)
    return ImageFiles.of(sorted(Path("photos/red").iterdir()), 8), Recipe(brightness=0.1)


def texts():
    from tiny_models import save_text_model

    return TableRows(pl.DataFrame({"said": ["a red car"] * 6})), Recipe(network=save_text_model())


def processed_images():
    from tiny_models import save_image_model

    return pictures().x[:6], Recipe(network=save_image_model())


@pytest.mark.parametrize("device", TELLING_OF_WAITS)
@pytest.mark.parametrize("inputs", [image_files, texts, processed_images])
def test_feeds_that_send_every_batch_do_not_wait(inputs, device):
    x, recipe = inputs()
    with watching(device) as forbid_waits:
        feed = make_feed(x, recipe, torch.device(device))
        batches = feed.batches(np.arange(6), [2, 2, 2], np.random.default_rng(0))
        next(batches)
        forbid_waits(True)
        assert [(len(each), each.device.type) for each in batches] == [(2, device)] * 2


def trained(method, device, **options):
    learner = make(method, network=convolutional(), epochs=2, batch_size=10, lr=0.02)
    result = evaluate(learner, pictures(), device=device, **options)
    assert result.provenance["device"] == device
    return learner


def assert_alike(learner, reference, device):
    """Another device sums in another order."""
    tolerance = 0 if device == "cpu" else 2e-3
    ours, theirs = (each.predict_scores(pictures().x) for each in (learner, reference))
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", CASES)
def test_a_device_trains_as_the_cpu_does_and_resumes_and_its_model_opens_on_a_cpu(method, device):
    def stop(task, done):
        if task == 1 and done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(method, device, checkpoint=Checkpoint("saved", every=0), on_progress=stop)
    tasks = []
    resumed = trained(
        method, device, checkpoint=Checkpoint("saved"), on_progress=lambda *at: tasks.append(at)
    )
    assert tasks == [(1, 0.0), (1, 1.0)], "it should have gone on with its last epoch"
    assert_alike(resumed, trained(method, "cpu"), device)

    unfading.save_learner(resumed, "learner.safetensors")
    loaded = unfading.load_learner(
        "learner.safetensors", make(method, network=convolutional()), device="cpu"
    )
    assert loaded.model.device.type == "cpu"
    assert_alike(loaded, resumed, device)


@pytest.mark.parametrize("other", ["replay", "lwf", "agem"])
def test_the_tolerance_for_a_gpu_tells_one_method_from_another(other):
    with pytest.raises(AssertionError):
        assert_alike(trained(other, "cpu"), trained("naive", "cpu"), "a GPU")


def allows_tf32():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


@pytest.mark.parametrize(("precision", "allowed"), [("float32", False), ("bfloat16", True)])
def test_float32_turns_tf32_off_in_both_passes_and_hands_it_back(precision, allowed):
    learner, seen = learners.EWC(network=convolutional(), steps=1, precision=precision), []
    stream = pictures()
    learner.start(stream.spec("cpu"), 0)
    layer = learner.model.body[0]
    layer.register_forward_hook(lambda *_: seen.append(("forward", allows_tf32())))
    layer.weight.register_hook(lambda _: seen.append(("backward", allows_tf32())))
    learner.learn(stream.lesson(0))
    learner.predict(stream.x[:2])
    assert set(seen) == {("forward", allowed), ("backward", allowed)} and allows_tf32()
