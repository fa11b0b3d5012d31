import copy

import pytest
import torch

from asrtool.errors import UserError
from asrtool.training.dataset import SpeechBatch
from asrtool.training.fit import fit
from asrtool.training.optimizers import OPTIMIZERS
from asrtool.training.updates import Updater
from tests.runs import EXACT
from tests.tiny import BINS, ENCODERS, HEADS, random_frames, targets_of, tiny_model


def gradient(task, *batches):
    updater = Updater(task.model, task.config.train)
    updater.backward([task.load(indices, 1) for indices in batches])
    return torch.cat([weight.grad.flatten() for weight in updater.weights])


def same_state(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_accumulated_batches_give_the_gradient_of_one_large_batch(small_corpus):
    task = small_corpus.task(*EXACT, "augment.specaugment=null")
    whole = gradient(task, [0, 1, 2, 3, 4])
    torch.testing.assert_close(gradient(task, [0], [1, 2, 3], [4]), whole, rtol=1e-4, atol=1e-5)


def test_activation_checkpointing_changes_no_gradient(small_corpus):
    plain = gradient(small_corpus.task(), [0, 1])
    recomputed = gradient(small_corpus.task("train.activation_checkpointing=true"), [0, 1])
    torch.testing.assert_close(recomputed, plain)


def test_the_gradient_is_clipped(small_corpus):
    task = small_corpus.task("train.optimizer={kind: sgd, weight_decay: 0}", "train.clip=0.25")
    updater = Updater(task.model, task.config.train)
    before = torch.cat([weight.flatten() for weight in updater.weights])
    updater.step([task.load([0, 1], 1)], rate=2)
    moved = torch.cat([weight.flatten() for weight in updater.weights]) - before
    assert moved.norm().item() == pytest.approx(0.5, rel=1e-3)


def test_a_step_that_is_not_finite_leaves_no_trace(small_corpus):
    task = small_corpus.task()
    before, batch = copy.deepcopy(task.model.state_dict()), task.load([0, 1], 1)
    batch.features.values[0, 0, 0] = torch.inf
    assert Updater(task.model, task.config.train).step([batch], 1e-3) is None
    assert same_state(task.model.state_dict(), before)


@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS))
def test_a_rehearsal_leaves_no_trace(small_corpus, optimizer):
    model = tiny_model("ctc", encoder="conformer")
    updater = Updater(model, small_corpus.settings(f"train.optimizer.kind={optimizer}").train)
    before = copy.deepcopy([model.state_dict(), updater.optimizers[0].state_dict()["state"]])
    with updater.rehearsing():
        assert updater.step([SpeechBatch(random_frames([12], BINS, garbage=0), targets_of([[3]]))], rate=0)
    after = [model.state_dict(), updater.optimizers[0].state_dict()["state"]]
    # Rprop has a least step, whatever the rate.
    torch.testing.assert_close(after, before, rtol=0, atol=2e-6 if optimizer == "rprop" else 0)


@pytest.mark.parametrize(("seconds", "setting"), [(10, "batch_seconds"), (0.1, "max_seconds")])
def test_running_out_of_memory_names_the_setting_to_lower(small_corpus, seconds, setting):
    task = small_corpus.task(f"train.batch_seconds={seconds}")
    task.model.encoder.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match=rf"out of memory on cpu with \w+-\d+.*lower train\.{setting}"):
        fit(task)


@pytest.mark.parametrize(
    ("encoder", "head"), [*((name, "ctc") for name in ENCODERS), *(("transformer", name) for name in HEADS)]
)
def test_every_weight_gets_a_gradient_as_muon_and_several_ranks_need(small_corpus, encoder, head):
    updater = Updater(tiny_model(head, encoder=encoder).train(), small_corpus.settings().train)
    updater.backward([SpeechBatch(random_frames([12], BINS, garbage=0), targets_of([[]]))])
    assert [name for name, weight in updater.model.named_parameters() if weight.grad is None] == []


def test_a_batch_with_all_its_padding_fits_batch_seconds(small_corpus):
    task = small_corpus.task("train.batch_seconds=7")
    for epoch in range(1, 6):
        batches = [task.load(indices, epoch) for indices in task.batches(epoch)]
        assert sum(len(batch.targets.lengths) for batch in batches) == 16
        assert max(batch.features.values.shape[:2].numel() for batch in batches) <= 700


def test_an_lstm_in_bf16_is_refused_where_the_cpu_has_none(small_corpus, monkeypatch):
    monkeypatch.setattr("asrtool.training.updates.has_native_bf16", lambda device: False)
    with pytest.raises(UserError, match=r"train\.precision=auto"):
        Updater(torch.nn.LSTM(2, 2), small_corpus.settings("train.precision=bf16").train)
