"""The GPU against the CPU. With ASRTOOL_TEST_DEVICE=cpu these tests check themselves, on any machine."""

import copy
import gc
import os

import pytest
import torch

from asrtool.config import load_config
from asrtool.inference.recognizer import Recognizer
from asrtool.models import build_model
from asrtool.search.decoding import DecodeConfig, search
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import SpeechBatch
from asrtool.training.updates import Updater
from tests.runs import EXACT, ROOT, distance
from tests.tiny import BINS, ENCODERS, HEADS, SUBSAMPLERS, random_frames, targets_of, tiny_model

DEVICE = torch.device(os.getenv("ASRTOOL_TEST_DEVICE", "cuda"))
GPUS = torch.cuda.device_count()
pytestmark = [pytest.mark.cuda, pytest.mark.skipif(DEVICE.type == "cuda" and not GPUS, reason="no GPU")]
several_gpus = pytest.mark.skipif(GPUS < 2, reason="fewer than two GPUs")


@pytest.fixture(autouse=True)
def no_tf32(monkeypatch):
    """cuDNN would otherwise keep only 10 bits of an fp32 convolution's inputs."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # for the processes that a test starts


@pytest.mark.parametrize(
    ("subsampler", "encoder", "head"),
    [
        *((name, "transformer", "ctc") for name in SUBSAMPLERS),
        *(("none", name, "ctc") for name in ENCODERS),
        *(("none", "transformer", name) for name in HEADS),
    ],
)
def test_each_part_has_the_cpus_loss_and_gradient(small_corpus, subsampler, encoder, head):
    model = tiny_model(head, subsampler=subsampler, encoder=encoder).train()
    on_cpu, on_device = (
        Updater(copy.deepcopy(model).to(x), small_corpus.settings("train.cuda_graphs=true").train)
        for x in ("cpu", DEVICE)
    )
    # Two shapes take turns, so that each is run plainly, recorded as a CUDA graph, and replayed.
    for seed, lengths in enumerate([[64, 41], [48, 48], [64, 50], [48, 44], [45, 64], [41, 48]]):
        features = random_frames(lengths, BINS, garbage=0, seed=seed)
        batches = [SpeechBatch(features, targets_of([[1, 3, 3], [4] * (1 + seed % 2)]))]
        assert on_device.backward(batches) == pytest.approx(on_cpu.backward(batches), rel=1e-4)
        for part in (lambda x: [weight.grad for weight in x.weights], statistics):
            expected, found = (torch.cat([x.flatten().cpu() for x in part(s)]) for s in (on_cpu, on_device))
            assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("family", ["conformer", "transformer"])
def test_graphed_gradients_equal_plain_ones_on_a_large_batch(family, precision):
    """Only large products use cuBLAS's workspace, which graphs of one stream share."""
    settings = ["model.encoder.dropout=0", "model.decoder.dropout=0", f"train.precision={precision}"]
    path, rows = ROOT / f"conf/{family}.yaml", 48 if DEVICE.type == "cuda" else 1
    torch.manual_seed(0)
    model = build_model(path, 500, settings[:2]).to(DEVICE)

    def updater(graphs):
        config = load_config(ExperimentConfig, path, [*settings, f"train.cuda_graphs={graphs}"])
        return Updater(copy.deepcopy(model), config.train)

    plain, graphed, doomed = updater(False), updater(True), updater(True)
    for seed, frames in enumerate([32 * rows, 24 * rows] * 4):
        features = random_frames([frames - row for row in range(rows)], len(model.normalizer.mean), 0, seed)
        batches = [SpeechBatch(features, targets_of(torch.randint(3, 500, (rows, rows)).tolist()))]
        for each in filter(None, (plain, graphed, doomed)):
            each.backward(batches)
        if seed == 4:  # freeing another model's graphs must not take memory from these
            doomed = each = None
            gc.collect()
            torch.cuda.empty_cache()
        expected, found = (torch.cat([x.grad.flatten() for x in u.weights]) for u in (plain, graphed))
        assert (found - expected).norm() <= (1e-3 if precision == "fp32" else 3e-2) * expected.norm()


