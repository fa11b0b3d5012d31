import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from asrtool.search.ctc import CtcPrefixScorer
from asrtool.search.transducer import TransducerPrefixScorer
from asrtool.tensors import Padded, map_tensors, reorder, running_logaddexp
from tests.tiny import HEADS, LABELS, VOCABULARY, alone, exact_scores, random_frames, tiny_model

pytestmark = pytest.mark.usefixtures("no_grad")


def scorer_of(model):
    if model.ctc:
        return "ctc", CtcPrefixScorer(model.ctc, VOCABULARY)
    if model.transducer:
        return "transducer", TransducerPrefixScorer(model.transducer, prune=math.inf)
    return "decoder", model.decoder


@pytest.mark.parametrize("head", HEADS)
def test_stepwise_scores_equal_teacher_forcing_under_reordering(head):
    """20 steps outgrow the Transformer's first cache; an utterance is dropped on the way."""
    model, encoded = tiny_model(head), random_frames([45, 9, 41], 8)
    name, scorer = scorer_of(model)
    state, live = scorer.start(encoded, 3), [0, 1, 2]
    totals, tokens = torch.zeros(3, 3), torch.zeros(3, 3, 0, dtype=torch.long)
    for step in range(20):
        if step == 3:
            live = [0, 2]
            state, totals, tokens = map_tensors(lambda x: x[[0, 2]], (state, totals, tokens))
        scores = scorer.score(state, None)
        shortlist = torch.randint(1, 5, (len(live), 3, 4))
        assert_close(scorer.score(state, shortlist), scores.gather(2, shortlist))
        if step in (0, 2, 19):
            for row, index in enumerate(live):
                expected = exact_scores(model, name, alone(encoded, index), tokens[row].tolist())
                assert_close(totals[row] + scores[row, :, VOCABULARY.end], expected, atol=1e-4, rtol=1e-5)
        parent, token = torch.randint(3, totals.shape), torch.tensor(LABELS)[torch.randint(3, totals.shape)]
        totals = reorder(totals, parent) + reorder(scores, parent).gather(2, token[..., None])[..., 0]
        tokens = torch.cat([reorder(tokens, parent), token[..., None]], 2)
        state = scorer.advance(state, parent, token)


@pytest.mark.parametrize("sharpness", [1, 8])
def test_ctc_prefix_scores_equal_enumeration_of_paths(sharpness):
    frames = 5
    log_probs = (sharpness * random_frames([frames], 5).values).log_softmax(-1)
    table, outputs = log_probs[0].double().exp().tolist(), {}
    for path in itertools.product(range(5), repeat=frames):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != VOCABULARY.blank)
        outputs[labels] = outputs.get(labels, 0) + math.prod(table[t][label] for t, label in enumerate(path))

    scorer = CtcPrefixScorer(lambda given: given, VOCABULARY)
    for labels in itertools.product(LABELS, repeat=4):
        state, total = scorer.start(Padded(log_probs, torch.tensor([frames])), 1), 0
        for length, label in enumerate(labels, 1):
            total += scorer.score(state, None)[0, 0, label].item()
            begun = sum(p for output, p in outputs.items() if output[:length] == labels[:length])
            assert total == pytest.approx(math.log(begun) if begun else -math.inf, abs=1e-4)
            state = scorer.advance(state, torch.tensor([[0]]), torch.tensor([[label]]))


def test_running_logaddexp_equals_its_loop_over_750_frames():
    entering, staying = -30 * torch.rand(
        2, 750, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    entering[:40] = -math.inf
    running, expected = torch.tensor(-math.inf, dtype=torch.float64), []
    for enter, stay in zip(entering, staying, strict=True):
        running = torch.logaddexp(running, enter) + stay
        expected.append(running)
    assert_close(running_logaddexp(entering, staying), torch.stack(expected), atol=1e-9, rtol=0)
