"""The word search, against every CTC path scored one at a time."""

import dataclasses
import itertools
import math
import re
from collections import defaultdict

import numpy as np
import pytest
import tokenizers as library
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from asrtool.errors import UserError
from asrtool.lm.build import NgramConfig, write_ngrams
from asrtool.lm.neural import LstmLmConfig, NeuralLm, NeuralLmConfig
from asrtool.search.decoding import search
from asrtool.search.fusion import FusionLoader, tunable_weights, with_search_defaults
from asrtool.search.options import DecodeConfig
from asrtool.search.words import Pruning, WordSearch
from asrtool.tensors import Padded, pad
from asrtool.text.imported_tokens import ImportedTokenizer, tokenizer_of_pieces
from asrtool.text.tokens import RESERVED, ImportedConfig, UnitConfig, UnitTokenizer, build_tokenizer
from tests.lm.arpas import CPU, arpa_text, by_definition, fused_scores, random_table
from tests.tiny import alone, exact_scores, random_frames, tiny_model

NO_PRUNING = Pruning(math.inf, math.inf, 2**31, recombine=False)
pytestmark = pytest.mark.usefixtures("no_grad")

SENTENCES = ["A AB B", "BA A", "AB AB BAB A", "B B BA"]
LETTERS = build_tokenizer(UnitConfig(), SENTENCES)
PIECES = tokenizer_of_pieces([*RESERVED, "▁a", "▁", "b", "a", "ab", "▁B", ",▁b"])[1]
TINY = UnitTokenizer(UnitConfig(), [*RESERVED, "A", "B"])  # the vocabulary of the tiny models
WIDE = DecodeConfig(beam=20_000, nbest=5, lm_weight=0.8, word_bonus=0.6, prior_share=0)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def write_and_load(tokenizer, sentences=SENTENCES, phrases=(), order=3, table=None, more=()):
        table = table or random_table([sentence.split() for sentence in sentences], order)
        path = tmp_path_factory.mktemp("words") / "lm.arpa"
        path.write_text("# asrtool 2: words\n" + arpa_text(table), "utf-8")
        return FusionLoader(tokenizer, "char", CPU).load([path, *more], phrases), table

    return write_and_load


def random_log_probs(tokenizer, lengths, seed=0):
    logits = 2 * torch.randn(
        len(lengths), max(lengths), len(tokenizer.pieces), generator=torch.Generator().manual_seed(seed)
    )
    logits[..., 1:3] = -math.inf
    return Padded(logits.log_softmax(2), torch.tensor(lengths))


def run(fusion, log_probs, config=WIDE, pruning=None):
    words = WordSearch(fusion.lexicon, config, pruning or Pruning.of(config), fusion.hotwords)
    return words.finish(words.feed(words.start(len(log_probs.lengths)), log_probs))


def lm_log_prob(table, words):
    """A word that the table lacks is as likely as its rarest, times 0.1 for each letter."""
    rarest = min(values[0] for gram, values in table.items() if len(gram) == 1)
    letters = sum(len(word) for word in words if (word,) not in table)
    return by_definition(table | {("<unk>",): (rarest, 0)}, words) - math.log(10) * letters


def brute_force(tokenizer, log_probs, token_bonuses):
    """{text: the log of the sum over its paths}"""
    sums = defaultdict(float)
    for path in itertools.product([0, *range(3, len(tokenizer.pieces))], repeat=len(log_probs)):
        tokens = [token for token, _ in itertools.groupby(path) if token]
        score = sum(row[token] for row, token in zip(log_probs, path, strict=True))
        sums[words_of(tokenizer, tokens)] += math.exp(score + sum(token_bonuses[tokens]))
    return {words: math.log(total) for words, total in sums.items()}


def words_of(tokenizer, tokens):
    return tuple(re.findall(r"\w+", tokenizer.decode(tokens).upper()))


