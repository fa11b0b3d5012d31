import itertools

import pytest
import torch

from asrtool.errors import UserError
from asrtool.search.beam import Weighted, beam_search
from asrtool.search.ctc import greedy_ctc
from asrtool.search.decoding import search
from asrtool.search.options import DecodeConfig
from asrtool.tensors import Padded
from tests.tiny import LABELS, VOCABULARY, alone, exact_scores, random_frames, tiny_model

pytestmark = pytest.mark.usefixtures("no_grad")

MODELS = [
    ("ctc",),
    ("transformer",),
    ("ctc", "transformer"),
    ("ctc", "rnn_coverage_location"),
    ("transducer_lstm",),
    ("ctc", "transducer_stateless"),
]
every_model = pytest.mark.parametrize("heads", MODELS, ids="+".join)


def ranked_by_exhaustion(model, encoded, lengths, penalty):
    transcripts = [tokens for length in lengths for tokens in itertools.product(LABELS, repeat=length)]
    scores = torch.tensor([penalty * len(tokens) for tokens in transcripts])
    for name, weight in model.head_weights(0.3).items():
        scores = scores + weight * exact_scores(model, name, encoded, transcripts)
    return sorted(zip(scores.tolist(), transcripts, strict=True), reverse=True)


@every_model
@pytest.mark.parametrize(("penalty", "min_ratio"), [(0, 0), (1.5, 0), (-0.5, 0.5)])
def test_a_wide_beam_equals_exhaustive_search(heads, penalty, min_ratio):
    model, encoded = tiny_model(*heads), random_frames([4, 2, 3], 8)
    config = DecodeConfig(beam=108, nbest=4, penalty=penalty, min_length_ratio=min_ratio)
    for index, found in enumerate(search(model, encoded, config)):
        frames = int(encoded.lengths[index])
        lengths = range(int(min_ratio * frames), frames + 1)
        expected = ranked_by_exhaustion(model, alone(encoded, index), lengths, penalty)[:4]
        assert [h.tokens for h in found] == [tokens for _, tokens in expected]
        # The transducer prunes frames that hold under a 400th of a prefix.
        tolerance = 2e-2 if model.transducer else 1e-4
        assert [h.score for h in found] == pytest.approx([score for score, _ in expected], abs=tolerance)
        assert [h.truncated for h in found] == [len(h.tokens) == frames for h in found]


@every_model
@pytest.mark.parametrize("kind", ["beam", "greedy"])
def test_the_result_does_not_depend_on_the_batch(heads, kind):
    model, encoded = tiny_model(*heads), random_frames([30, 1, 12, 21], 8)
    config = DecodeConfig(search=kind, beam=3, penalty=0.9 if kind == "beam" else 0)
    for index, (together,) in enumerate(search(model, encoded, config)):
        ((single,),) = search(model, alone(encoded, index), config)
        assert together.tokens == single.tokens
        assert together.score == pytest.approx(single.score, abs=1e-3)


def test_greedy_ctc_merges_repeats_and_drops_blanks():
    paths = torch.tensor([[3, 3, 0, 3, 4, 4, 0], [0, 4, 4, 3, 3, 3, 3]])
    log_probs = (9.0 * torch.nn.functional.one_hot(paths, 5)).log_softmax(-1)
    assert [h.tokens for h in greedy_ctc(Padded(log_probs, torch.tensor([7, 3])), 0)] == [(3, 3, 4), (4,)]


@pytest.mark.parametrize("kind", ["transducer_lstm", "transducer_stateless"])
@pytest.mark.parametrize("blank_bias", [0, 0.7, 1.5])
def test_greedy_transducer_equals_a_loop_over_frames(kind, blank_bias):
    model, encoded = tiny_model(kind), random_frames([40, 7, 25], 8)
    head = model.transducer
    head.classifier.bias[VOCABULARY.blank] += blank_bias
    head.classifier.bias[VOCABULARY.end] = -20
    for index, (found,) in enumerate(
        search(model, encoded, DecodeConfig(search="greedy", max_length_ratio=3))
    ):
        frames = head.project(alone(encoded, index))[0]
        tokens, t, (prediction, state) = [], 0, head.predict(torch.tensor([[VOCABULARY.start]]), None)
        while t < len(frames) and len(tokens) < 3 * len(frames):
            token = int(head.joint(frames[t], prediction).argmax())
            if token == VOCABULARY.blank:
                t += 1
            else:
                tokens.append(token)
                prediction, state = head.predict(torch.tensor([[token]]), state)
        assert found.tokens == tuple(tokens)


