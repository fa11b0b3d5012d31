"""The searches that go on from chunk to chunk, against the heads' own losses and the greedy searches."""

import itertools
import math

import pytest
import torch

from asrtool.search.decoding import search
from asrtool.search.frames import FrameSearch
from asrtool.search.fusion import NO_FUSION
from asrtool.search.open_vocabulary import OpenVocabulary
from asrtool.search.options import DecodeConfig
from asrtool.search.transducer_words import TransducerWordSearch
from asrtool.search.words import WordSearch
from asrtool.tensors import pad
from tests.search.test_words import NO_PRUNING, TINY, lm_log_prob, load  # noqa: F401
from tests.tiny import LABELS, alone, exact_scores, random_frames, tiny_model

pytestmark = pytest.mark.usefixtures("no_grad")

WIDE = DecodeConfig(beam=20_000, nbest=500, lm_weight=0.8, prior_share=0)
SHORT = [tokens for length in range(3) for tokens in itertools.product(LABELS, repeat=length)]


def model_with(head, *more):
    if head != "tdt":
        return tiny_model(head, *more)
    model = tiny_model("transducer_lstm", *more)
    model.transducer.durations, model.transducer.duration = (0, 1, 2), torch.nn.Linear(7, 3)
    return model


def unpruned(model, encoded, lexicon, hotwords=None):
    if model.ctc:
        words, encoded = WordSearch(lexicon, WIDE, NO_PRUNING, hotwords), model.ctc(encoded)
    else:
        words = TransducerWordSearch(
            lexicon, WIDE, NO_PRUNING, hotwords, head=model.transducer, device=model.device, most_labels=2
        )
    return words.finish(words.feed(words.start(len(encoded.lengths)), encoded))


@pytest.mark.parametrize("head", ["ctc", "transducer_lstm", "transducer_stateless"])
def test_without_pruning_a_text_has_the_sum_over_its_alignments(head):
    model, encoded = model_with(head), random_frames([3, 2], 8)
    for row, found in enumerate(unpruned(model, encoded, OpenVocabulary(TINY))):
        ours = {each.tokens: each.score for each in found if 1 not in each.tokens}
        exact = exact_scores(model, head.split("_")[0], alone(encoded, row), SHORT).tolist()
        expected = {t: score for t, score in zip(SHORT, exact, strict=True) if score > -1e4 and 1 not in t}
        assert len(expected) >= 5 and {t: ours[t] for t in expected} == pytest.approx(expected, abs=1e-4)


def test_a_transducer_adds_the_language_model_and_the_hotwords(load):  # noqa: F811
    model, encoded = model_with("transducer_lstm"), random_frames([1], 8)
    fusion, table = load(TINY, ["A B", "B B A"], phrases=("BA",))
    (plain,), (boosted,) = (unpruned(model, encoded, fusion.lexicon, h) for h in (None, fusion.hotwords))
    # These tokens have no spaces, so a text may be read as words in several ways. The best one counts.
    readings = {(3,): [["A"]], (4, 3): [["B", "A"], ["BA"]]}
    for tokens, ways in readings.items():
        (found,) = [each for each in plain if each.tokens == tokens]
        assert found.acoustic == pytest.approx(
            float(exact_scores(model, "transducer", encoded, [tokens])), abs=1e-4
        )
        assert found.lm == pytest.approx(0.8 * max(lm_log_prob(table, words) for words in ways), abs=1e-3)
    assert not any(each.bonus for each in plain)
    assert [each.tokens for each in boosted if each.bonus > 1e-4] == [(4, 3)]


@pytest.mark.parametrize("head", ["ctc", "transducer_lstm", "tdt"])
def test_greedy_is_the_greedy_search_of_files(head):
    model, encoded = model_with(head), random_frames([19, 7, 12], 8)
    (model.ctc or model.transducer).classifier.bias[2] = -math.inf
    config = DecodeConfig(search="greedy", max_length_ratio=0.5)
    found = FrameSearch(model, TINY, config, NO_FUSION).search([(model, encoded)])
    expected = search(model, encoded, config)
    for (ours,), (theirs,) in zip(found, expected, strict=True):
        # A transducer with random weights may never leave a frame. The two end that in different ways.
        assert (ours.tokens[: len(theirs.tokens)] if theirs.truncated else ours.tokens) == theirs.tokens
    assert any(best.tokens for (best,) in found)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("head", ["ctc", "transducer_lstm", "tdt"])
def test_streams_that_come_and_go_get_the_lists_of_their_whole_utterances(head, fused, load):  # noqa: F811
    model, encoded = model_with(head, "transformer"), random_frames([7, 13], 8)
    fusion = load(TINY, ["A B", "B B A"], phrases=("BA",))[0] if fused else NO_FUSION
    frames = FrameSearch(model, TINY, DecodeConfig(beam=6, nbest=3), fusion)
    chunks = [alone(encoded, row).values[0].split(3) for row in range(2)]
    states, waiting = [frames.start(1), frames.start(1)], list(map(iter, chunks))
    for rows in [1], [0, 1], [1, 0], [0, 1], [1]:
        fed = frames.feed_each([states[row] for row in rows], pad([next(waiting[row]) for row in rows]))
        for row, state in zip(rows, fed, strict=True):
            states[row] = state
    for row, whole in enumerate(frames.search([(model, encoded)])):
        (found,) = frames.finish(states[row], [(model, alone(encoded, row))])
        assert [h.tokens for h in found] == [h.tokens for h in whole]
        assert [h.score for h in found] == pytest.approx([h.score for h in whole], abs=1e-4)


def test_a_decoder_rescores_the_list_at_the_end():
    model, encoded = tiny_model("ctc", "transformer"), random_frames([3], 8)
    model.ctc.classifier.bias[1] = -30  # the unknown token has no spelling
    config = DecodeConfig(beam=100, nbest=4, ctc_weight=0.4)
    (found,) = FrameSearch(model, TINY, config, NO_FUSION).search([(model, encoded)])
    ctc, decoder = (
        exact_scores(model, head, encoded, [h.tokens for h in found]) for head in ("ctc", "decoder")
    )
    assert [h.score for h in found] == pytest.approx((0.4 * ctc + 0.6 * decoder).tolist(), abs=1e-3)