def assert_best(found, tokenizer, scores):
    expected = sorted(((score, words) for words, score in scores.items()), reverse=True)[: WIDE.nbest]
    assert [
        (pytest.approx(each.score, abs=1e-4), words_of(tokenizer, each.tokens)) for each in found
    ] == expected


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize(("tokenizer", "frames"), [(LETTERS, 6), (PIECES, 4)], ids=["letters", "pieces"])
def test_with_no_pruning_it_equals_brute_force(load, tokenizer, frames, order):
    (fusion, table), log_probs = load(tokenizer, order=order), random_log_probs(tokenizer, [frames, 2, 1])
    config = WIDE.model_copy(update={"prior_share": 0.5, "penalty": -0.3})
    token_bonuses = -0.3 - 0.8 * 0.5 * fusion.lexicon.token_log_priors
    for found, values, length in zip(run(fusion, log_probs, config, NO_PRUNING), *log_probs, strict=True):
        heard = brute_force(tokenizer, values[:length].tolist(), token_bonuses)
        scores = {words: s + 0.8 * lm_log_prob(table, words) + 0.6 * len(words) for words, s in heard.items()}
        assert_best(found, tokenizer, scores)


def test_text_without_spaces_gets_its_best_division_into_words(load):
    tokenizer = UnitTokenizer(UnitConfig(), [*RESERVED, "天", "气", "天气"])
    fusion, table = load(tokenizer, ["天气 天", "气 天天 天气", "天气天 气"])
    log_probs = random_log_probs(tokenizer, [4])

    def best_division(text):
        joints = itertools.product(["", " "], repeat=max(len(text) - 1, 0))
        divisions = ("".join(map(str.__add__, text, [*gaps, ""])).split() for gaps in joints)
        return max(0.8 * lm_log_prob(table, words) + 0.6 * len(words) for words in divisions)

    heard = brute_force(tokenizer, log_probs.values[0].tolist(), np.zeros(6))
    scores = {words: score + best_division("".join(words)) for words, score in heard.items()}
    assert_best(run(fusion, log_probs, pruning=NO_PRUNING)[0], tokenizer, scores)


@pytest.fixture(scope="module")
def with_hotword(load):
    return load(PIECES, phrases=("abba b",))[0]


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.integers(0, 6), min_size=3, max_size=3), min_size=1, max_size=4), st.integers(0, 99)
)
def test_chunks_of_a_batch_give_what_each_utterance_gives_whole_and_alone(with_hotword, chunks, seed):
    config, sizes = DecodeConfig(beam=6, nbest=4), torch.tensor(chunks)
    log_probs = random_log_probs(PIECES, sizes.sum(0).tolist(), seed)
    words = WordSearch(with_hotword.lexicon, config, Pruning.of(config), with_hotword.hotwords)
    state = words.start(3)
    for size, stop in zip(sizes, sizes.cumsum(0), strict=True):
        chunk = pad([row[b - n : b] for row, n, b in zip(log_probs.values, size, stop, strict=True)])
        words.finish(state), words.feed(state, chunk)  # neither may change the state
        state = words.feed(state, chunk)
    assert words.finish(state) == [run(with_hotword, alone(log_probs, row), config)[0] for row in range(3)]


def clear_frames(tokenizer, *frames):
    """Each frame is {piece: probability}, and a blank follows it."""
    probs = torch.full((1, 2 * len(frames), len(tokenizer.pieces)), 1e-30)
    probs[0, 1::2, 0] = 1
    for place, frame in enumerate(frames):
        for piece, probability in frame.items():
            probs[0, 2 * place, tokenizer.pieces.index(piece)] = probability
    return Padded(probs.log(), torch.tensor([2 * len(frames)]))


