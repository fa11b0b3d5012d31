"""The loss and the beam search of a transducer that predicts durations, against a sum over every path."""

import itertools
import math

import pytest
import torch

from asrtool.models import transducer
from asrtool.models.transducer import LstmPredictorConfig, TransducerConfig, TransducerHead
from asrtool.search.beam import Weighted, beam_search
from asrtool.search.transducer import TransducerPrefixScorer
from asrtool.tensors import pad
from tests.tiny import LABELS, VOCABULARY, alone, random_frames

pytestmark = pytest.mark.usefixtures("no_grad")


def head_with(durations):
    torch.manual_seed(0)
    config = TransducerConfig(predictor=LstmPredictorConfig(dim=8), joint_dim=8, durations=durations)
    return TransducerHead(config, 8, VOCABULARY).eval()


def sum_over_paths(head, encoded, tokens):
    """Each step of each path is taken in turn, with no table of partial sums."""
    frames, state, cells = head.project(encoded)[0], None, []
    for token in (VOCABULARY.start, *tokens):
        prediction, state = head.predict(torch.tensor([[token]]), state)
        durations = head.duration_logits(frames, prediction[0]).softmax(1)
        cells.append((head.joint(frames, prediction[0]).exp().double(), durations.double()))

    if not torch.is_grad_enabled():  # plain numbers are far quicker
        cells = [[table.tolist() for table in cell] for cell in cells]

    def onwards(t, u):
        if t >= len(frames):
            return u == len(tokens)
        total, (probs, shares) = 0, cells[u]
        for duration, share in zip(head.durations, shares[t], strict=True):
            total += share * probs[t][VOCABULARY.blank] * onwards(t + max(duration, 1), u)
            if u < len(tokens):
                total += share * probs[t][tokens[u]] * onwards(t + duration, u + 1)
        return total

    return onwards(0, 0)


def best(head, encoded, max_tokens, beam, nbest=1, min_tokens=0, **options):
    limits = (torch.full_like(encoded.lengths, limit) for limit in (min_tokens, max_tokens))
    scorers = [Weighted(TransducerPrefixScorer(head, **options), 1)]
    return beam_search(encoded, scorers, VOCABULARY, *limits, beam, nbest)


@pytest.mark.parametrize("durations", [(0, 1, 2, 3, 4), (0, 2), (1, 3), (0,)])
@pytest.mark.parametrize(("prune", "tolerance"), [(math.inf, 1e-4), (9, 0.02)])
def test_a_wide_beam_gives_each_transcript_the_sum_over_its_paths(durations, prune, tolerance):
    head, encoded = head_with(durations), random_frames([5, 1, 3], 8)
    transcripts = [tokens for length in range(4) for tokens in itertools.product(LABELS, repeat=length)]
    for index, found in enumerate(best(head, encoded, 3, beam=108, nbest=40, prune=prune)):
        sums = {tokens: sum_over_paths(head, alone(encoded, index), tokens) for tokens in transcripts}
        expected = {tokens: math.log(total) for tokens, total in sums.items() if total}
        assert {h.tokens: h.score for h in found} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("durations", [(0, 1, 2, 3, 4), (0, 2), (1, 3), (0,)])
@pytest.mark.parametrize("values_at_once", [1 << 24, 100])
def test_the_loss_and_its_gradient_are_those_of_the_sum_over_paths(durations, values_at_once, monkeypatch):
    monkeypatch.setattr(transducer, "JOINT_VALUES_AT_ONCE", values_at_once)
    head, encoded = head_with(durations), random_frames([4, 1, 3, 2], 8)
    transcripts = [(LABELS[0], LABELS[1], LABELS[1]), (LABELS[2],), (), LABELS[:2]]
    targets = pad([torch.tensor(tokens, dtype=torch.long) for tokens in transcripts])
    with torch.enable_grad():
        inputs = [encoded.values.requires_grad_(), *head.parameters()]
        sums = [sum_over_paths(head, alone(encoded, n), tokens) for n, tokens in enumerate(transcripts)]
        ours, expected = head.loss(encoded, targets), -torch.stack(sums).log().float()
        gradients = [torch.autograd.grad(losses.sum(), inputs) for losses in (ours, expected)]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*gradients)


def test_a_transcript_that_no_path_spells_has_an_infinite_loss():
    assert head_with((1, 3)).loss(random_frames([2], 8), pad([torch.tensor(LABELS)])).isposinf()


def test_pruning_loses_little_over_a_long_silence():
    head, encoded = head_with((0, 1, 2, 3, 4)), random_frames([400], 8)
    head.classifier.bias[VOCABULARY.blank] += 12
    ((pruned,),), ((exact,),) = best(head, encoded, 2, beam=2), best(head, encoded, 2, beam=2, prune=math.inf)
    assert pruned.tokens == exact.tokens == ()
    assert pruned.score == pytest.approx(exact.score, abs=0.05)


def test_the_length_limit_ends_a_prefix_that_is_far_from_the_last_frame():
    head, encoded = head_with((0, 1)), random_frames([60], 8)
    ((found,),) = best(head, encoded, 2, beam=3, min_tokens=2)
    assert found.truncated and len(found.tokens) == 2
