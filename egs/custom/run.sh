#!/usr/bin/env bash
# Train from scratch on your own data: a folder of audio and .txt files, a manifest, or Kaldi data directories.
source "$(dirname "$0")/../../bin/own_data.sh"

run_recipe "$@"