def test_the_lattice_gives_back_what_recombination_dropped(load):
    fusion, _ = load(LETTERS, order=2)
    frames = [frame for p in (0.6, 0.3, 0.55, 0.8, 0.4) for frame in ({"A": p, "B": 1 - p}, {"<space>": 1})]
    log_probs, config = (
        clear_frames(LETTERS, *frames),
        WIDE.model_copy(update={"nbest": 20, "lm_weight": 0.2}),
    )
    (exact,) = run(fusion, log_probs, config, Pruning(50, 20, 9, recombine=False))
    (found,) = run(
        fusion, log_probs, config.model_copy(update={"beam": 4}), Pruning(50, 20, 9, recombine=True)
    )
    assert [(each.tokens, pytest.approx(each[1:])) for each in found] == [(e.tokens, e[1:]) for e in exact]


def best_text(fusion, *frames):
    tokenizer = fusion.word_lm.tokenizer
    ((found,),) = run(fusion, clear_frames(tokenizer, *frames), DecodeConfig(beam=200, lm_weight=0.7))
    return tokenizer.decode(found.tokens)


def test_an_unknown_word_is_written_if_it_is_clear_or_a_hotword(load):
    table = {("<s>",): (-99, 0), ("</s>",): (-1, 0), ("AB",): (-1, 0), ("B",): (-2, 0)}
    plain, favouring = (load(LETTERS, table=table, phrases=phrases)[0] for phrases in ((), ("abba", "ж")))
    unsure = {"A": 1}, {"B": 1}, {"B": 0.4, "<blank>": 0.6}, {"A": 0.4, "<blank>": 0.6}
    assert best_text(plain, *({letter: 1} for letter in "ABBA")) == "ABBA"
    assert (best_text(plain, *unsure), best_text(favouring, *unsure)) == ("AB", "ABBA")


def test_the_model_chooses_case_and_punctuation_and_the_context_a_words_form(load):
    table = {("<s>",): (-99, 0), ("</s>",): (-1, 0), ("a",): (-1, 0), ("B",): (-5, 0), ("b",): (-4, 0)}
    fusion, _ = load(PIECES, table=table | {("ab",): (-2, 0), ("a", "B"): (-0.1, 0)})
    assert best_text(fusion, {"▁a": 1}, {"b": 0.6, ",▁b": 0.3, "▁B": 0.1}) == "a, b"
    assert best_text(fusion, {"▁a": 1}, {"b": 0.6, ",▁b": 0.1, "▁B": 0.3}) == "a B"


def test_a_word_may_hold_a_hyphen_and_a_token_part_of_a_character(load):
    pieces = [*RESERVED, "▁a", "-", "b", "<0xD0>", "<0xB6>", "<0xB7>"]
    inner = library.Tokenizer(library.models.Unigram([(piece, -1.0) for piece in pieces], 1))
    inner.decoder = library.decoders.Sequence([library.decoders.ByteFallback(), library.decoders.Metaspace()])
    inner.pre_tokenizer = library.pre_tokenizers.Metaspace()
    tokenizer = ImportedTokenizer(ImportedConfig(blank=0, start=2, end=2), inner)
    fusion, table = load(tokenizer, ["a-b a ab abb", "aж"])
    assert best_text(fusion, {"▁a": 1}, {"<0xD0>": 1}, {"<0xB6>": 0.4, "<0xB7>": 0.6}) == "aж"
    found = run(fusion, clear_frames(tokenizer, {"▁a": 1}, {"-": 1}, {"b": 1}))[0][0]
    assert found.lm == pytest.approx(0.8 * by_definition(table, ["a-b"]), abs=1e-4)


def test_frames_that_are_not_numbers_cost_only_their_utterance(load):
    fusion, log_probs = load(LETTERS)[0], random_log_probs(LETTERS, [5, 5])
    log_probs.values[0, 2] = math.nan
    assert run(fusion, log_probs) == [[], *run(fusion, alone(log_probs, 1))]
    assert run(fusion, alone(log_probs, 0)) == [[]]
    encoded = random_frames([4, 3], 8)
    encoded.values[0] = math.nan
    lists = search(tiny_model("ctc", "transformer"), encoded, DecodeConfig(), load(TINY)[0])
    assert list(map(len, lists)) == [0, 1]


