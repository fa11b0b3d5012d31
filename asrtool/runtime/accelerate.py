"""Making a plain model fast on the device that it is on. Its weights, their names and its results stay."""

import torch
from torch import nn

from asrtool.attention.multihead import DotProductAttention
from asrtool.attention.recurrent import AdditiveScore
from asrtool.models.conformer import MacaronEncoder
from asrtool.models.granite import GraniteEncoder
from asrtool.models.layers import Blocks, MaskedBatchNorm, TimeConv
from asrtool.models.model import Model
from asrtool.models.rnn_encoder import RnnLayer
from asrtool.models.subsamplers import Stage, Subsampler
from asrtool.models.transformer import TransformerEncoder
from asrtool.models.wav2vec2 import TimeNorm, Wav2Vec2Encoder, WaveformSubsampler
from asrtool.runtime import fast_modules as fast
from asrtool.runtime.cuda_graphs import CudaGraphs

Replacements = dict[type[nn.Module], type[nn.Module]]

EVERYWHERE: Replacements = {
    TimeConv: fast.ImageTimeConv,
    MaskedBatchNorm: fast.PackedBatchNorm,
    Stage: fast.InPlaceStage,
}
ON_CPU: Replacements = EVERYWHERE | {
    Subsampler: fast.ChunkedSubsampler,
    MacaronEncoder: fast.GroupedMacaronEncoder,
    TransformerEncoder: fast.GroupedTransformerEncoder,
    GraniteEncoder: fast.GroupedGraniteEncoder,
    Wav2Vec2Encoder: fast.GroupedWav2Vec2Encoder,
    WaveformSubsampler: fast.RowWaveformSubsampler,
    TimeNorm: fast.FusedTimeNorm,
    RnnLayer: fast.ProjectedRnnLayer,
    DotProductAttention: fast.UnfusedAttention,
    AdditiveScore: fast.ChunkedAdditiveScore,
    nn.Dropout: fast.SplitDrawDropout,
}
ON_GPU: Replacements = EVERYWHERE | {
    TransformerEncoder: fast.UnmaskedTransformerEncoder,
    DotProductAttention: fast.AttentionWithoutCudnn,
}


def accelerate(model: nn.Module) -> None:
    """For decoding. Call it once the model has its device and precision."""
    replace_modules(model, _replacements(model))
    weights = {(weight.device.type, weight.dtype) for weight in model.parameters()}
    if weights == {("cpu", torch.float32)} and torch.backends.cpu.get_cpu_capability() == "AVX512":
        replace_modules(model, {nn.Linear: fast.OneDnnLinear})


def accelerate_training(model: nn.Module, *, cuda_graphs: bool = False, checkpointing: bool = False) -> None:
    """Call it once, when the model is on its device and its frozen weights are frozen."""
    replace_modules(model, _replacements(model))
    if isinstance(model, Model) and isinstance(model.subsampler, Subsampler) and _is_on_avx2(model):
        replace_modules(model.subsampler, {nn.Conv2d: fast.PlanarGradientConv})
    if checkpointing:
        for module in model.modules():
            if isinstance(module, Blocks):
                module.recompute = True
    elif cuda_graphs and isinstance(model, Model) and model.device.type == "cuda":
        for part in (model.encoder, model.decoder):
            if part and part.capturable and any(weight.requires_grad for weight in part.parameters()):
                # In a graph no shape may depend on the lengths.
                replace_modules(part, {fast.PackedBatchNorm: MaskedBatchNorm})
                CudaGraphs(part)


def _is_on_avx2(model: Model) -> bool:
    return model.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _replacements(model: nn.Module) -> Replacements:
    return ON_CPU if next(model.parameters()).is_cpu else ON_GPU


def replace_modules(parent: nn.Module, replacements: Replacements) -> None:
    """Replace each module of exactly a listed class. The new one has the same weights and attributes."""
    for name, child in list(parent.named_children()):
        replace_modules(child, replacements)
        if cls := replacements.get(type(child)):
            replacement = cls.__new__(cls)
            vars(replacement).update(vars(child))
            setattr(parent, name, replacement)
