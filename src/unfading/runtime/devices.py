"""Choosing a PyTorch device and a precision."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal

from unfading.errors import InputError

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "float32", "bfloat16"]

_worker: int | None = None


def pick_device(name: str) -> "torch.device":
    """`auto` takes a GPU when there is one."""
    import torch

    if name == "auto":
        return _best_device()
    obstacle = _why_unusable(name)
    if obstacle:
        raise InputError(f"Cannot use the device '{name}': {obstacle}. Try cpu or auto.")
    return torch.device(name)


@contextmanager
def as_worker(number: int) -> Iterator[None]:
    """Within it, `auto` takes this worker's GPU. Numbers beyond the last GPU start over."""
    global _worker
    before, _worker = _worker, number
    try:
        yield
    finally:
        _worker = before


def _best_device() -> "torch.device":
    import torch

    found = torch.accelerator.current_accelerator(check_available=True)
    if found is None:
        return torch.device("cpu")
    if _worker is not None:
        found = torch.device(found.type, _worker % torch.accelerator.device_count())
    obstacle = _why_unusable(str(found))  # it may be older than this build of PyTorch supports
    if obstacle:
        warnings.warn(f"Using the CPU, since {found} does not work: {obstacle}.", stacklevel=3)
        return torch.device("cpu")
    return found


def _why_unusable(name: str) -> str | None:
    import torch

    try:
        torch.zeros(1, device=torch.device(name)).add_(1)
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).splitlines()[0].split(". ")[0]
    return None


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
    try:
        # PyTorch's older switches set the newer ones too, and so suit code that reads either.
        owners = [owner for owner in (cuda.matmul, cudnn) if owner.allow_tf32]
        switches = [(owner, "allow_tf32", False) for owner in owners]
    except RuntimeError:  # the user has set the newer ones, so the older cannot be read
        newer = (cuda.matmul, cudnn.conv, cudnn.rnn)  # type: ignore[attr-defined]
        switches = [(owner, "fp32_precision", "ieee") for owner in newer]
    with ExitStack() as undo:
        for owner, name, exact in switches if precision == "float32" else ():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, exact)
        yield
