"""ARPA files that asrtool did not write, and their scores by the definition."""

import math
import random

import torch

from asrtool.search.beam import score_transcripts
from asrtool.tensors import Padded, pad

CPU = torch.device("cpu")


def random_table(sentences, order, seed=0, dropped=0.0):
    """{n-gram: (log10 probability, back-off)} of split sentences. Dropping some is like pruning."""
    chance, table = random.Random(seed), {("<unk>",): (-6, 0)}
    for length in range(1, order + 1):
        for words in (("<s>", *words, "</s>") for words in sentences):
            for start in range(len(words) - length + 1):
                backoff = round(chance.uniform(-1, 0.3), 4) if length < order else 0
                table.setdefault(words[start : start + length], (round(chance.uniform(-3, 0), 4), backoff))
    return {gram: values for gram, values in table.items() if len(gram) == 1 or chance.random() >= dropped}


def arpa_text(table):
    levels = [[gram for gram in table if len(gram) == n] for n in range(1, max(map(len, table)) + 1)]
    lines = ["\\data\\", *(f"ngram {n}={len(grams)}" for n, grams in enumerate(levels, 1))]
    for n, grams in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for gram in grams:
            log_prob, backoff = table[gram]
            lines.append(f"{log_prob}\t{' '.join(gram)}" + (f"\t{backoff}" if backoff else ""))
    return "\n".join([*lines, "", "\\end\\", ""])


def by_definition(table, words):
    def after(context, word):
        if (*context, word) in table:
            return table[(*context, word)][0]
        return table.get(context, (0, 0))[1] + after(context[1:], word)

    closed = ("<s>", *(word if (word,) in table else "<unk>" for word in words), "</s>")
    return math.log(10) * sum(after(closed[:place], closed[place]) for place in range(1, len(closed)))


def no_audio(count):
    return Padded(torch.zeros(count, 1, 1), torch.ones(count, dtype=torch.long))


def fused_scores(scorer, tokenizer, sentences):
    """What a beam search would get for each sentence."""
    tokens = pad([torch.tensor(tokenizer.encode(sentence), dtype=torch.long) for sentence in sentences])
    return score_transcripts(scorer, no_audio(len(sentences)), tokens, tokenizer.vocabulary.end).tolist()


def pieces(tokenizer, sentence):
    return tuple(tokenizer.pieces[token] for token in tokenizer.encode(sentence))
