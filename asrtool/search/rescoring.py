"""The word search's second pass, in which other heads and a language model over tokens score its lists."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asrtool.lm.neural import NeuralLm
from asrtool.models.model import Model
from asrtool.search.beam import Scorer, score_transcripts
from asrtool.search.fusion import Fusion
from asrtool.search.options import DecodeConfig
from asrtool.search.words import ScoredTokens
from asrtool.tensors import Padded, pad
from asrtool.text.tokens import Tokenizer

RESCORED = 50  # transcripts of each utterance

Member = tuple[Model, Padded]  # a model of an ensemble, and its encoder's output


def has_second_pass(model: Model, config: DecodeConfig, fusion: Fusion) -> bool:
    return bool(fusion.ensemble) or len(config.head_weights(model)) > 1 or fusion.token_lm is not None


def second_pass(
    members: Sequence[Member],
    row: int,
    found: list[ScoredTokens],
    leader: str,
    tokenizer: Tokenizer,
    config: DecodeConfig,
    fusion: Fusion,
) -> list[float]:
    """The full scores of the transcripts that the first model's head `leader` found for one row."""
    if not found:
        return []
    device = members[0][0].device
    # Decoders and language models know a text only in the tokens that they were trained on.
    spelt = (tokenizer.encode(tokenizer.decode(each.tokens)) for each in found)
    targets = pad([torch.tensor(tokens, dtype=torch.long) for tokens in spelt]).to(device)
    own, lm, bonus = torch.tensor([(each.acoustic, each.lm, each.bonus) for each in found], device=device).T
    acoustic = torch.zeros_like(own)
    for place, (model, encoded) in enumerate(members):
        frames = encoded.values[row, : encoded.lengths[row]]
        repeated = Padded(frames.expand(len(found), -1, -1), encoded.lengths[row].expand(len(found)))
        for name, weight in config.head_weights(model).items():
            log_probs = own if (place, name) == (0, leader) else _by_head(model, name, repeated, targets)
            acoustic += weight / len(members) * log_probs
    if fusion.token_lm is not None:
        by_tokens = _by_lm(fusion.token_lm, repeated, targets, tokenizer.vocabulary.end)
        lm = torch.lerp(lm, config.lm_weight * by_tokens, config.token_lm_share if fusion.word_lm else 1.0)
    return (acoustic + lm + bonus).tolist()


def _by_head(model: Model, name: str, encoded: Padded, targets: Padded) -> Tensor:
    """[B]: each transcript's log-probability."""
    if model.decoder and name == "decoder":
        return -model.decoder.loss(encoded, targets, smooth=False)
    return -getattr(model, name).loss(encoded, targets)


def _by_lm(lm: Scorer, encoded: Padded, targets: Padded, end: int) -> Tensor:
    """[B]. A neural model reads all the tokens at once."""
    return -lm.losses(targets) if isinstance(lm, NeuralLm) else score_transcripts(lm, encoded, targets, end)
