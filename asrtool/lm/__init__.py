"""Language models: over a model's tokens, to fuse in the beam search; or over words, to rescore with."""

from pathlib import Path

import torch

from asrtool.data.tokens import Tokenizer
from asrtool.errors import UserError
from asrtool.lm.arpa import UNSEEN, read_arpa
from asrtool.lm.fusion import NgramScorer
from asrtool.lm.spelling import has_word_tokens
from asrtool.lm.units import REMEDY, SPECIAL, is_over_tokens, token_names
from asrtool.lm.words import WordLm
from asrtool.search.beam import Scorer

__all__ = ["TokenLm", "WordLm", "load_lm"]

TokenLm = Scorer  # its scores are natural logarithms, all finite, and its end token is </s>


def load_lm(path: Path, tokenizer: Tokenizer, device: torch.device) -> TokenLm | WordLm:
    """An ARPA file, or a neural model's directory. One that was made for other tokens is refused."""
    ngrams, unit = read_arpa(path)
    names = token_names(tokenizer)
    if is_over_tokens(path, ngrams, unit, tokenizer):
        ids = {word: index for index, word in enumerate(ngrams.words)}
        return NgramScorer(ngrams, [ids.get(name, ids[UNSEEN]) for name in names], device)
    words = WordLm(ngrams)
    if not has_word_tokens(tokenizer):
        return words
    known = [words.id_of(name) != words.unseen for name in names if name not in SPECIAL]
    if 2 * sum(known) < min(len(known), len(set(ngrams.words) - SPECIAL)):
        raise UserError(f"{path}: it has only {sum(known)} of the model's {len(known)} words; {REMEDY}")
    return NgramScorer(ngrams, [words.id_of(name) for name in names], device)
