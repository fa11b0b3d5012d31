import copy

import pytest
import torch

from asrtool.errors import UserError
from asrtool.training.dataset import Batch
from asrtool.training.steps import Stepper
from tests.runs import EXACT
from tests.tiny import BINS, ENCODERS, HEADS, random_frames, targets_of, tiny_model


def gradient(trainer, *batches):
    trainer.backward([trainer.train_set.load(indices) for indices in batches])
    return torch.cat([weight.grad.flatten() for weight in trainer.weights])


def same_state(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_accumulated_batches_give_the_gradient_of_one_large_batch(small_corpus):
    trainer = small_corpus.trainer(*EXACT, "augment.specaugment=null")
    whole = gradient(trainer, [0, 1, 2, 3, 4])
    torch.testing.assert_close(gradient(trainer, [0], [1, 2, 3], [4]), whole, rtol=1e-4, atol=1e-5)


def test_activation_checkpointing_changes_no_gradient(small_corpus):
    plain = gradient(small_corpus.trainer(), [0, 1])
    recomputed = gradient(small_corpus.trainer("train.activation_checkpointing=true"), [0, 1])
    torch.testing.assert_close(recomputed, plain)


def test_the_gradient_is_clipped(small_corpus):
    trainer = small_corpus.trainer("train.optimizer={kind: sgd, weight_decay: 0}", "train.clip=0.25")
    before = torch.cat([weight.flatten() for weight in trainer.weights])
    trainer.step([trainer.train_set.load([0, 1])], rate=2)
    moved = torch.cat([weight.flatten() for weight in trainer.weights]) - before
    assert moved.norm().item() == pytest.approx(0.5, rel=1e-3)


def test_a_step_that_is_not_finite_and_a_rehearsal_leave_no_trace(small_corpus):
    trainer = small_corpus.trainer()
    before, batch = copy.deepcopy(trainer.model.state_dict()), trainer.train_set.load([0, 1])
    trainer.rehearse(batch)
    batch.features.values[0, 0, 0] = torch.inf
    assert trainer.step([batch], 1e-3) is None
    assert same_state(trainer.model.state_dict(), before)
    assert not trainer.optimizers[0].state


@pytest.mark.parametrize(("indices", "setting"), [([0, 1], "batch_seconds"), ([0], "max_seconds")])
def test_running_out_of_memory_names_the_setting_to_lower(small_corpus, indices, setting):
    trainer = small_corpus.trainer()
    trainer.model.encoder.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match=rf"out of memory on cpu.*f4-00.*lower train\.{setting}"):
        trainer.rehearse(trainer.train_set.load(indices))


@pytest.mark.parametrize(
    ("encoder", "head"), [*((name, "ctc") for name in ENCODERS), *(("transformer", name) for name in HEADS)]
)
def test_every_weight_gets_a_gradient_as_muon_and_several_ranks_need(small_corpus, encoder, head):
    stepper = Stepper(small_corpus.settings(), tiny_model(head, encoder=encoder).train())
    stepper.backward([Batch([None], random_frames([12], BINS, garbage=0), targets_of([[]]))])
    assert [name for name, weight in stepper.model.named_parameters() if weight.grad is None] == []


def test_a_batch_with_all_its_padding_fits_batch_seconds(small_corpus):
    trainer = small_corpus.trainer("train.batch_seconds=7")
    for epoch in range(1, 6):
        batches = [batch for step in trainer.plan(epoch) for batch in trainer.load(step, epoch)]
        assert sum(len(batch.utterances) for batch in batches) == 16
        assert max(batch.features.values.shape[:2].numel() for batch in batches) <= 700
