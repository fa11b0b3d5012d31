"""Making a plain model fast on its device. Its weights, their names and its results stay as they are."""

from torch import nn

from asrtool.models.layers import Blocks
from asrtool.models.model import Model
from asrtool.runtime.cuda_graphs import CudaGraphs


def accelerate_training(model: nn.Module, *, cuda_graphs: bool = False, checkpointing: bool = False) -> None:
    """Call it once, when the model is on its device and its frozen weights are frozen."""
    if checkpointing:
        for module in model.modules():
            if isinstance(module, Blocks):
                module.recompute = True
    elif cuda_graphs and isinstance(model, Model) and model.device.type == "cuda":
        for part in (model.encoder, model.decoder):
            if part and part.capturable and any(weight.requires_grad for weight in part.parameters()):
                CudaGraphs(part)
