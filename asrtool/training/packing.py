"""Filling the window of a model that pads every clip to one length, as Whisper does.

A window of several clips costs no more than a window of one, and the model goes on hearing long speech.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System

Clip = tuple[Tensor, Any]  # features [T, F], and the tokens as a list or an array


def pack(clips: Sequence[Clip], system: System) -> list[Clip]:
    """Join neighbours for as long as the model has room for their frames and their tokens."""
    model, packed = system.model, [clips[0]]
    for clip in clips[1:]:
        (first, said_first), (second, said_second) = packed[-1], clip
        features = torch.cat([first, second])
        # By way of the text, which gives one prompt, and a space between the two.
        tokens = system.targets(" ".join(map(system.tokenizer.decode, [said_first, said_second])))
        enough_frames = model.output_lengths(torch.tensor([len(features)])) >= model.frames_needed(tokens)
        if enough_frames and model.has_positions_for(len(features), len(tokens)):
            packed[-1] = features, tokens
        else:
            packed.append(clip)
    return packed
