"""The forward and backward pass. On a GPU, its thousands of small kernels run as one CUDA graph."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dpe_cli.training.config import Sample

type Gradients = Sequence[Tensor | None]
"""One gradient for each parameter, or None where the loss does not depend on it."""


@dataclass(frozen=True)
class _CapturedGraph:
    """A graph with the static tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: Sample
    gradients: Gradients


class GraphedBackward:
    """Differentiates losses by `parameters`, with one CUDA graph for each key and batch shape."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._graphs: dict[Hashable, _CapturedGraph] = {}

    def compute_gradients[SampleT: Sample](
        self, compute_loss: Callable[[SampleT], Tensor], batch: SampleT, graph_key: Hashable | None
    ) -> Gradients:
        """Return the gradients of `compute_loss(batch)`. The next call may overwrite them.

        `graph_key` is the result of `TrainingStrategy.get_graph_key`. If it is None, or `batch` is
        on the CPU, the pass runs eagerly.
        """
        if graph_key is None or not batch.ground_truth.is_cuda:
            return self._differentiate(compute_loss(batch))
        key = graph_key, *(tensor.shape for tensor in batch)
        with torch.cuda.device(batch.ground_truth.device):
            if key not in self._graphs:
                self._graphs[key] = self._capture_graph(compute_loss, batch)
            captured = self._graphs[key]
            for static_input, tensor in zip(captured.inputs, batch, strict=True):
                static_input.copy_(tensor)
            captured.graph.replay()
        return captured.gradients

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """The stream of all captures. Graphs share a memory pool only if they share the stream."""
        return torch.cuda.Stream()  # type: ignore[no-untyped-call]

    def _differentiate(self, loss: Tensor) -> Gradients:
        return torch.autograd.grad(loss, self._parameters, allow_unused=True)

    def _capture_graph[SampleT: Sample](
        self, compute_loss: Callable[[SampleT], Tensor], batch: SampleT
    ) -> _CapturedGraph:
        inputs = type(batch)(*(tensor.clone() for tensor in batch))
        graph, stream = torch.cuda.CUDAGraph(), self._stream
        stream.wait_stream(torch.cuda.current_stream())
        # The warm-up lets cuFFT and cuDNN create their plans, which a capture does not allow.
        with torch.cuda.stream(stream):
            self._differentiate(compute_loss(inputs))
        pool = next((captured.graph.pool() for captured in self._graphs.values()), None)
        # The data loader's thread continues to pin memory during the capture.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            gradients = self._differentiate(compute_loss(inputs))
        return _CapturedGraph(graph, inputs, gradients)
