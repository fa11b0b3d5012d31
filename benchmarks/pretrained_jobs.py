"""Parakeet against transformers, and Whisper against faster-whisper, as whole processes.

The input is the LibriSpeech test-other of --data. Run as a script, this file is the peers' side.
"""

import os
import sys
from collections import ChainMap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

from harness import ASRTOOL, Comparison, Failed, Missing, Process, Row, Setting, same_items

WHISPER, BEAM = "openai/whisper-base", 5
# On a CPU, transformers is as fast with other batch sizes and with eager attention.
TRANSFORMERS_BATCH, FASTER_WHISPER_BATCH = 4, 8


def transformers_parakeet(name: str, device: str, *paths: str) -> dict[str, str]:
    import soundfile
    import torch
    import transformers

    kind = transformers.AutoModelForCTC if "ctc" in name else transformers.AutoModelForTDT
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = kind.from_pretrained(name, dtype=torch.bfloat16).to(device)
    audio = {path: soundfile.read(path, dtype="float32")[0] for path in paths}
    ordered, texts = sorted(paths, key=lambda path: -len(audio[path])), []
    for start in range(0, len(ordered), TRANSFORMERS_BATCH):
        batch = [audio[path] for path in ordered[start : start + TRANSFORMERS_BATCH]]
        inputs = processor(batch, sampling_rate=16000, return_tensors="pt").to(device, torch.bfloat16)
        with torch.inference_mode():
            found = model.generate(**inputs)
        texts += processor.batch_decode(getattr(found, "sequences", found), skip_special_tokens=True)
    return dict(zip(ordered, texts, strict=True))


def faster_whisper_texts(folder: str, device: str, mode: str, *paths: str) -> dict[str, str]:
    """A worker for each core, and no times, voice detection or fallback, which would all add work."""
    sys.modules["torch"] = sys.modules["transformers"] = None  # CTranslate2 imports them if it can
    import numpy as np
    from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio

    workers = len(os.sched_getaffinity(0)) if device == "cpu" else 1
    model = WhisperModel(folder, device, compute_type="int8", cpu_threads=1, num_workers=workers)
    options = {"language": "en", "beam_size": BEAM, "without_timestamps": True, "temperature": 0}

    def single(path: str) -> dict[str, str]:
        return {path: " ".join(part.text for part in model.transcribe(path, **options)[0])}

    def batched(share: Sequence[str]) -> dict[str, str]:
        """It batches the clips of one recording, so the files are joined."""
        audio = [decode_audio(path) for path in share]
        edges = np.cumsum([0, *map(len, audio)]) / 16000
        clips = [{"start": start, "end": end} for start, end in pairwise(edges)]
        parts, _ = BatchedInferencePipeline(model).transcribe(
            np.concatenate(audio), clip_timestamps=clips, batch_size=FASTER_WHISPER_BATCH, **options
        )
        return dict(zip(share, (part.text for part in parts), strict=True))

    ordered = sorted(paths, key=os.path.getsize, reverse=True)
    with ThreadPoolExecutor(workers) as pool:
        shares = [ordered[n::workers] for n in range(workers)]
        return dict(ChainMap(*(pool.map(single, ordered) if mode == "single" else pool.map(batched, shares))))


def read_texts(output: str) -> dict[str, str]:
    return dict(line.partition(" ")[::2] for line in output.splitlines())


def _speech(setting: Setting) -> tuple[list[Path], float, dict[str, str]]:
    """The files, their seconds and their references."""
    import soundfile

    folder = setting.data("LibriSpeech/test-other")
    paths = sorted(folder.rglob("*.flac"))
    references = read_texts("".join(path.read_text() for path in folder.rglob("*.trans.txt")))
    return paths, sum(soundfile.info(path).duration for path in paths), references


def _agreement(references: dict[str, str], ours: dict[str, str], theirs: dict[str, str]) -> str:
    from asrtool.scoring import error_rate
    from asrtool.text.normalize import drop_punctuation

    said, *heard = (
        [" ".join(drop_punctuation(texts[key]).lower().split()) for key in references]
        for texts in (references, ours, theirs)
    )
    own_rate, their_rate = (error_rate(said, texts, "word") for texts in heard)
    return f"{same_items(*heard)}; WER {own_rate:.2f} against {their_rate:.2f}"


def _download(name: str) -> str:
    """Before the clock starts. Both sides then read this copy."""
    located = Process([sys.executable, "-c", f"import asrtool.pretrained as p; print(p.locate('{name}'))"])
    try:
        return located.run().output[0]
    except Failed:
        raise Missing(f"needs {name}, which could not be downloaded") from None


def parakeet(name: str, setting: Setting) -> Comparison:
    python = setting.python_with("transformers", "librosa")
    (paths, seconds, references), folder = _speech(setting), _download(name)
    sides = {
        "asrtool": Process([*ASRTOOL, "decode", name, *paths, "--device", setting.device], read_texts),
        "transformers, bf16": Process(
            [python, __file__, "transformers_parakeet", folder, setting.device, *paths], read_texts
        ),
    }
    title = f"{name.partition('/')[2]}, whole process"
    row = Row(title, "asrtool", ("transformers, bf16",), 2, partial(_agreement, references))
    return Comparison(sides, [row], seconds)


def whisper(setting: Setting) -> Comparison:
    python = setting.python_with("faster_whisper", "transformers")
    (paths, seconds, references), converted = _speech(setting), setting.work / "converted"
    converter = [python, "-m", "ctranslate2.converters.transformers", "--model", _download(WHISPER)]
    copied = ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
    Process([*converter, "--output_dir", converted, "--quantization", "int8", *copied]).run()
    options = ["--beam", BEAM, "--language", "en", "--device", setting.device]
    peer = [python, __file__, "faster_whisper_texts", converted, setting.device]
    peers = {
        f"faster-whisper, int8, {mode}": Process([*peer, mode, *paths], read_texts)
        for mode in ("single", "batched")
    }
    sides = {"asrtool": Process([*ASRTOOL, "decode", WHISPER, *paths, *options], read_texts), **peers}
    row = Row(
        "whisper-base, beam 5, whole process", "asrtool", tuple(peers), 1, partial(_agreement, references)
    )
    return Comparison(sides, [row], seconds)


JOBS = {
    "parakeet-ctc": partial(parakeet, "nvidia/parakeet-ctc-0.6b"),
    "parakeet-tdt": partial(parakeet, "nvidia/parakeet-tdt-0.6b-v3"),
    "whisper": whisper,
}

if __name__ == "__main__":
    for path, text in globals()[sys.argv[1]](*sys.argv[2:]).items():
        print(Path(path).stem, *text.split())
