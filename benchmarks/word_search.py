"""The word search beside pyctcdecode: word errors, and CPU seconds on one thread for the search alone.

python3 -m venv peer && peer/bin/pip install 'numpy<2' pyctcdecode kenlm
python benchmarks/word_search.py MODEL DATA_DIR WORDS.arpa [peer/bin/python]

Both search the same log-probabilities. Loading the language model is not timed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from asrtool.checkpoints.sources import load_model
from asrtool.data.audio import ReadOptions
from asrtool.data.batches import sorted_batches
from asrtool.data.datadir import read_data_dir
from asrtool.features.source import FeatureSource
from asrtool.lm.arpa import open_bytes
from asrtool.search.fusion import FusionLoader, with_search_defaults
from asrtool.search.words import Pruning, WordSearch
from asrtool.tensors import pad
from asrtool.text.tokens import SPACE


def own_side(system, matrices, arpa):
    fusion = FusionLoader(system.tokenizer, system.config.tokens.kind, system.model.device).load([arpa])
    config = with_search_defaults(system.model, system.config.decode, fusion)
    search, texts = WordSearch(fusion.lexicon, config, Pruning.of(config)), {}
    seconds = [len(matrix) * system.encoder_frame_seconds for matrix in matrices]
    began = time.process_time()
    for batch in sorted_batches(seconds, config.batch_seconds):
        state = search.feed(search.start(len(batch)), pad([matrices[index] for index in batch]))
        for index, (best,) in zip(batch, search.finish(state), strict=True):
            texts[index] = system.tokenizer.decode(best.tokens)
    return [texts[index] for index in range(len(matrices))], time.process_time() - began


def peer_side(system, matrices, arpa, python):
    labels = [piece.replace(SPACE, " ") for piece in system.tokenizer.pieces]
    labels[system.tokenizer.vocabulary.blank] = ""
    with tempfile.TemporaryDirectory() as name, open_bytes(arpa) as source:
        folder = Path(name)
        (folder / "labels.json").write_text(json.dumps(labels))
        np.savez(folder / "log_probs.npz", *matrices)
        with (folder / "lm.arpa").open("wb") as copy:
            copy.writelines(line for line in source if not line.startswith(b"#"))
        subprocess.run([python, Path(__file__).with_name("pyctcdecode_side.py"), folder], check=True)
        return json.loads((folder / "result.json").read_text())


@torch.inference_mode()
def main(model, data, arpa, python=None):
    torch.set_num_threads(1)
    system, utterances = load_model(model), read_data_dir(Path(data))
    features = map(FeatureSource(system.config.features, ReadOptions()).read, utterances)
    heard = (system.model.ctc(system.model.encode(pad([matrix]))) for matrix in features)
    matrices = [values[0, : lengths[0]] for values, lengths in heard]
    references = [utterance.text.lower().split() for utterance in utterances]
    results = {"asrtool": own_side(system, matrices, Path(arpa))}
    if python:
        results["pyctcdecode"] = peer_side(system, matrices, Path(arpa), python)
    for name, (texts, seconds) in results.items():
        errors = sum(map(Levenshtein.distance, references, (text.lower().split() for text in texts)))
        print(f"{name}: WER {100 * errors / sum(map(len, references)):.2f}, {errors} errors, {seconds:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
