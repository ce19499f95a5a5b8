import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dpe_cli.training.cuda_graph import GraphedBackward
from dpe_cli.training.data import move_to_device
from tests.helpers import requires_cuda

GRAPHED_TASK_NAMES = ["deblur", "inpaint", "sr"]

HOST_TRANSFER_OPERATIONS = {"_local_scalar_dense", "lift_fresh", "nonzero"}
"""The operations that read a scalar, create a tensor from host data, or have a dynamic shape."""


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        self.names.add(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


def record_operations(config, model, batch, step):
    """Return the operations of a forward and backward pass, after a warm-up as in a capture."""
    config.compute_loss(model, batch, step, 100)
    with OperationRecorder() as recorder:
        config.compute_loss(model, batch, step, 100).backward()
    return recorder.names


@pytest.mark.parametrize("step", [1, 99])
@pytest.mark.parametrize("task_name", GRAPHED_TASK_NAMES)
def test_graphed_step_has_no_host_transfer(load_training_case, task_name, step):
    config, batch, model = load_training_case(task_name, step, patch_size=32)
    assert config.get_graph_key(batch, step, 100) is not None
    names = record_operations(config, model, batch, step)
    assert "convolution_backward" in names
    assert not names & HOST_TRANSFER_OPERATIONS


def test_known_sampling_kernel_disables_the_graph(load_training_case):
    config, batch, model = load_training_case("sr", 10, patch_size=32)
    assert record_operations(config, model, batch, 10) & HOST_TRANSFER_OPERATIONS
    assert config.get_graph_key(batch, 10, 100) is None


@requires_cuda
@pytest.mark.parametrize("task_name", GRAPHED_TASK_NAMES)
def test_replayed_gradients_match_eager_gradients(load_training_case, task_name):
    config, _, model = load_training_case(task_name, 0)
    backward = GraphedBackward(list(model.cuda().parameters()))

    def compute_loss(batch):
        return config.compute_stage_errors(model, batch).sum()

    def compute_flat_gradient(batch, graph_key):
        gradients = backward.compute_gradients(compute_loss, batch, graph_key)
        return torch.cat([gradient.flatten() for gradient in gradients])

    for step in (1, 0, 16, 6, 1):
        batch = move_to_device(load_training_case(task_name, step)[1], torch.device("cuda"))
        replayed, eager = (compute_flat_gradient(batch, key) for key in (True, None))
        assert torch.cosine_similarity(replayed, eager, dim=0) > 0.99
