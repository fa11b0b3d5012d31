"""Parakeet and Granite against ONNX Runtime, and Whisper against faster-whisper, as whole processes.

The input is from the LibriSpeech test-other of --data. Each side has made its int8 weights beforehand. Run as
a script, this file is the side of faster-whisper, or of transformers, which is Parakeet's peer on a GPU.
"""

import os
import sys
from collections import ChainMap
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

from harness import ASRTOOL, Comparison, Failed, Missing, Process, Row, Setting, count_cores, same_items

PARAKEET_CTC, BEAM = "nvidia/parakeet-ctc-0.6b", 5
ONNX_SIDES = Path(__file__).with_name("onnx_sides.py")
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
    import soundfile
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    def read(path: str) -> np.ndarray:
        return soundfile.read(path, dtype="float32")[0]  # its own reader needs an older PyAV

    workers = count_cores() if device == "cpu" else 1
    model = WhisperModel(folder, device, compute_type="int8", cpu_threads=1, num_workers=workers)
    options = {"language": "en", "beam_size": BEAM, "without_timestamps": True, "temperature": 0}

    def single(path: str) -> dict[str, str]:
        return {path: " ".join(part.text for part in model.transcribe(read(path), **options)[0])}

    def batched(share: Sequence[str]) -> dict[str, str]:
        """It batches the clips of one recording, so the files are joined."""
        audio = [read(path) for path in share]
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


def _speech(setting: Setting, chosen: slice) -> tuple[list[Path], float, dict[str, str]]:
    """The files, their seconds and their references."""
    import soundfile

    folder = setting.data("LibriSpeech/test-other")
    paths = sorted(folder.rglob("*.flac"))[chosen]
    references = read_texts("".join(path.read_text() for path in folder.rglob("*.trans.txt")))
    seconds = sum(soundfile.info(path).duration for path in paths)
    return paths, seconds, {path.stem: references[path.stem] for path in paths}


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
    located = Process(
        [sys.executable, "-c", f"import asrtool.checkpoints.sources as s; print(s.locate('{name}'))"]
    )
    try:
        return located.run().output[0]
    except Failed:
        raise Missing(f"needs {name}, which could not be downloaded") from None


def _ours(name: str, paths: list[Path], *options: object) -> Process:
    Process([*ASRTOOL, "decode", name, min(paths, key=os.path.getsize), *options]).run()  # fills the cache
    return Process([*ASRTOOL, "decode", name, *paths, *options], read_texts)


def _converted(setting: Setting, name: str, command: Callable[[Path], list[object]]) -> Path:
    """The peer's form of a model, which `command` writes into a folder."""
    folder = setting.kept / name.replace("/", "--")
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        Process(command(folder)).run()
        (folder / "done").touch()
    return folder


def conformer(name: str, chosen: slice, target: float, setting: Setting) -> Comparison:
    python = setting.python_with("transformers", "librosa", "onnx", "onnxruntime")
    (paths, seconds, references), source = _speech(setting, chosen), _download(name)
    if setting.device == "cpu":
        folder = _converted(setting, name, lambda folder: [python, ONNX_SIDES, "export", source, folder])
        if not all((folder / f"{path.stem}.npy").exists() for path in paths):
            Process([python, ONNX_SIDES, "features", source, folder, *paths]).run()
        peer, command = "ONNX Runtime, int8", [python, ONNX_SIDES, "decode", folder]
    else:
        peer, command = (
            "transformers, bf16",
            [python, __file__, "transformers_parakeet", source, setting.device],
        )
    sides = {
        "asrtool": _ours(name, paths, "--device", setting.device),
        peer: Process([*command, *paths], read_texts),
    }
    title = f"{name.partition('/')[2]}, {seconds:.0f} s of audio"
    return Comparison(
        sides, [Row(title, "asrtool", (peer,), target, partial(_agreement, references))], seconds
    )


def whisper(name: str, chosen: slice, setting: Setting) -> Comparison:
    python = setting.python_with("faster_whisper", "transformers")
    paths, seconds, references = _speech(setting, chosen)
    converter = [python, "-m", "ctranslate2.converters.transformers", "--model", _download(name), "--force"]
    converter += ["--quantization", "int8", "--copy_files", "tokenizer.json", "preprocessor_config.json"]
    folder = _converted(setting, name, lambda folder: [*converter, "--output_dir", folder])
    peer = [python, __file__, "faster_whisper_texts", folder, setting.device]
    peers = {
        f"faster-whisper, int8, {mode}": Process([*peer, mode, *paths], read_texts)
        for mode in ("single", "batched")
    }
    ours = _ours(name, paths, "--beam", BEAM, "--language", "en", "--device", setting.device)
    title = f"{name.partition('/')[2]}, beam {BEAM}, {seconds:.0f} s of audio"
    rows = [Row(title, "asrtool", (peer,), 1.5, partial(_agreement, references)) for peer in peers]
    return Comparison({"asrtool": ours, **peers}, rows, seconds)


EVERY_SECOND_FILE, EVERY_FIFTH_FILE, FIVE_SECONDS = slice(0, None, 2), slice(0, None, 5), slice(3, 4)
JOBS = {
    "parakeet-ctc": partial(conformer, PARAKEET_CTC, EVERY_SECOND_FILE, 1.15),
    "parakeet-tdt": partial(conformer, "nvidia/parakeet-tdt-0.6b-v3", EVERY_SECOND_FILE, 1.15),
    "granite": partial(conformer, "ibm-granite/granite-speech-5.0-470m-turboctc", EVERY_SECOND_FILE, 1.15),
    "one-file": partial(conformer, PARAKEET_CTC, FIVE_SECONDS, 1),
    "whisper-base": partial(whisper, "openai/whisper-base", EVERY_SECOND_FILE),
    "whisper-small": partial(whisper, "openai/whisper-small", EVERY_FIFTH_FILE),
}

if __name__ == "__main__":
    for path, text in globals()[sys.argv[1]](*sys.argv[2:]).items():
        print(Path(path).stem, *text.split())
