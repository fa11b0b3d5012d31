#!/usr/bin/env bash
# Adapt a pretrained model to your own data, which is taken as in the custom recipe.
source "$(dirname "$0")/../../bin/own_data.sh"

config=$recipe_dir/conf/parakeet_ctc.yaml

run_recipe "$@"
