import importlib
import pkgutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch

import dpe_cli
from dpe_cli import runtime
from dpe_cli.errors import DpeError
from dpe_cli.runtime import (
    apply_precision_setting,
    select_device,
    should_use_bfloat16,
    translate_memory_errors,
)
from tests.helpers import requires_cuda


@pytest.mark.parametrize("name", ["gpu", "", "CPU", "cuda:", "cuda:-1", "cuda:01", "cpu\n"])
def test_invalid_device_name_is_rejected(name):
    with pytest.raises(DpeError, match="device must be"):
        select_device(name)


def test_auto_selects_the_cpu_without_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert select_device("auto") == torch.device("cpu")
    with pytest.raises(DpeError, match=r"not usable.*device='cpu'"):
        select_device("cuda")


@pytest.mark.parametrize(("setting", "expected"), [("1", False), ("0", True)])
def test_environment_variable_disables_bfloat16(monkeypatch, setting, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setenv("DPE_FLOAT32", setting)
    assert should_use_bfloat16(torch.device("cpu")) is expected


def get_precisions():
    backends = torch.backends
    settings = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
    return [setting.fp32_precision for setting in settings]


@pytest.fixture(params=["highest", "high", "medium"])
def matmul_precision(request, monkeypatch):
    """Set the precision as a caller of the library may have, and set `DPE_FLOAT32`."""
    monkeypatch.setenv("DPE_FLOAT32", "1")
    torch.set_float32_matmul_precision(request.param)
    yield request.param
    torch.set_float32_matmul_precision("highest")


def test_environment_variable_disables_tf32_only_during_a_call(matmul_precision, image):
    previous_precisions, observed_precisions = get_precisions(), []
    dpe_cli.deblur(
        image[:32, :32],
        kernel="disk:1",
        device="cpu",
        on_stage=lambda _: observed_precisions.extend(get_precisions()),
    )
    assert set(observed_precisions) == {"ieee"}
    assert get_precisions() == previous_precisions
    assert torch.get_float32_matmul_precision() == matmul_precision
    assert torch.backends.cudnn.allow_tf32


def test_tf32_stays_disabled_until_the_last_overlapping_call_ends(matmul_precision):
    previous_precisions, first_call, second_call = get_precisions(), ExitStack(), ExitStack()
    first_call.enter_context(apply_precision_setting())
    second_call.enter_context(apply_precision_setting())
    first_call.close()
    assert set(get_precisions()) == {"ieee"}
    with pytest.raises(DpeError), second_call:
        raise DpeError("invalid input")
    assert get_precisions() == previous_precisions


def test_precision_is_unchanged_without_the_environment_variable(monkeypatch):
    monkeypatch.delenv("DPE_FLOAT32", raising=False)
    previous_precisions = get_precisions()
    with apply_precision_setting():
        assert get_precisions() == previous_precisions


@requires_cuda
@pytest.mark.parametrize(
    ("operation", "shapes"),
    [(torch.conv2d, [(1, 64, 96, 96), (64, 64, 3, 3)]), (torch.matmul, [(512, 512), (512, 512)])],
    ids=["conv2d", "matmul"],
)
def test_cuda_has_float32_accuracy(matmul_precision, operation, shapes):
    """The relative error of TF32 is about 3e-4."""
    operands = [torch.randn(shape) for shape in shapes]
    expected = operation(*(each.double() for each in operands))
    with apply_precision_setting():
        actual = operation(*(each.cuda() for each in operands)).cpu()
    assert (actual - expected).norm() / expected.norm() < 2e-5


@pytest.mark.parametrize(
    ("max_mmap_threshold", "expected_settings"),
    [(2**31, {-3: 2**26, -1: 2**30}), (2**25, {-3: 2**25, -1: 2**30}), (2**19, {})],
    ids=["glibc 2.35", "glibc 2.34", "32-bit glibc 2.34"],
)
def test_allocator_gets_an_accepted_mmap_threshold_or_no_setting(
    monkeypatch, max_mmap_threshold, expected_settings
):
    settings = {}

    def mallopt(parameter, value):
        if parameter == -3 and value > max_mmap_threshold:
            return 0
        settings[parameter] = value
        return 1

    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "0")
    monkeypatch.setattr(runtime, "_load_glibc", lambda: SimpleNamespace(mallopt=mallopt))
    runtime.configure_allocator()
    assert settings == expected_settings


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_text"),
    [
        (torch.OutOfMemoryError(), DpeError, "out of GPU memory"),
        (MemoryError(), DpeError, "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), DpeError, "out of memory"),
        (RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"), DpeError, "out of memory"),
        (RuntimeError("shape mismatch"), RuntimeError, "shape mismatch"),
    ],
)
def test_only_failed_allocations_are_translated(error, expected_type, expected_text):
    with pytest.raises(expected_type, match=expected_text), translate_memory_errors():
        raise error


def test_no_module_allocates_a_tensor_at_import_time():
    """That would precede `configure_allocator` on Python 3.12, whose imports are eager."""
    names = [module.name for module in pkgutil.walk_packages(dpe_cli.__path__, "dpe_cli.")]
    modules = [importlib.import_module(name) for name in names]
    assert len(modules) > 100
    tensors = [
        f"{module.__name__}.{name}"
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    ]
    assert tensors == []
