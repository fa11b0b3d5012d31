"""Searches with a language model, hotwords and an ensemble, against every transcript's exact score."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from asrtool.search.beam import Weighted, beam_search
from asrtool.search.decoding import DECODER_HOTWORD_SHARE, search
from asrtool.search.fusion import Fusion
from asrtool.search.hotwords import HotwordScorer
from asrtool.search.options import DecodeConfig
from asrtool.tensors import Padded
from asrtool.text.tokens import UnitConfig, build_tokenizer
from tests.tiny import LABELS, VOCABULARY, alone, exact_scores, random_frames, tiny_model

pytestmark = pytest.mark.usefixtures("no_grad")


class Bigram:
    def __init__(self, table):
        self.table = table

    def start(self, encoded, beam):
        return torch.full((len(encoded.lengths), beam), VOCABULARY.start)

    def score(self, state, shortlist):
        return self.table[state] if shortlist is None else self.table[state].gather(2, shortlist)

    def advance(self, state, parent, token):
        return token


LM = Bigram((2 * torch.randn(5, 5, generator=torch.Generator().manual_seed(0))).log_softmax(1))
WORDS = build_tokenizer(UnitConfig(kind="word"), ["abc de"])
HOTWORDS = HotwordScorer.build({"de": 99}, WORDS, "word", torch.device("cpu"))  # 2 for token 4


def lm_score(tokens):
    entropy = torch.distributions.Categorical(logits=LM.table).entropy()
    pairs = itertools.pairwise((VOCABULARY.start, *tokens, VOCABULARY.end))
    return sum(min(0, float(LM.table[last, token] + entropy[last])) for last, token in pairs)


def exact(members, index, transcripts, boost):
    scores = torch.tensor([0.6 * lm_score(tokens) + boost * 2 * tokens.count(4) for tokens in transcripts])
    for model, encoded in members:
        for name, weight in model.head_weights(0.3).items():
            scores += weight / len(members) * exact_scores(model, name, alone(encoded, index), transcripts)
    return sorted(zip(scores.tolist(), transcripts, strict=True), reverse=True)


def fuse(models, **options):
    members = [
        (tiny_model(*heads.split("+"), seed=n), random_frames([4, 3], 8, seed=n))
        for n, heads in enumerate(models)
    ]
    fusion = Fusion(LM, hotwords=HOTWORDS, ensemble=tuple(model for model, _ in members[1:]))
    config = DecodeConfig(lm_weight=0.6, **options)
    return members, search(*members[0], config, fusion, [encoded for _, encoded in members[1:]])


@pytest.mark.parametrize(
    "models",
    [
        ["ctc"],
        ["transformer"],
        ["transducer_lstm"],
        ["ctc+transformer"],
        ["ctc", "ctc"],
        ["ctc", "ctc+rnn_add"],
    ],
    ids=" ".join,
)
def test_a_wide_beam_equals_exhaustive_search(models):
    members, lists = fuse(models, beam=108, nbest=3)
    for index, found in enumerate(lists):
        transcripts = [tokens for n in range(5 - index) for tokens in itertools.product(LABELS, repeat=n)]
        expected = exact(
            members, index, transcripts, DECODER_HOTWORD_SHARE if models == ["transformer"] else 1
        )[:3]
        assert [(pytest.approx(h.score, abs=2e-2), h.tokens) for h in found] == expected


@pytest.mark.parametrize("count", [1, 2])
def test_rescoring_keeps_the_fused_scores_whole(count):
    members, lists = fuse(["ctc+transformer"] * count, search="rescore", beam=6, nbest=6)
    for index, found in enumerate(lists):
        expected = exact(members, index, [h.tokens for h in found], 1)
        assert [(pytest.approx(h.score, abs=1e-4), h.tokens) for h in found] == expected


def test_without_ctc_a_word_lm_ranks_the_whole_beam():
    model, encoded = tiny_model("transformer"), random_frames([9], 8)
    last = search(model, encoded, DecodeConfig(beam=6, nbest=6))[0][-1]
    wanted = WORDS.decode(last.tokens)
    lm = SimpleNamespace(tokenizer=WORDS, log_probs=lambda texts: [-1 if t == wanted else -99 for t in texts])
    lm.check_language = list
    fusion = Fusion(word_lm=lm)
    ((found,),) = search(model, encoded, DecodeConfig(beam=6, lm_weight=0.5), fusion)
    assert (found.tokens, found.score) == (last.tokens, pytest.approx(last.score - 0.5))


def best_of(*scorers, most=1):
    encoded = Padded(torch.zeros(1, 1, 1), torch.tensor([1]))
    ((found,),) = beam_search(encoded, scorers, VOCABULARY, torch.tensor([0]), torch.tensor([most]), 2)
    return found.tokens


def test_the_search_waits_for_a_bonus():
    table = torch.full((5, 5), -9.0)
    table[2, 2], table[2, 3], table[3, 4], table[4, 2] = -0.5, -1, -0.1, -0.1
    assert best_of(Weighted(Bigram(table), 1), Weighted(HOTWORDS, 1, 4, headroom=2), most=2) == (3, 4)


def test_a_language_model_does_not_crowd_the_audio_out_of_the_shortlist():
    audio, lm = (
        Bigram(torch.tensor([[-9, -9, end, a, b]] * 5)) for end, a, b in ((-9, 0.0, -4), (0, -2.0, 0))
    )
    audio.table[3:, VOCABULARY.end] = 0
    assert best_of(Weighted(audio, 0.1, stands_in=0.9), Weighted(lm, 0.5), Weighted(audio, 0.9, 1)) == (3,)
