"""Time a training step and a search of each model in conf/, with random weights and features.

    python benchmarks/families.py [--device cuda] [--batch-seconds 200] [FAMILY...]

Utterances last 10 s and have 35 tokens, which the beam search is made to give too. The figures are seconds
of audio a second: the median of three runs, after one to warm up. Reading data is not counted.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

from asrtool.config import load_config
from asrtool.models.model import Model
from asrtool.runtime.device import choose_device
from asrtool.runtime.precision import set_precision
from asrtool.search.decoding import DecodeConfig, search
from asrtool.tensors import pad
from asrtool.text.tokens import Vocabulary
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import SpeechBatch
from asrtool.training.updates import Updater

CONF = Path(__file__).parents[1] / "conf"
SECONDS, FRAMES, TOKENS = 10, 1000, 35


def median_seconds(action: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(4):
        started = time.perf_counter()
        action()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - started)
    return median(times[1:])


def measure(family: str, count: int, device: torch.device) -> tuple[float, float]:
    """The seconds that a training step, and a search with its encoder, take on `count` utterances."""
    config = load_config(ExperimentConfig, CONF / f"{family}.yaml")
    size = getattr(config.tokens, "size", 30)
    torch.manual_seed(0)
    model = Model(config.model, config.features.dim, Vocabulary(size, blank=0, start=2, end=2)).to(device)
    features = pad(list(torch.randn(count, FRAMES, config.features.dim)))
    targets = pad(list(torch.randint(3, size, (count, TOKENS))))
    batch, updater = SpeechBatch(features, targets, config.augment.specaugment), Updater(model, config.train)
    training = median_seconds(lambda: updater.step([batch], 1e-6), device)

    set_precision(model.eval().requires_grad_(False).cpu(), "auto", device)
    ratio = (TOKENS + 0.5) / int(model.output_lengths(torch.tensor([FRAMES])))
    options = DecodeConfig(beam=10, min_length_ratio=ratio, max_length_ratio=ratio)
    with torch.inference_mode():
        return training, median_seconds(
            lambda: search(model, model.encode(features.to(device)), options), device
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=sorted(path.stem for path in CONF.glob("*.yaml")))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-seconds", type=int, default=200)
    arguments = parser.parse_args()
    device, count = choose_device(arguments.device), max(1, arguments.batch_seconds // SECONDS)
    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    )
    print(f"{name}, torch {torch.__version__}, batches of {count} x {SECONDS} s\n")
    print("| Family | Training | Beam search |\n|---|--:|--:|")
    for family in arguments.families:
        speeds = [f"{count * SECONDS / seconds:.1f}×" for seconds in measure(family, count, device)]
        print("|", " | ".join([family, *speeds]), "|", flush=True)


if __name__ == "__main__":
    main()
