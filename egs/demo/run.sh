#!/usr/bin/env bash
# Twenty minutes of synthetic commands and numbers. It shows that everything works, with no download.
source "$(dirname "$0")/../../bin/stages.sh"

default_corpus=$recipe_dir/corpus

run_recipe "$@"