def test_rescoring_ranks_the_ctc_list_by_the_joint_score():
    model, encoded = tiny_model("ctc", "transformer"), random_frames([4, 3], 8)
    first_pass = search(model, encoded, DecodeConfig(beam=6, nbest=6, ctc_weight=1, penalty=0.5))
    rescored = search(model, encoded, DecodeConfig(search="rescore", beam=6, nbest=3, penalty=0.5))
    for index, found in enumerate(rescored):
        candidates = {h.tokens for h in first_pass[index]}
        ranking = ranked_by_exhaustion(model, alone(encoded, index), range(5), 0.5)
        expected = [
            (pytest.approx(score, abs=1e-4), tokens) for score, tokens in ranking if tokens in candidates
        ]
        assert [(h.score, h.tokens) for h in found] == expected[:3]


def test_the_decoders_own_limit_is_kept_and_reported():
    model = tiny_model("transformer")
    model.decoder.max_tokens = 2
    ((found,),) = search(model, random_frames([20], 8), DecodeConfig(penalty=9))
    assert (len(found.tokens), found.truncated) == (2, True)


@pytest.mark.parametrize(
    ("head", "options", "cause"),
    [
        ("transformer", {"ctc_weight": 0.3}, "no CTC head"),
        ("ctc", {"ctc_weight": 0}, "only a CTC head"),
        ("ctc", {"search": "rescore"}, "attention decoder"),
    ],
)
def test_options_that_the_model_cannot_follow_are_refused(head, options, cause):
    with pytest.raises(UserError, match=cause):
        search(tiny_model(head), random_frames([4], 8), DecodeConfig(**options))


class ShortOrLong:
    """Ends after one token at a fair score, or pays once to go on and is sure of the rest."""

    def start(self, encoded, beam):
        return torch.zeros(1, beam, dtype=torch.long)

    def advance(self, steps, parent, token):
        return steps + 1

    def score(self, steps, shortlist):
        step = min(int(steps[0, 0]), 10)
        going_on, ending = {0: (-0.5, -50), 1: (-2, -0.2), 10: (-50, 0)}.get(step, (0, -50))
        label = LABELS[[0, 0, 1, 1, 0, 2, 2, 1, 2, 0, 0][step]]  # no pair comes twice, as in a loop
        scores = torch.full((*steps.shape, VOCABULARY.size), -50.0)
        scores[..., label], scores[..., VOCABULARY.end] = going_on, ending
        return scores


@pytest.mark.parametrize("nbest", [1, 3])
def test_per_token_waits_for_a_hypothesis_whose_mean_is_yet_to_rise(nbest):
    scorers, limits = [Weighted(ShortOrLong(), 1)], (torch.tensor([0]), torch.tensor([20]))
    (found,) = beam_search(random_frames([20], 8), scorers, VOCABULARY, *limits, 3, nbest, per_token=True)
    assert (len(found[0].tokens), found[0].score) == (10, pytest.approx(-2.5 / 11))


def test_per_token_ranks_by_the_mean_score():
    model, encoded = tiny_model("transformer"), random_frames([6], 8)
    (found,) = search(model, encoded, DecodeConfig(beam=8, nbest=8, per_token=True))
    sums = exact_scores(model, "decoder", encoded, [h.tokens for h in found]).tolist()
    means = [total / (len(h.tokens) + 1) for total, h in zip(sums, found, strict=True)]
    assert [h.score for h in found] == pytest.approx(sorted(means, reverse=True), abs=1e-4)
    assert sums != sorted(sums, reverse=True)
