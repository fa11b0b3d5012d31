"""Language models: over a model's tokens, for the label search; or over words, for the word search."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from asrtool.lm.cache import compiled
from asrtool.lm.fusion import NgramScorer, ScorerTables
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
    if isinstance(lm, WordLm):
        if not has_word_tokens(tokenizer):
            return lm
        lm = as_tokens(path, lm, tokenizer)
    tables = compiled(path, "scorer", lambda: {"tables": list(ScorerTables.of(lm.ngrams))})["tables"]
    return NgramScorer(*lm, ScorerTables(*tables), device)
