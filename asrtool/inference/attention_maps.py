"""Saving where a decoder looked while it read a transcript."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.data.datadir import Utterance
from asrtool.errors import UserError
from asrtool.files import file_name
from asrtool.inference.engine import Engine
from asrtool.inference.pictures import draw_attention
from asrtool.tensors import pad


def plot_utterance(engine: Engine, utterance: Utterance, reference: bool, directory: Path) -> Path:
    """`save_attention` for the utterance's own text with `reference`, and else for what the model hears."""
    reader, text = engine.reader, utterance.text
    if reader.count_frames(utterance) > engine.segmenter.whole:
        raise UserError(
            f"{utterance.id}: longer than {engine.segmenter.whole * reader.frame_seconds:g} s, the most that "
            "this model decodes in one piece; cut it with a `segments` file"
        )
    if not reference:
        (heard,) = engine.transcribe_batch([utterance])
        if isinstance(heard, UserError):
            raise heard
        text = heard.text
    if text is None:
        raise UserError(f"{utterance.id}: --reference needs a data directory with a text file")
    system = engine.system
    return save_attention(system, utterance.id, reader.read(utterance), system.targets(text), directory)


@torch.no_grad()
def save_attention(
    system: System, name: str, features: Tensor, tokens: Sequence[int], directory: Path
) -> Path:
    """Write NAME.png, and NAME.npy of [heads, tokens + 1, frames], for features [T, F]. Returns the first."""
    model = system.model
    assert model.decoder
    if not model.output_lengths(torch.tensor([len(features)])):
        raise UserError(f"{name}: too short to give one encoder frame, so there is nothing to draw")
    encoded = model.encode(pad([features]).to(model.device))
    targets = pad([torch.tensor(tokens, dtype=torch.long)]).to(model.device)
    weights = model.decoder.attention_maps(encoded, targets)[0, :, : len(tokens) + 1, : encoded.lengths[0]]

    layers = model.decoder.attention_layers
    titles = [f"head {head + 1}" for head in range(len(weights) // layers)]
    if layers > 1:
        titles = [f"layer {layer + 1}, {head}" for layer in range(layers) for head in titles]
    labels = [system.tokenizer.pieces[token] for token in tokens] + ["<end>"]
    stem = file_name(name)
    draw_attention(
        weights.cpu().numpy(), titles, labels, system.encoder_frame_seconds, name, directory / f"{stem}.png"
    )
    np.save(directory / f"{stem}.npy", weights.cpu().numpy())
    return directory / f"{stem}.png"
