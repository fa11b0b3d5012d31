"""Where known tokens fall in one utterance, by the cross-attention of a decoder that reads them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.models.transformer import TransformerDecoder
from asrtool.search.alignment import BestPath, align_ctc
from asrtool.tensors import Padded

SHARPEST_HEADS = 10  # stand in for the alignment heads of a model that lists none
SMOOTHING_FRAMES = 5
LEAST_ATTENTION = 0.5  # a token takes the frames that get this share of its peak; the others are pauses


def align_by_attention(
    decoder: TransformerDecoder, frames: Tensor, audible: int, prompt: Sequence[int], tokens: Sequence[int]
) -> BestPath | None:
    """frames [T, D] are the encoder's, of which all but the first `audible` only fill its window.

    Scores compare texts for the same frames. None when the tokens are too many.
    """
    vocabulary = decoder.vocabulary
    inputs = torch.tensor([vocabulary.start, *prompt, *tokens], device=frames.device)
    if len(inputs) > (decoder.max_positions or len(inputs)):
        return None
    logits, maps = _read(decoder, frames, inputs, audible)
    wanted = F.pad(inputs[1:], (0, 1), value=vocabulary.end)
    text_logits = logits[:, : decoder.prompt.never_from if decoder.prompt else None].float()
    log_probs = -F.cross_entropy(text_logits[len(prompt) :], wanted[len(prompt) :], reduction="none")
    # Each token is a label of its own, so CTC's alignment keeps their order, and its blank takes the pauses.
    scores = F.pad(_share_of_peak(maps)[len(prompt) : -1].T, (1, 0), value=LEAST_ATTENTION)
    if not (path := align_ctc(scores.cpu().numpy(), range(1, len(tokens) + 1), blank=0)):
        return None
    spans = zip(path.spans, log_probs.exp().tolist(), strict=False)
    # A decoder can leave out a sentence at little cost, so a text also earns the frames that it covers.
    score = float(log_probs.sum()) + path.score
    return BestPath([span._replace(probability=own) for span, own in spans], score)


def _read(decoder: TransformerDecoder, frames: Tensor, inputs: Tensor, audible: int) -> tuple[Tensor, Tensor]:
    """Logits [U, V], and the weights [heads, U, audible] of the heads that follow the speech."""
    listed = decoder.prompt.alignment_heads if decoder.prompt else ()
    encoded, kept = Padded(frames[None], torch.tensor([len(frames)])), []
    for layer, both in enumerate(decoder.layer_outputs(encoded, inputs[None])):
        output, weights = both[0][0], both[1][0, ..., :audible].float()
        if listed:
            kept.append(weights[[head for own, head in listed if own == layer]])
        elif layer >= len(decoder.blocks) // 2:
            kept = [_sharpest(torch.cat([*kept, weights]))]
    return decoder.logits(output), torch.cat(kept)


def _sharpest(maps: Tensor) -> Tensor:
    """Those that give each token a few frames, and each frame a few tokens."""
    sharpness = maps.norm(dim=2).sum(1) + maps.norm(dim=1).sum(1)
    return maps[sharpness.topk(min(SHARPEST_HEADS, len(maps))).indices]


def _share_of_peak(maps: Tensor) -> Tensor:
    """[heads, U, T] -> [U, T]: each token's attention, smoothed, as a share of its highest."""
    mean = F.normalize(maps, p=1, dim=2).mean(0)
    smooth = F.avg_pool1d(mean, SMOOTHING_FRAMES, 1, SMOOTHING_FRAMES // 2, count_include_pad=False)
    return F.normalize(smooth, p=torch.inf, dim=1)
