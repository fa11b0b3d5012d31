"""CUDA graphs. Python takes longer to launch a deep stack's small kernels than a GPU takes to run them."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors
from torch.cuda import CUDAGraph
from torch.utils._pytree import tree_flatten, tree_unflatten

from asrtool.models.encoder import Encoder
from asrtool.tensors import Padded

MOST_SHAPES = 256


@dataclass(frozen=True)
class _Recording:
    """Two graphs, and the tensors that they read and write."""

    forward: CUDAGraph
    backward: CUDAGraph
    inputs: list[Tensor]
    output: Tensor
    output_gradient: Tensor
    input_gradient: Tensor


class CudaGraphs:
    """Takes over the training passes of an encoder or a decoder, whose first argument is `Padded` frames.

    A shape runs as usual the first time, is recorded the second time, and is replayed from then on. All
    recordings share their memory, so each forward pass must have its backward pass before the next.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module, self.plain = module, module.forward
        self.weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        # All shapes write their gradients here.
        self.gradients = torch.cat([x.detach().flatten() for x in self.weights.values()])
        torch.cuda.set_device(self.gradients.device)
        # Graphs of one stream share a cuBLAS workspace, which goes with the first of them to be freed
        # (pytorch/pytorch#193402). So these, which are freed together, have a stream to themselves.
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.seen: set[tuple[Any, ...]] = set()
        self.recordings: dict[tuple[Any, ...], _Recording] = {}
        module.forward = self.forward

    def forward(self, frames: Padded, *others: Any) -> Any:
        if (
            not (self.module.training and torch.is_grad_enabled())
            or torch.cuda.current_stream() == self.stream
        ):
            return self.plain(frames, *others)
        inputs = tree_flatten((frames, *others))[0]
        shape = tuple((x.shape, x.dtype) for x in inputs)
        if shape not in self.recordings:
            if shape not in self.seen or not self._has_room():
                self.seen.add(shape)
                return self.plain(frames, *others)
            self.recordings[shape] = self._record(frames, *others)
        output = _Replay.apply(self, self.recordings[shape], *inputs, *self.weights.values())
        return (
            Padded(output, self.module.output_lengths(frames.lengths))
            if isinstance(self.module, Encoder)
            else output
        )

    def _has_room(self) -> bool:
        """Recordings keep their own memory. Batches that fill much of the GPU keep it busy without them."""
        free = torch.cuda.mem_get_info()[0]
        return len(self.recordings) < MOST_SHAPES and free > 2 * torch.cuda.max_memory_allocated()

    def _record(self, *arguments: Any) -> _Recording:
        device, (given, structure) = self.gradients.device, tree_flatten(arguments)
        # A graph cannot read the host, so the lengths move to the GPU too.
        inputs = [x.detach().to(device, copy=True) for x in given]
        # New leaves on the same memory: autograd has tied the weights themselves to another stream.
        leaves = {name: weight.detach().requires_grad_() for name, weight in self.weights.items()}
        sources = [inputs[0].requires_grad_(), *leaves.values()]
        autocast = partial(
            torch.autocast, "cuda", torch.bfloat16, torch.is_autocast_enabled(), cache_enabled=False
        )

        def run_forward(tensors: dict[str, Tensor]) -> Tensor:
            with device, autocast():
                result = torch.func.functional_call(self.module, tensors, tree_unflatten(inputs, structure))
            return result.values if isinstance(result, Padded) else result

        def run_backward(output: Tensor, gradient: Tensor) -> Tensor:
            with torch.autocast("cuda", enabled=False):
                found = torch.autograd.grad(output, sources, gradient, materialize_grads=True)
            torch.cat([part.flatten() for part in found[1:]], out=self.gradients)
            return found[0]

        gc.collect()  # an earlier model's graph would spoil this one if it were freed during the capture
        # The warm-up makes the stream's workspaces outside the graphs. It must leave no other trace.
        spare_buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), torch.random.fork_rng([device]):
            output = run_forward(leaves | spare_buffers)
            run_backward(output, torch.zeros_like(output))
        del output
        forward, backward = CUDAGraph(), CUDAGraph()
        capture = partial(
            torch.cuda.graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"
        )
        with capture(forward):
            output = run_forward(leaves)
        output_gradient = torch.empty_like(output)
        with capture(backward):
            input_gradient = run_backward(output, output_gradient)
        detached = [x.detach() for x in inputs]
        return _Recording(forward, backward, detached, output.detach(), output_gradient, input_gradient)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, owner: CudaGraphs, recording: _Recording, *tensors: Tensor) -> Tensor:
        context.owner, context.recording = owner, recording
        for place, tensor in zip(recording.inputs, tensors, strict=False):
            place.copy_(tensor, non_blocking=True)
        recording.forward.replay()
        return recording.output.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Sequence[Tensor | None]:
        owner, recording = context.owner, context.recording
        recording.output_gradient.copy_(gradient)
        recording.backward.replay()
        of_inputs = [recording.input_gradient.clone(), *[None] * (len(recording.inputs) - 1)]
        of_weights = _unflatten_dense_tensors(owner.gradients.clone(), list(owner.weights.values()))
        return (None, None, *of_inputs, *of_weights)
