#!/usr/bin/env bash
# benchmarks/install_peers.sh DIR makes an environment with the Python peers, for compare.py --peers DIR/bin/python.
set -euo pipefail
peers=${1:?name a folder for the environment}

python3 -m venv "$peers"
pip_install() { "$peers/bin/python" -m pip install -q "$@"; }
pip_install "$(grep '^torch==' "$(dirname "$0")/../constraints.txt")" # both sides run on the same torch
pip_install transformers==5.27.1 faster-whisper==1.2.1 lhotse==1.33.0 kaldi-native-io onnx==1.24.0 onnxruntime==1.32.0

# ESPnet asks for Python 3.12 and much else, but these jobs run on 3.11 with only the following.
pip_install typeguard==4.4.4 configargparse humanfriendly scipy librosa torch-complex einops hydra-core h5py \
  editdistance opt_einsum soundfile kaldiio sentencepiece matplotlib tensorboard
"$peers/bin/python" -m pip download -q --no-deps --python-version 3.12 --only-binary=:all: -d "$peers" espnet==202611
pip_install --no-deps --ignore-requires-python "$peers"/espnet-*.whl omniio espnet-model-zoo 'torchaudio==2.11.*'
# torchaudio's compiled parts need CUDA, and no job uses them.
rm -f "$peers"/lib/python*/site-packages/torchaudio/lib/*.so
