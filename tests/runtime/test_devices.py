"""The GPU path, guarded without a GPU, and on one where there is one."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from helpers import small_labels, small_values
from unfading import evaluate, learners, streams
from unfading.learners.registry import METHODS, method_class

GRADIENT_METHODS = [
    name for name in METHODS if issubclass(method_class(name), learners.GradientLearner)
]
aten = torch.ops.aten


class LikeAGPU(TorchDispatchMode):
    """Makes the `meta` device, which has shapes but no values, as strict as a GPU.

    Operands may not mix devices, and each read back to the host, which would wait, is counted.
    """

    def __init__(self):
        super().__init__()
        self.reads = self.operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if not any(each.is_meta for each in tensors):
            return function(*args, **kwargs)
        self.operations += 1
        if function is aten._local_scalar_dense.default:
            self.reads += 1
            return torch.ones((), dtype=args[0].dtype).item()
        if function is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            self.reads += 1
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if function is not aten.copy_.default:
            assert all(each.is_meta or not each.ndim for each in tensors), f"{function} mixes"
        return function(*args, **kwargs)


def convolutional():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())


def pictures():
    x = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), dtype=np.uint8)
    return streams.from_arrays(x, np.repeat(list("abcd"), 10), np.arange(40) // 20)


def on_meta(method, stream, **settings):
    with LikeAGPU() as device:
        result = evaluate(learners.make(method, **settings), stream, device="meta")
    assert result.provenance["device"] == "meta"
    return device


@pytest.mark.parametrize("method", [*GRADIENT_METHODS, "lucir:hcv=true", "ewc:fisher=batch"])
def test_a_whole_run_never_mixes_devices_and_no_step_waits(method):
    method = {"bic": "bic:correction_epochs=2"}.get(method, method)
    cases = [(pictures(), {"network": convolutional})]
    if "values" in learners.make(method).targets:
        cases.append((small_values(tasks=2), {"hidden": [4]}))
    for stream, settings in cases:
        short, long = (on_meta(method, stream, steps=steps, **settings) for steps in (1, 2))
        waits = method == "gem"  # for its quadratic programme, in the second task
        assert long.operations > short.operations and long.reads == short.reads + waits


def test_the_stand_in_notices_a_wait_and_a_tensor_left_behind():
    class Faulty(learners.GradientLearner):
        custom_step = True

        def plan(self, lesson):
            def loss(batch):
                return self.fault(self.model.loss(self.model(batch.inputs), batch.targets))

            return learners.Plan(learners.Rows(lesson.x, lesson.y), loss=loss)

    def reads(fault, steps):
        Faulty.fault = staticmethod(fault)
        with LikeAGPU() as device:
            evaluate(Faulty(steps=steps), small_values(tasks=2), device="meta")
        return device.reads

    assert reads(lambda loss: loss / loss.item(), 2) == reads(lambda loss: loss, 2) + 4
    with pytest.raises(AssertionError, match="mixes"):
        reads(lambda loss: (loss * torch.ones(2)).sum(), 1)


def allows_tf32():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


@pytest.mark.parametrize(("precision", "allowed"), [("float32", False), ("bfloat16", True)])
def test_float32_turns_tf32_off_in_both_passes_and_hands_it_back(precision, allowed):
    learner, seen = learners.EWC(network=convolutional, steps=1, precision=precision), []
    stream = pictures()
    learner.start(stream.spec("cpu"), 0)
    layer = learner.model.body[0]
    layer.register_forward_hook(lambda *_: seen.append(("forward", allows_tf32())))
    layer.weight.register_hook(lambda _: seen.append(("backward", allows_tf32())))
    learner.learn(stream.lesson(0))
    learner.predict(stream.x[:2])
    assert set(seen) == {("forward", allowed), ("backward", allowed)} and allows_tf32()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["ewc", "der", "agem", "icarl-norm", "lucir"])
def test_a_gpu_gives_the_scores_of_the_cpu(method):
    on_gpu, on_cpu = (
        evaluate(learners.make(method), small_labels(), device=d) for d in ("auto", "cpu")
    )
    assert on_gpu.provenance["device"] == "cuda"
    assert on_gpu.curve == approx(on_cpu.curve, abs=0.1)
