import math

import pytest
import torch

from asrtool.errors import UserError
from asrtool.training.fit import fit
from asrtool.training.optimizers import OPTIMIZERS, Muon, OptimizerConfig, build_optimizers, orthogonalize
from asrtool.training.schedules import DecayConfig, WarmupConfig
from asrtool.training.updates import Updater
from tests.runs import EXACT


@pytest.mark.parametrize("kind", sorted(OPTIMIZERS))
def test_every_optimiser_lowers_the_loss(small_corpus, kind):
    task = small_corpus.task(*EXACT, f"train.optimizer={{kind: {kind}}}", "augment.specaugment=null")
    updater = Updater(task.model, task.config.train)
    batches, rate = [task.train_set.load([0, 1])], {"adadelta": 1.0}.get(kind, 1e-3)
    losses = [updater.step(batches, rate)["loss"] for _ in range(3)]
    assert losses[2] < losses[1] < losses[0]


def test_mistakes_in_the_optimiser_are_named(small_corpus):
    with pytest.raises(UserError, match=r"train\.optimizer\.kind.*adamw"):
        small_corpus.settings("train.optimizer.kind=adamv")
    with pytest.raises(UserError, match=r"train\.optimizer\.options.*beta"):
        fit(small_corpus.task("train.optimizer.options={beta: 0.9}"))


@pytest.mark.parametrize("kind", ["adamw", "muon"])
def test_each_weight_has_one_optimiser_and_only_matrices_decay(small_corpus, kind):
    model = small_corpus.task().model
    optimizers = build_optimizers(model, OptimizerConfig(kind=kind, weight_decay=0.1))
    decays = [(w, g["weight_decay"]) for o in optimizers for g in o.param_groups for w in g["params"]]
    assert sorted(id(weight) for weight, _ in decays) == sorted(map(id, model.parameters()))
    assert all(decay == (0.1 if weight.dim() > 1 else 0) for weight, decay in decays)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-4, 1, 1e4])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices).float() @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.65 and values.max() < 1.2
    assert (core - values.diag_embed()).abs().max() < 0.05


def test_muon_in_batches_equals_torchs_one_matrix_at_a_time():
    torch.manual_seed(0)
    first = [torch.randn(shape) for shape in [(16, 32), (16, 32), (40, 16)]]
    ours, theirs = ([torch.nn.Parameter(weight.clone()) for weight in first] for _ in range(2))
    peer = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    muon = Muon(ours, lr=0.1, weight_decay=0.1)
    for _ in range(3):
        for our, their in zip(ours, theirs, strict=True):
            our.grad = torch.randn_like(our)
            their.grad = our.grad.clone()
        muon.step()
        peer.step()
    for start, our, their in zip(first, ours, theirs, strict=True):
        assert (our - their).norm() < 0.05 * (their - start).norm()


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (WarmupConfig(steps=10), {1: 0.1, 10: 1, 40: 0.5}),
        (DecayConfig(warmup=0.2, final=0.1), {10: 0.5, 20: 1, 40: 0.55 + 0.45 / math.sqrt(2), 100: 0.1}),
        (DecayConfig(kind="linear", warmup=0.2, final=0.2), {1: 0.05, 40: 0.8, 100: 0.2}),
        (DecayConfig(kind="tri_stage", hold=0.3), {5: 0.5, 10: 1, 40: 1, 70: 0.1, 100: 0.01}),
        (DecayConfig(warmup=0, hold=1), {1: 1, 100: 1}),
    ],
)
def test_schedules(schedule, factors):
    assert {step: schedule.factor(step, 100) for step in factors} == pytest.approx(factors)
