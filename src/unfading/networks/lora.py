"""Which layers of a pretrained network can take LoRA's adapters. peft makes them."""

import copy
from collections.abc import Callable, Collection

from torch import Tensor, nn

from unfading.errors import InputError, first_line
from unfading.features.backbone import probes_agree
from unfading.networks.rehearsal import FAILURES


def add_adapters(model: nn.Module, layers: Collection[str], rank: int) -> None:
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError:
        raise InputError("train=lora needs the extra 'backbones': pip install peft.") from None
    from transformers.pytorch_utils import Conv1D

    plain = {name: model.get_submodule(name) for name in layers}
    is_transposed = any(isinstance(layer, Conv1D) for layer in plain.values())
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(layers), fan_in_fan_out=is_transposed
    )
    inject_adapter_in_model(config, model)
    for name, layer in plain.items():
        if isinstance(layer, nn.Conv2d):  # MobileNet pads by these, and peft's wrapper hides them
            for setting in ("stride", "kernel_size", "dilation"):
                setattr(model.get_submodule(name), setting, getattr(layer, setting))


def layers_for_adapters(
    model: nn.Module, used: Collection[str], probe: Callable[[nn.Module], Tensor]
) -> list[str]:
    """Its linear layers, or else its convolutions, but for kinds that fail with an adapter.

    `used` names the weights that the features depend on. New adapters must not change `probe`.
    """
    expected = probe(model).numpy()

    def fault_with(layers: list[str]) -> str:
        adapted = copy.deepcopy(model)
        try:
            add_adapters(adapted, layers, rank=1)
            agrees = probes_agree(probe(adapted.eval()).numpy(), expected)
        except InputError:
            raise
        except FAILURES as error:
            return first_line(error).rstrip(".")
        return "" if agrees else "new adapters change its features"

    fault = "it has no linear layer or plain convolution"
    for layers in filter(None, _candidates(model, used)):
        if not (fault := fault_with(list(layers))):
            return list(layers)
        kinds: dict[object, list[str]] = {}
        for path, layer in layers.items():
            kind = path.rpartition(".")[2], getattr(layer, "kernel_size", None)
            kinds.setdefault(kind, []).append(path)
        if sound := [path for paths in kinds.values() if not fault_with(paths) for path in paths]:
            return sound
    raise ValueError(f"no layer takes an adapter ({fault}). Choose train=all or train=head.")


def _candidates(model: nn.Module, used: Collection[str]) -> list[dict[str, nn.Module]]:
    from transformers.pytorch_utils import Conv1D

    linear: dict[str, nn.Module] = {}
    convolutions: dict[str, nn.Module] = {}
    for path, layer in model.named_modules():
        if f"{path}.weight" not in used:
            continue
        if isinstance(layer, nn.Linear | Conv1D):
            linear[path] = layer
        elif isinstance(layer, nn.Conv1d | nn.Conv2d) and layer.groups == 1:
            convolutions[path] = layer
    return [linear, convolutions]
