"""The execution environment: device selection, precision, out-of-memory errors, the allocator."""

__lazy_modules__ = ["torch"]

import ctypes
import os
import platform
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from dpe_cli.errors import DpeError, Parameter

DEVICE_PATTERN = r"auto|cpu|cuda(:(0|[1-9]\d?))?"

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_THRESHOLD_BYTES = 2**30

_MMAP_THRESHOLDS_BYTES = (2**26, 2**25)
"""In order of preference. glibc up to 2.34 rejects a value above 32 MiB."""


def select_device(name: str) -> torch.device:
    """Resolve a device name. `auto` selects CUDA if it is usable, and otherwise the CPU."""
    if not (isinstance(name, str) and re.fullmatch(DEVICE_PATTERN, name)):
        raise DpeError(Parameter("device"), f" must be auto, cpu, cuda or cuda:N, got {name!r}")
    if name == "cpu":
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    if _is_cuda_usable(device):
        return device
    if name == "auto":
        return torch.device("cpu")
    raise DpeError(
        f"device {name} is not usable with this PyTorch and driver; use ",
        Parameter("device", "cpu"),
    )


def _is_cuda_usable(device: torch.device) -> bool:
    if not torch.cuda.is_available():
        return False
    try:
        # A listed GPU can be too old for this build of PyTorch, or have no free memory.
        return bool(torch.ones(1, device=device).add(1).item())
    except RuntimeError:
        return False


def default_to_cpu() -> AbstractContextManager[object]:
    """Return a context in which new tensors are on the CPU, whatever torch's default device is.

    A device context intercepts every torch call, so it is used only where it changes something.
    """
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def should_use_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulation is slower than float32."""
    if _is_float32_forced():
        return False
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _is_float32_forced() -> bool:
    return os.environ.get("DPE_FLOAT32") == "1"


class _IeeePrecision:
    """Overrides torch's process-wide float32 precision while any thread is inside this context."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._restore_stack = ExitStack()

    def __enter__(self) -> None:
        backends: Any = torch.backends  # Its attributes are added at run time.
        # A setting inherits from those before it. Skipping the ones that already inherit `ieee`
        # preserves that inheritance, which cannot be restored after an assignment.
        settings = (
            backends,
            backends.cudnn,
            backends.cudnn.conv,
            backends.cuda.matmul,
            backends.mkldnn.conv,
            backends.mkldnn.matmul,
        )
        with self._lock:
            self._entry_count += 1
            for setting in settings:
                if (previous := setting.fp32_precision) != "ieee":
                    self._restore_stack.callback(setattr, setting, "fp32_precision", previous)
                    setting.fp32_precision = "ieee"

    def __exit__(self, *_exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._restore_stack.close()


_IEEE_PRECISION = _IeeePrecision()


@contextmanager
def apply_precision_setting() -> Iterator[None]:
    """If `DPE_FLOAT32` is 1, disable TF32 in convolutions and matrix products for the duration."""
    with _IEEE_PRECISION if _is_float32_forced() else nullcontext():
        yield


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation.

    The CPU allocator, cuFFT, cuBLAS and cuDNN raise a plain `RuntimeError`, so the text is matched.
    """
    pattern = r"out of memory|allocate memory|not enough memory|ALLOC\w*_FAILED"
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(
        re.search(pattern, str(error))
    )


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Re-raise failed allocations as `DpeError`."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DpeError(
            "out of GPU memory, even in small tiles; use ", Parameter("device", "cpu")
        ) from error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise DpeError("out of memory; close other programs, or crop the image") from error


def configure_allocator() -> None:
    """Make the process reuse freed blocks. Page faults otherwise take a third of the run time.

    glibc reuses blocks up to the size of one float32 channel of 16 MP. Larger blocks would
    fragment the heap, so they return to the system, and torch requests them as huge pages.
    The settings are process-wide, so only the command line may call this. torch reads its setting
    at its first allocation, so no module may create a tensor at import time.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    libc = _load_glibc()
    # The trim threshold alone would freeze the adaptive mmap threshold at its initial 128 KiB.
    if libc and any(libc.mallopt(_M_MMAP_THRESHOLD, size) for size in _MMAP_THRESHOLDS_BYTES):
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)


def trim_heap() -> None:
    """Return the heap's free pages to the system, without changing an allocator setting."""
    if libc := _load_glibc():
        libc.malloc_trim(0)


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
