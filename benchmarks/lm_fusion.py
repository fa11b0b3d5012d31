"""What fusing a language model adds to the search's CPU time, which is less than all of decoding's.

python benchmarks/lm_fusion.py MODEL DATA_DIR LM [UTTERANCES_A_BATCH]

The two sides take turns on each batch, and each keeps its best of three times.
"""

import sys
import time
from pathlib import Path

import torch

from asrtool.checkpoints.sources import load_model
from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import read_data_dir
from asrtool.features.source import FeatureSource
from asrtool.lm import load_lm
from asrtool.search.decoding import search
from asrtool.search.fusion import NO_FUSION, Fusion
from asrtool.search.options import DecodeConfig
from asrtool.tensors import pad

UTTERANCES, TURNS = 40, 3


@torch.inference_mode()
def main(model_name, data, lm_path, size="20"):
    system, size = load_model(model_name), int(size)
    began = time.process_time()
    fusion = Fusion(token_lm=load_lm(Path(lm_path), system.tokenizer, system.model.device))
    loading = time.process_time() - began
    source = FeatureSource(system.config.features, ReadOptions())
    features = sorted(map(source.read, read_data_dir(Path(data))[:UTTERANCES]), key=len)

    def seconds(encoded, fusion):
        began = time.process_time()
        search(system.model, encoded, DecodeConfig(), fusion)
        return time.process_time() - began

    plain = fused = 0
    for first in range(0, len(features), size):
        encoded = system.model.encode(pad(features[first : first + size]))
        turns = [(seconds(encoded, NO_FUSION), seconds(encoded, fusion)) for _ in range(TURNS)]
        plain, fused = plain + min(turn[0] for turn in turns), fused + min(turn[1] for turn in turns)
    print(f"search {plain:.3f} s, fused {fused:.3f} s: {fused / plain - 1:+.1%}; loading {loading:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
