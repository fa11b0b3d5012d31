"""asrtool's sides of the jobs in espnet_jobs.py. Their clips are noise, so the speech detector is off."""

import itertools

import torch
import torch.nn.functional as F
from workloads import BEAM, CTC_WEIGHT, LEARNING_RATE, SECONDS, TOKENS, noise_clips, training_batch

from asrtool import Recognizer
from asrtool.checkpoints.model_dir import System, SystemConfig
from asrtool.checkpoints.sources import load_model
from asrtool.config import parse_config
from asrtool.models.model import Model
from asrtool.models.transducer import TransducerConfig, TransducerHead
from asrtool.runtime.device import choose_dtype
from asrtool.runtime.host import tune_process
from asrtool.runtime.precision import set_precision
from asrtool.search.beam import Weighted, beam_search
from asrtool.search.transducer import TransducerPrefixScorer
from asrtool.tensors import pad
from asrtool.text.tokens import RESERVED, UnitConfig, UnitTokenizer, Vocabulary
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import SpeechBatch
from asrtool.training.updates import Updater, autocast

FRAMES = 25 * SECONDS  # of the encoder
PARAKEET_SIZED = {
    "features": {"kind": "logmel", "style": "nemo", "bins": 80, "fft": 512},
    "model": {
        "normalize": "none",
        "subsampler": {"kind": "depthwise", "width": 256, "factor": 8},
        "encoder": {"kind": "conformer", "layers": 24, "dim": 1024, "heads": 8, "feed_forward": 4096}
        | {"kernel": 9},
        "ctc": {},
    },
}

tune_process()  # as the command does


def joint_search(directory, device, count, precision):
    recognizer, clips = Recognizer.load(directory, device, precision), noise_clips(count)
    ratio = (TOKENS + 0.5) / FRAMES
    options = {"beam": BEAM, "ctc_weight": CTC_WEIGHT, "min_length_ratio": ratio, "max_length_ratio": ratio}
    options["batch_seconds"] = 1.1 * count * SECONDS  # one batch
    return lambda: [found.text for found in recognizer.transcribe(clips, vad=False, **options)]


def large_ctc(device, count):
    config = parse_config(SystemConfig, PARAKEET_SIZED, "the Parakeet-sized model")
    tokenizer = UnitTokenizer(UnitConfig(kind="word"), [*RESERVED, *(f"w{index}" for index in range(1022))])
    with torch.device(device):
        model = Model(config.model, config.features.dim, tokenizer.vocabulary).eval().requires_grad_(False)
    set_precision(model, "auto", torch.device(device))
    recognizer, clips = Recognizer(System(config, tokenizer, model)), noise_clips(count)
    options = {"search": "greedy", "batch_seconds": 65 * SECONDS}
    return lambda: [found.text for found in recognizer.transcribe(clips, vad=False, **options)]


def transducer_head():
    """The head of conf/rnnt.yaml, on an encoder as wide as its joint network."""
    head = TransducerHead(TransducerConfig(joint_dim=512), 512, Vocabulary(500, blank=0, start=0, end=2))
    return head.eval().requires_grad_(False)


def make_transducer(file, count):
    """Write a head and encoder frames that behave as trained ones do, though nothing is trained.

    Each token has a code, the opposite of the predictor's output after it. A token is likely in the frames
    that hold its code, until it is written. Elsewhere the blank is. A clip has TOKENS labels, each in two
    frames beside a weaker rival.
    """
    torch.manual_seed(0)
    head = transducer_head()
    size, dim = head.classifier.weight.shape
    outputs = head.predict(torch.arange(size)[None], None)[0][0]
    head.from_labels.weight.mul_(0.3 / outputs.std())
    codes = -F.normalize(outputs, dim=1) * dim**0.5
    head.from_frames.load_state_dict({"weight": torch.eye(dim), "bias": torch.zeros(dim)})
    head.classifier.load_state_dict({"weight": codes * 60 / dim, "bias": torch.zeros(size)})
    head.classifier.weight[:3], head.classifier.bias[:3] = 0, torch.tensor([11.0, -20, -20])
    frames = 0.2 * torch.randn(count, FRAMES, dim)
    for clip in frames:
        labels, rivals = (3 + torch.randperm(size - 3)[: 2 * TOKENS]).view(2, -1)
        starts = torch.arange(TOKENS) * (FRAMES // TOKENS) + torch.randint(4, (TOKENS,))
        for frame in (starts, starts + 1):
            clip[frame] += 0.3 * codes[labels] + 0.2 * torch.rand(TOKENS, 1) * codes[rivals]
    torch.save({"weights": head.state_dict(), "frames": list(frames)}, file)


def transducer_search(file, device):
    saved, head, dtype = torch.load(file), transducer_head(), choose_dtype("auto", torch.device(device))
    head.load_state_dict(saved["weights"])
    scorers = [Weighted(TransducerPrefixScorer(head.to(device, dtype)), 1)]
    frames = pad([clip.to(device, dtype) for clip in saved["frames"]])

    @torch.inference_mode()
    def decode():
        found = beam_search(frames, scorers, head.vocabulary, 0 * frames.lengths, frames.lengths, BEAM)
        return [best.tokens for (best,) in found]

    return decode


def training(directory, device, count):
    """Steps from features, at the default precision. The output is the loss before the first one."""
    source = load_model(directory)
    settings = source.config.settings() | {"augment": {"specaugment": None}}
    config = parse_config(ExperimentConfig, settings, directory)
    model = Model(config.model, config.features.dim, source.model.vocabulary).to(device)
    model.load_state_dict(source.model.state_dict())
    features, targets = (pad(list(tensor)) for tensor in training_batch(count, model.vocabulary.size))
    batch, updater = SpeechBatch(features, targets), Updater(model, config.train)
    with torch.no_grad(), autocast(config.train, model.device):
        first_loss = model.eval()(features.to(device), targets.to(device))["loss"].item() / count
    model.train()
    numbers = itertools.count()

    def step():
        assert updater.step([batch], LEARNING_RATE, next(numbers)), "the loss is not finite"
        return first_loss

    return step
