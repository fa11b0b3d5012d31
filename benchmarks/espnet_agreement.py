"""Train a small LAS and a small E-Branchformer with ESPnet, and compare its transcripts with asrtool's.

    python benchmarks/espnet_agreement.py ESPNET_PYTHON DATA_ROOT WORK

DATA_ROOT holds train, dev and test, as `asrtool prep an4` writes them. It takes some minutes on a CPU.
"""

import argparse
import subprocess
from pathlib import Path

import yaml

from asrtool import Recognizer
from asrtool.data.audio import count_samples
from asrtool.data.datadir import read_data_dir
from asrtool.data.tables import read_table, write_table
from asrtool.scoring import error_rate

MODELS = {
    "las": {
        "encoder": "rnn",
        "encoder_conf": {"num_layers": 2, "hidden_size": 64, "output_size": 64, "subsample": [2, 2]},
        "decoder": "rnn",
        "decoder_conf": {"hidden_size": 64, "att_conf": {"adim": 32, "aconv_chans": 4, "aconv_filts": 15}},
    },
    "e_branchformer": {
        "encoder": "e_branchformer",
        "encoder_conf": {
            "output_size": 48,
            "num_blocks": 2,
            "linear_units": 96,
            "cgmlp_linear_units": 96,
            "cgmlp_conv_kernel": 15,
            "use_ffn": True,
            "macaron_ffn": True,
        },
        "decoder": "transformer",
        "decoder_conf": {"num_blocks": 1, "linear_units": 96},
    },
}
TRAINING = {
    "token_type": "word",
    "frontend_conf": {"n_mels": 24, "win_length": 400, "hop_length": 240},
    "normalize_conf": {"norm_vars": True},
    "model_conf": {"ctc_weight": 0.5, "report_cer": False, "report_wer": False},
    "optim": "adam",
    "optim_conf": {"lr": 4e-3},
    "batch_type": "sorted",
    "batch_size": 8,
    "max_epoch": 14,
    "best_model_criterion": [["valid", "acc", "max"]],
    "keep_nbest_models": 3,
    "num_workers": 0,
    "num_att_plot": 0,
    "use_matplotlib": False,
    "use_tensorboard": False,
}


def espnet(python, command, log, *arguments):
    with log.open("w") as file:
        words = [python, "-m", f"espnet2.bin.{command}", *map(str, arguments)]
        subprocess.run(words, stdout=file, stderr=file, check=True)


def train(python, settings, data, exp):
    words = {word for text in read_table(data / "train/text").values() for word in text.split()}
    (exp / "tokens").write_text("\n".join(["<blank>", "<unk>", *sorted(words), "<sos/eos>"]) + "\n")
    (exp / "train.yaml").write_text(yaml.safe_dump(TRAINING | settings))
    arguments = ["--config", exp / "train.yaml", "--token_list", exp / "tokens", "--output_dir", exp]
    for theirs, ours in (("train", "train"), ("valid", "dev")):
        write_table(
            exp / f"{ours}.shape", {u.id: count_samples(u, 16000) for u in read_data_dir(data / ours)}
        )
        arguments += [f"--{theirs}_shape_file", exp / f"{ours}.shape"]
        for table in ("wav.scp,speech,sound", "text,text,text"):
            arguments += [f"--{theirs}_data_path_and_name_and_type", data / ours / table]
    espnet(python, "asr_train", exp / "train.log", *arguments)


def decode(python, data, exp):
    arguments = ["--asr_train_config", exp / "config.yaml", "--asr_model_file", exp / "valid.acc.ave.pth"]
    arguments += ["--data_path_and_name_and_type", data / "test/wav.scp,speech,sound", "--num_workers", 0]
    arguments += ["--beam_size", 10, "--ctc_weight", 0.3, "--ctc_window_margin", 0]
    espnet(python, "asr_inference", exp / "decode.log", *arguments, "--output_dir", exp / "decode")
    return read_table(exp / "decode/1best_recog/text")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("python", "data", "work"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    test = read_data_dir(given.data / "test")
    for name, settings in MODELS.items():
        exp = given.work / name
        exp.mkdir(parents=True, exist_ok=True)
        if not (exp / "valid.acc.ave.pth").exists():
            train(given.python, settings, given.data, exp)
        theirs = decode(given.python, given.data, exp)
        ours = [
            found.text for found in Recognizer.load(exp, precision="fp32").transcribe([u.audio for u in test])
        ]
        same = sum(text == theirs[u.id] for u, text in zip(test, ours, strict=True))
        rate = error_rate([u.text for u in test], ours, "word")
        print(f"{name}: {same} of {len(test)} transcripts are ESPnet's; WER {rate:.1f}%", flush=True)


if __name__ == "__main__":
    main()
