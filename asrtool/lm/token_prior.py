"""How common each of a model's tokens is, in the text that a language model over words stands for."""

from collections import defaultdict

import numpy as np

from asrtool.lm.token_texts import token_texts
from asrtool.lm.words import WordLm
from asrtool.text.normalize import bare_words, caseless, fold_case
from asrtool.text.spelling import Speller

COUNTED_WORDS = 5000
UNIFORM_SHARE = 0.1  # so that no token is very rare


def token_log_priors(lm: WordLm) -> np.ndarray:
    """[V]. It ignores case, and is zero for spaces and punctuation, which the words do not cover."""
    texts, speller = list(map(caseless, token_texts(lm.tokenizer))), Speller(lm.tokenizer)
    counts: dict[str, float] = defaultdict(float)
    for word, probability in lm.likeliest(COUNTED_WORDS).items():
        for token in lm.tokenizer.encode(speller.spell(fold_case(word)).text):
            counts[texts[token]] += probability
    shares = np.array([counts[text] for text in texts]) / (sum(counts.values()) or 1)
    log_priors = np.log((1 - UNIFORM_SHARE) * shares + UNIFORM_SHARE / len(texts))
    return log_priors * [bool(bare_words(text)) for text in texts]
