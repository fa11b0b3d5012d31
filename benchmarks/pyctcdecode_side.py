"""pyctcdecode's side of word_search.py, which runs it in an environment with numpy<2 and kenlm."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from pyctcdecode import build_ctcdecoder

BEAM, ALPHA, BETA = 100, 0.5, 1.5


def main(folder):
    labels = json.loads((folder / "labels.json").read_text())
    decoder = build_ctcdecoder(labels, str(folder / "lm.arpa"), alpha=ALPHA, beta=BETA)
    matrices = list(np.load(folder / "log_probs.npz").values())
    began = time.process_time()
    texts = [decoder.decode(matrix, beam_width=BEAM) for matrix in matrices]
    (folder / "result.json").write_text(json.dumps([texts, time.process_time() - began]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
