import itertools

import pytest
import torch
from torch.testing import assert_close

from asrtool.models import transducer
from asrtool.models.ctc import frames_needed
from asrtool.models.laws import check_decoder, check_head, check_token_tables
from asrtool.models.model import Model
from tests.tiny import BINS, HEADS, VOCABULARY, alone, random_frames, targets_of, tiny_model

TRANSCRIPTS = [[3, 3, 4, 1], [4], []]


def gradient(loss, model):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("head", HEADS)
def test_every_head_keeps_the_laws(head):
    model = tiny_model(head)
    if model.decoder:
        check_decoder(model.config.decoder)
    else:
        check_head(model.ctc or model.transducer, model.encoder.dim)


@pytest.mark.parametrize("head", ["ctc", "transducer_lstm"])
def test_the_declared_token_tables_are_those_that_grow_with_the_vocabulary(head):
    config = tiny_model(head).config
    check_token_tables(lambda vocabulary: Model(config, BINS, vocabulary))


@pytest.mark.parametrize("head", HEADS)
def test_every_head_trains_in_bf16(head):
    model, batch = tiny_model(head).train(), (random_frames([11, 7, 4], BINS), targets_of(TRANSCRIPTS))
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(*batch)["loss"]
    assert loss.dtype == torch.float32
    assert_close(loss, model(*batch)["loss"], rtol=0.03, atol=0)
    assert gradient(loss, model).isfinite().all()


def test_the_joint_loss_weighs_its_heads():
    losses = tiny_model("ctc", "transformer")(random_frames([9], BINS), targets_of([[3, 4]]))
    assert_close(losses["loss"], 0.3 * losses["ctc"] + 0.7 * losses["decoder"])


def test_label_smoothing_mixes_in_the_mean_log_probability():
    decoder, encoded = tiny_model("transformer").decoder, random_frames([5], 8)
    log_probs = decoder(encoded, torch.tensor([[VOCABULARY.start, 3]])).log_softmax(-1)[0]
    expected = -0.9 * (log_probs[0, 3] + log_probs[1, VOCABULARY.end]) - 0.1 * log_probs.mean(1).sum()
    assert_close(decoder.loss(encoded, targets_of([[3]]))[0], expected)


def test_full_scheduled_sampling_ignores_the_transcript_in_training_only():
    decoder, encoded = tiny_model("rnn_location").decoder, random_frames([5], 8)
    decoder.sampling = 1
    one, other = torch.tensor([[2, 3, 3, 3]]), torch.tensor([[2, 4, 1, 4]])
    assert not torch.allclose(decoder(encoded, one), decoder(encoded, other))
    assert_close(decoder.train()(encoded, one), decoder(encoded, other))


@pytest.mark.parametrize("tokens", [[3], [3, 4], [3, 3], [3, 3, 3, 4, 4]])
def test_frames_needed_is_where_the_ctc_loss_turns_finite(tokens):
    head, needed = tiny_model().ctc, frames_needed(tokens)
    losses = head.loss(random_frames([needed, needed - 1], 8, garbage=0), targets_of([tokens, tokens]))
    assert losses.isfinite().tolist() == [True, False]


def transducer_loss_by_enumeration(head, encoded, tokens):
    frames, state, predictions = head.project(encoded)[0], None, []
    for token in [VOCABULARY.start, *tokens]:
        prediction, state = head.predict(torch.tensor([[token]]), state)
        predictions.append(prediction[0, 0])
    log_probs = [head.joint(frames, prediction) for prediction in predictions]
    paths = []
    # An alignment is the frame of each label; every frame is left by a blank.
    for times in itertools.combinations_with_replacement(range(len(frames)), len(tokens)):
        labels = sum(log_probs[u][t, token] for u, (t, token) in enumerate(zip(times, tokens, strict=True)))
        blanks = sum(log_probs[sum(at <= t for at in times)][t, VOCABULARY.blank] for t in range(len(frames)))
        paths.append(labels + blanks)
    return -torch.stack(paths).logsumexp(0)


@pytest.mark.parametrize("kind", ["transducer_lstm", "transducer_stateless"])
@pytest.mark.parametrize("values_at_once", [1 << 24, 250, 1])
def test_transducer_loss_and_gradient_match_enumeration(kind, values_at_once, monkeypatch):
    monkeypatch.setattr(transducer, "JOINT_VALUES_AT_ONCE", values_at_once)
    head, encoded = tiny_model(kind).transducer, random_frames([5, 1, 3], 8)
    transcripts = [[3, 3, 4, 1], [4, 3], []]
    losses = head.loss(encoded, targets_of(transcripts))
    expected = torch.stack(
        [
            transducer_loss_by_enumeration(head, alone(encoded, i), tokens)
            for i, tokens in enumerate(transcripts)
        ]
    )
    assert_close(losses, expected)
    assert_close(gradient(losses.sum(), head), gradient(expected.sum(), head))


def test_transducer_loss_keeps_no_vocabulary_sized_lattice():
    vocabulary = type(VOCABULARY)(size=5000, blank=0, start=2, end=2)
    head = transducer.TransducerHead(transducer.TransducerConfig(joint_dim=8), 8, vocabulary)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        head.loss(random_frames([100, 90], 8), targets_of([[3] * 20, [4] * 20]))
    assert max(kept) < 2 * 100 * 21 * 5000 / 10
