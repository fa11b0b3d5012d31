"""Saving where a decoder looked while it read a transcript."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.errors import UserError
from asrtool.files import file_name
from asrtool.inference.pictures import draw_attention
from asrtool.tensors import pad


@torch.no_grad()
def save_attention(
    system: System, name: str, features: Tensor, tokens: Sequence[int], directory: Path
) -> Path:
    """Write NAME.png, and NAME.npy of [heads, tokens + 1, frames], for features [T, F]. Returns the first."""
    model, decoder = system.model, system.config.model.decoder
    assert model.decoder and decoder
    if not model.output_lengths(torch.tensor([len(features)])):
        raise UserError(f"{name}: too short to give one encoder frame, so there is nothing to draw")
    encoded = model.encode(pad([features]).to(model.device))
    targets = pad([torch.tensor(tokens, dtype=torch.long)]).to(model.device)
    weights = model.decoder.attention_maps(encoded, targets)[0, :, : len(tokens) + 1, : encoded.lengths[0]]

    titles = [f"head {head + 1}" for head in range(len(weights))]
    if decoder.kind == "transformer":
        titles = [f"layer {n + 1}, {head}" for n in range(decoder.layers) for head in titles[: decoder.heads]]
    labels = [system.tokenizer.pieces[token] for token in tokens] + ["<end>"]
    stem = file_name(name)
    draw_attention(
        weights.cpu().numpy(), titles, labels, system.encoder_frame_seconds, name, directory / f"{stem}.png"
    )
    np.save(directory / f"{stem}.npy", weights.cpu().numpy())
    return directory / f"{stem}.png"
