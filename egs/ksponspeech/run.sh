#!/usr/bin/env bash
# KsponSpeech: 969 hours of spontaneous Korean, scored by character.
source "$(dirname "$0")/../../bin/stages.sh"

feats_options=(--compress)
test_sets=(dev eval_clean eval_other test)
unit=char

transcript=phonetic
recipe_options=("transcript SIDE   phonetic (default) or spelling")
configure() {
  prep_options+=(--transcript "$transcript")
}

run_recipe "$@"
