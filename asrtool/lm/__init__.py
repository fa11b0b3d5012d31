"""Language models: over a model's tokens, to fuse in the beam search; or over words, to rescore with."""

from pathlib import Path

import torch

from asrtool.data.tokens import Tokenizer
from asrtool.lm.fusion import NgramScorer
from asrtool.lm.neural import load_neural
from asrtool.lm.spelling import has_word_tokens
from asrtool.lm.units import as_tokens, load_ngrams
from asrtool.lm.words import WordLm
from asrtool.search.beam import Scorer

__all__ = ["TokenLm", "WordLm", "load_lm"]

TokenLm = Scorer  # its scores are natural logarithms, all finite, and its end token is </s>


def load_lm(path: Path, tokenizer: Tokenizer, device: torch.device) -> TokenLm | WordLm:
    """An ARPA file, or a neural model's directory. One that was made for other tokens is refused."""
    if path.is_dir():
        return load_neural(path, tokenizer, device)
    lm = load_ngrams(path, tokenizer)
    if not isinstance(lm, WordLm):
        return NgramScorer(*lm, device)
    return NgramScorer(*as_tokens(path, lm, tokenizer), device) if has_word_tokens(tokenizer) else lm