def statistics(updater):
    return [buffer for buffer in updater.buffers if buffer.is_floating_point()]


@pytest.mark.parametrize("family", sorted(path.stem for path in (ROOT / "conf").glob("*.yaml")))
def test_each_family_learns_at_its_published_size_and_default_precision(family):
    config = load_config(ExperimentConfig, ROOT / f"conf/{family}.yaml")
    torch.manual_seed(0)
    updater = Updater(build_model(config.settings(), 30).to(DEVICE), config.train)
    features = random_frames([64, 41], config.features.dim, garbage=0)
    batch = SpeechBatch(features, targets_of([[5, 6, 6], [7]]))
    losses = [updater.step([batch], 2e-5)["loss"] for _ in range(4)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("heads", "method"),
    [
        *(((head,), method) for head in HEADS for method in ("greedy", "beam")),
        *(
            (("ctc", head), method)
            for head in ("transformer", "rnn_location")
            for method in ("beam", "rescore")
        ),
        (("ctc", "transducer_lstm"), "beam"),
    ],
)
def test_each_search_finds_what_the_cpu_finds(no_grad, heads, method):
    model, features = tiny_model(*heads), random_frames([9, 6, 3], BINS, garbage=0)
    config = DecodeConfig(search=method, beam=3)
    expected = search(model, model.encode(features), config)
    found = search(model.to(DEVICE), model.encode(features.to(DEVICE)), config)
    assert [best.tokens for best, *_ in found] == [best.tokens for best, *_ in expected]
    assert [best.score for best, *_ in found] == pytest.approx(
        [best.score for best, *_ in expected], abs=1e-3
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_run_resumes_on_the_gpu_and_its_model_decodes_anywhere(small_corpus, command, tmp_path, optimizer):
    for epochs in (1, 2):
        settings = [f"train.epochs={epochs}", "train.precision=auto", f"train.optimizer.kind={optimizer}"]
        command(
            "train",
            *small_corpus.arguments(tmp_path, *settings, "train.attention_plots=1"),
            "--device",
            DEVICE,
        )
    decode = ["decode", tmp_path / "model", small_corpus.dev, "--device"]
    assert command(*decode, DEVICE, "--precision", "fp32") == command(*decode, "cpu", "--precision", "fp32")
    assert len(command(*decode, DEVICE, "--precision", "bf16").splitlines()) == 7


def test_a_batch_too_large_for_the_gpu_is_halved(small_run, caplog):
    if DEVICE.type != "cuda":
        pytest.skip("needs a GPU's allocator")
    recognizer = Recognizer.load(small_run / "model", "cuda")
    clips, options = (
        [torch.randn(320_000)] * 256,
        {"search": "greedy", "batch_seconds": 6000, "piece_seconds": 20, "vad": False},
    )
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    whole = recognizer.transcribe(clips, **options)
    needed = torch.cuda.max_memory_allocated() - before
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((before + needed / 2) / torch.cuda.mem_get_info()[1])
    try:
        halved = recognizer.transcribe(clips, **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "halving a batch of 256" in caplog.text
    assert [transcript.text for transcript in halved] == [transcript.text for transcript in whole]


@several_gpus
def test_two_gpus_train_as_the_cpu_does_and_decode_as_one_does(small_corpus, asrtool, tmp_path):
    settings = [*EXACT, "train.batch_seconds=7.5"]  # five batches
    asrtool("train", *small_corpus.arguments(tmp_path / "two", *settings), "--device", "cuda", "--nj", 2)
    small_corpus.fit(tmp_path / "one", *settings, "train.accumulate=2")
    assert distance(tmp_path / "two", tmp_path / "one") < 1e-4
    decode = ["decode", tmp_path / "two/model", small_corpus.train, "--device", "cuda"]
    assert asrtool(*decode, "--nj", 2).stdout == asrtool(*decode).stdout