@pytest.mark.parametrize("heads", ["ctc", "ctc+transformer", "ctc+transducer_lstm", "ctc ctc+rnn_add"])
def test_other_heads_and_a_token_lm_rescore_the_list(load, tmp_path, heads):
    write_ngrams(["AB", "BBA"], TINY, NgramConfig(order=2), tmp_path / "tokens.arpa")
    members = [
        (tiny_model(*names.split("+"), seed=n), random_frames([4, 3], 8, seed=n))
        for n, names in enumerate(heads.split())
    ]
    both, _ = load(TINY, more=[tmp_path / "tokens.arpa"])
    neural = NeuralLm(NeuralLmConfig(model=LstmLmConfig(dim=8)), TINY.vocabulary).eval()
    token_lm = neural if heads == "ctc" else both.token_lm
    fusion = dataclasses.replace(both, token_lm=token_lm, ensemble=tuple(model for model, _ in members[1:]))
    config = WIDE.model_copy(update={"token_lm_share": 0.25, "nbest": 50})
    lists = search(*members[0], config, fusion, [encoded for _, encoded in members[1:]])
    for row, first_pass in enumerate(run(fusion, members[0][0].ctc(members[0][1]), config)):
        transcripts = [each.tokens for each in first_pass]
        by_tokens = fused_scores(fusion.token_lm, TINY, list(map(TINY.decode, transcripts)))
        scores = torch.tensor([0.75 * each.lm + each.bonus for each in first_pass]) + 0.2 * torch.tensor(
            by_tokens
        )
        for model, encoded in members:
            for name, weight in model.head_weights(0.3).items():
                scores += weight / len(members) * exact_scores(model, name, alone(encoded, row), transcripts)
        expected = sorted(zip(scores.tolist(), transcripts, strict=True), reverse=True)
        assert [(pytest.approx(h.score, abs=2e-2), h.tokens) for h in lists[row][:5]] == expected[:5]


def test_a_tokens_prior_is_its_share_of_the_words_in_any_case(load):
    table = {("<s>",): (-99, 0), ("</s>",): (-1, 0), ("AA",): (-1, 0), ("B",): (math.log10(0.2), 0)}
    priors = dict(zip(LETTERS.pieces, load(LETTERS, table=table)[0].lexicon.token_log_priors, strict=True))
    assert priors["A"] == pytest.approx(priors["B"]) == math.log(0.9 * 0.5 + 0.1 / 6)
    assert priors["<space>"] == 0
    cased = UnitTokenizer(UnitConfig(), [*RESERVED, "a", "b", "B", ","])
    *_, lower, upper, comma = load(cased, table=table)[0].lexicon.token_log_priors
    assert lower == upper > -1 and comma == 0


def test_the_word_search_has_its_own_defaults_and_weights(load):
    ctc, decoder, own = tiny_model("ctc"), tiny_model("transformer"), load(LETTERS)[0]
    fitted = with_search_defaults(ctc, DecodeConfig(), own)
    assert fitted.beam > DecodeConfig().beam and fitted.ctc_weight is None
    assert with_search_defaults(tiny_model("ctc", "transformer"), DecodeConfig(), own).ctc_weight > 0.5
    assert "prior_share" in tunable_weights(ctc, fitted, own)
    assert with_search_defaults(ctc, DecodeConfig(), load(PIECES)[0]).lm_weight < fitted.lm_weight
    assert with_search_defaults(ctc, DecodeConfig(lm_weight=0.45), own).lm_weight == 0.45
    assert with_search_defaults(decoder, DecodeConfig(), own) == DecodeConfig()
    assert tunable_weights(decoder, DecodeConfig(), own).keys() == {"lm_weight", "penalty"}


def test_two_language_models_of_one_kind_are_refused(load, tmp_path):
    write_ngrams(SENTENCES, LETTERS, NgramConfig(words=True), tmp_path / "second.arpa")
    with pytest.raises(UserError, match="one language model over words"):
        load(LETTERS, more=[tmp_path / "second.arpa"])
