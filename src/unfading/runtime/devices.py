"""Choosing a PyTorch device and a precision."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal

from unfading.errors import InputError

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "float32", "bfloat16"]


def pick_device(name: str) -> "torch.device":
    """`auto` takes a GPU when there is one."""
    import torch

    if name == "auto":
        found = torch.accelerator.current_accelerator(check_available=True)
        if found and "UNFADING_WORKER" in os.environ:  # local workers share the GPUs out
            number = int(os.environ["UNFADING_WORKER"]) % torch.accelerator.device_count()
            return torch.device(found.type, number)
        return found or torch.device("cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"Cannot use the device '{name}': {reason}. Try cpu or auto.") from None
    return device


def pick_precision(precision: Precision, device: "torch.device") -> str:
    """`auto` takes bfloat16 only where the hardware computes it; emulation is slower."""
    import torch

    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        native = device.type == "cpu" and has_instructions()
    return "bfloat16" if native else "float32"


@contextmanager
def computing_in(precision: str) -> Iterator[None]:
    """Keeps float32 whole. Left alone, cuDNN rounds it to TF32's ten bits on recent GPUs."""
    from torch.backends import cuda, cudnn

    switches: list[tuple[Any, str, object]]
    if hasattr(cudnn, "conv"):  # from PyTorch 2.9
        owners = (cuda.matmul, cudnn.conv, cudnn.rnn)
        switches = [(owner, "fp32_precision", "ieee") for owner in owners]
    else:
        switches = [(owner, "allow_tf32", False) for owner in (cuda.matmul, cudnn)]
    with ExitStack() as undo:
        for owner, name, exact in switches if precision == "float32" else ():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, exact)
        yield
