"""The jobs against ESPnet, and one for a GPU that has no peer. Their sides are in {espnet,own}_sides.py."""

import os
import shutil
import subprocess
import sys
from functools import partial

from harness import ASRTOOL, Call, Comparison, Missing, Process, Row, Setting
from workloads import BEAM, CTC_WEIGHT, SECONDS

CLIPS_ON_CPU = 8
# Asked in another process, since torch in this one would count in every side's peak memory.
HAS_BF16 = "import torch, asrtool.runtime.device as d; print(d.has_native_bf16(torch.device('{}')))"


def count_clips(setting: Setting, on_gpu: int) -> int:
    return on_gpu if setting.device == "cuda" else CLIPS_ON_CPU


def with_model(setting: Setting, name: str) -> str:
    """ESPnet's Python, once it has written a model with random weights into the job's folder."""
    python = setting.python_with("espnet2")
    Call(python, "espnet_sides.make_model", name, setting.work).prepare()
    return python


def decoding_peers(setting: Setting) -> dict[str, bool]:
    """Whether each is in int8, which ESPnet offers on a CPU and which costs espnet-an4 no accuracy."""
    return {"ESPnet": False} | ({"ESPnet in int8": True} if setting.device == "cpu" else {})


def joint_search(setting: Setting, name: str, clips: int, batch: int) -> Comparison:
    python, job = with_model(setting, name), (setting.work, setting.device, clips)
    sides, rows = {"default": Call(sys.executable, "own_sides.joint_search", *job, "auto")}, []
    for peer, int8 in decoding_peers(setting).items():
        sides[peer] = Call(python, "espnet_sides.joint_search", *job, batch, int8)
        rows.append(Row(f"Joint beam search, {name}, {clips} clips", "default", (peer,), 10))
    if name == "Conformer" and setting.device == "cpu":
        sides["fp32"] = Call(sys.executable, "own_sides.joint_search", *job, "fp32")
        rows.append(Row(f"Joint beam search, {name}, in fp32", "fp32", ("ESPnet",), 4))
    return Comparison(sides, rows, clips * SECONDS)


def conformer_search(setting: Setting, on_gpu: int = 64) -> Comparison:
    clips = count_clips(setting, on_gpu)
    return joint_search(setting, "Conformer", clips, batch=clips)


def wide_search(setting: Setting) -> Comparison:
    if setting.device != "cuda":
        raise Missing("needs --device cuda")
    return conformer_search(setting, 256)


def las_search(setting: Setting) -> Comparison:
    """ESPnet cannot batch a recurrent decoder, so more clips on a GPU would only raise the ratio."""
    return joint_search(setting, "LAS", count_clips(setting, 16), batch=1)


def transducer_search(setting: Setting) -> Comparison:
    """The search alone, from encoder frames."""
    python, file, clips = setting.python_with("espnet2"), setting.work / "head.pt", count_clips(setting, 16)
    Call(sys.executable, "own_sides.make_transducer", file, clips).prepare()
    sides = {
        "ESPnet, mAES": Call(python, "espnet_sides.transducer_search", file, setting.device, "maes"),
        "default": Call(sys.executable, "own_sides.transducer_search", file, setting.device),
    }
    return Comparison(
        sides, [Row("Transducer beam search", "default", ("ESPnet, mAES",), 5)], clips * SECONDS
    )


def first_losses(ours: float, theirs: float) -> str:
    return f"first loss {ours:.1f} and {theirs:.1f}"


def training(name: str, setting: Setting) -> Comparison:
    python, clips = with_model(setting, name), count_clips(setting, 32)
    job = setting.work, setting.device, clips
    is_bf16 = b"True" in subprocess.check_output([sys.executable, "-c", HAS_BF16.format(setting.device)])
    peer = f"ESPnet in {'bf16' if is_bf16 else 'fp32'}"  # as we are
    sides = {
        "default": Call(sys.executable, "own_sides.training", *job),
        peer: Call(python, "espnet_sides.training", *job, is_bf16),
    }
    rows = [Row(f"Training, {name}", "default", (peer,), 2, first_losses)]
    return Comparison(sides, rows, clips * SECONDS)


def an4_process(setting: Setting) -> Comparison:
    python, model = setting.python_with("espnet2"), setting.data("espnet-an4")
    data, theirs = setting.work / "data", setting.work / "espnet"
    Process([*ASRTOOL, "prep", "an4", setting.data("an4"), data]).run()
    # ESPnet batches in the order of the table, and is faster with like lengths together.
    lines = (data / "test/wav.scp").read_text().splitlines(keepends=True)
    lines.sort(key=lambda line: os.path.getsize(line.split(maxsplit=1)[1].strip()), reverse=True)
    (data / "by_length.scp").write_text("".join(lines))
    espnet = [python, "-m", "espnet2.bin.asr_inference", "--output_dir", theirs, "--log_level", "ERROR"]
    espnet += ["--asr_train_config", model / "config.yaml", "--asr_model_file", model / "valid.acc.ave.pth"]
    espnet += ["--data_path_and_name_and_type", data / "by_length.scp,speech,sound", "--batch_size", 16]
    espnet += ["--beam_size", BEAM, "--ctc_weight", CTC_WEIGHT, "--ngpu", int(setting.device == "cuda")]
    own = [*ASRTOOL, "decode", model, data / "test", "--device", setting.device]
    sides, rows = {"default": Process([*own, "--beam", BEAM, "--ctc-weight", CTC_WEIGHT], transcripts)}, []
    for peer, int8 in decoding_peers(setting).items():
        sides[peer] = Process(
            [*espnet, "--quantize_asr_model", int8],
            read=lambda _: transcripts((theirs / "1best_recog/text").read_text()),
            before=partial(shutil.rmtree, theirs, ignore_errors=True),
        )
        rows.append(Row("espnet-an4 on AN4 test, whole process", "default", (peer,), 8))
    return Comparison(sides, rows)


def transcripts(table: str) -> list[list[str]]:
    return sorted(map(str.split, table.splitlines()))


def large_ctc(setting: Setting) -> Comparison:
    if setting.device != "cuda":
        raise Missing("needs --device cuda")
    clips = 256
    sides = {"default": Call(sys.executable, "own_sides.large_ctc", setting.device, clips)}
    row = Row("A Parakeet-sized CTC model, from samples to greedy text", "default", (), 5000)
    return Comparison(sides, [row], clips * SECONDS)


JOBS = {
    "conformer-search": conformer_search,
    "wide-search": wide_search,
    "las-search": las_search,
    "an4": an4_process,
    "transducer-search": transducer_search,
    "conformer-training": partial(training, "Conformer"),
    "las-training": partial(training, "LAS"),
    "large-ctc": large_ctc,
}
