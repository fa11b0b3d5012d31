"""Time joint CTC/attention beam search, encoder included, in ESPnet and in asrtool, on the same weights.

    python benchmarks/beam_search.py ESPNET_PYTHON [--runs 3]

The weights are random, so both are made to write 35 tokens for each of 8 clips of 10 s. Beam 10, CTC 0.3.
Each side runs in its own process, in turn, and times a second pass after one to warm up.
Random weights give near ties, so transcripts are compared elsewhere: see espnet_agreement.py.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml

CLIPS, SECONDS, TOKENS, FRAMES = 8, 10, 35, 250
MODELS = {
    "Conformer": {
        "vocabulary": 5000,
        "encoder": "conformer",
        "encoder_conf": {
            "num_blocks": 12,
            "linear_units": 1024,
            "macaron_style": True,
            "rel_pos_type": "latest",
        },
        "decoder": "transformer",
        "decoder_conf": {"num_blocks": 6, "linear_units": 2048},
    },
    "LAS": {
        "vocabulary": 300,
        "encoder": "vgg_rnn",
        "encoder_conf": {"num_layers": 3},
        "decoder": "rnn",
        "decoder_conf": {},
    },
}


def make_model(name, directory):
    from espnet2.tasks.asr import ASRTask

    settings = dict(MODELS[name])
    words = [f"w{index}" for index in range(settings.pop("vocabulary") - 3)]
    config = yaml.safe_load(yaml.safe_dump(ASRTask.get_default_config())) | settings
    config |= {"token_list": ["<blank>", "<unk>", *words, "<sos/eos>"], "token_type": "word"}
    config["frontend_conf"] = {"win_length": 400, "hop_length": 160}
    torch.manual_seed(0)
    weights = ASRTask.build_model(argparse.Namespace(**config)).state_dict()
    for key in weights.keys() & {"decoder.output_layer.bias", "decoder.output.bias"}:
        weights[key][-1] -= 1e4  # neither side ends before its limit
    torch.save(weights, directory / "valid.acc.ave.pth")
    (directory / "config.yaml").write_text(yaml.safe_dump(config))


def espnet(directory, clips):
    from espnet2.bin.asr_inference import Speech2Text

    batched = "rnn" not in yaml.safe_load((directory / "config.yaml").read_text())["decoder"]
    files = directory / "config.yaml", directory / "valid.acc.ave.pth"
    decoder = Speech2Text(
        *files, beam_size=10, ctc_weight=0.3, maxlenratio=-float(TOKENS), batch_size=CLIPS if batched else 1
    )
    if batched:
        lengths = torch.full((CLIPS,), clips.shape[1])
        return lambda: [best[0][0] for best in decoder.batch_decode(torch.from_numpy(clips), lengths)]
    return lambda: [decoder(clip)[0][0] for clip in clips]


def asrtool(directory, clips, precision):
    from asrtool import Recognizer

    recognizer, ratio = Recognizer.load(directory, "cpu", precision), (TOKENS + 0.5) / FRAMES
    return lambda: [
        t.text for t in recognizer.transcribe(list(clips), beam=10, ctc_weight=0.3, max_length_ratio=ratio)
    ]


def measure(side, directory):
    clips = np.random.default_rng(0).normal(0, 0.1, (CLIPS, SECONDS * 16000)).astype(np.float32)
    clips *= np.sin(np.arange(clips.shape[1], dtype=np.float32) / 1500) ** 2
    decode = espnet(directory, clips) if side == "espnet" else asrtool(directory, clips, side)
    decode()
    started = time.perf_counter()
    texts = decode()
    seconds = time.perf_counter() - started
    assert [len(text.split()) for text in texts] == [TOKENS] * CLIPS, "the two sides must do equal work"
    print(json.dumps({"seconds": seconds}))


def in_process(python, *arguments):
    done = subprocess.run(
        [python, __file__, "-", "--part", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.strip().rpartition("\n")[2]


def compare(python, runs):
    for name in MODELS:
        with tempfile.TemporaryDirectory() as directory:
            in_process(python, name, directory)
            sides = {"espnet": python, "auto": sys.executable, "fp32": sys.executable}
            rounds = [
                {side: json.loads(in_process(program, side, directory)) for side, program in sides.items()}
                for _ in range(runs)
            ]
        for side in sides:
            ratios = [results["espnet"]["seconds"] / results[side]["seconds"] for results in rounds]
            print(
                f"{name}, {side}: {statistics.median(r[side]['seconds'] for r in rounds):.2f} s, "
                f"{statistics.median(ratios):.1f} times ESPnet ({min(ratios):.1f} to {max(ratios):.1f})",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("espnet_python")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.part:
        (make_model if given.part[0] in MODELS else measure)(given.part[0], Path(given.part[1]))
    else:
        compare(given.espnet_python, given.runs)
