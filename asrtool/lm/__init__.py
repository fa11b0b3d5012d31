"""Language models: over a model's tokens, to fuse in the beam search; or over words, to rescore with."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from asrtool.lm.fusion import NgramScorer
from asrtool.lm.neural import load_neural
from asrtool.lm.units import as_tokens, load_ngrams
from asrtool.lm.words import WordLm
from asrtool.text.spelling import has_word_tokens

if TYPE_CHECKING:
    from asrtool.search.beam import Scorer
from asrtool.text.tokens import Tokenizer

__all__ = ["WordLm", "load_lm"]


def load_lm(path: Path, tokenizer: Tokenizer, device: torch.device) -> "Scorer | WordLm":
    """An ARPA file, or a neural model's directory. One that was made for other tokens is refused."""
    if path.is_dir():
        return load_neural(path, tokenizer, device)
    lm = load_ngrams(path, tokenizer)
    if not isinstance(lm, WordLm):
        return NgramScorer(*lm, device)
    return NgramScorer(*as_tokens(path, lm, tokenizer), device) if has_word_tokens(tokenizer) else lm
