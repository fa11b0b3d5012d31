#!/usr/bin/env bash
# LibriSpeech: read English audiobooks. It uses whichever parts are present.
source "$(dirname "$0")/../../bin/stages.sh"

config=$root/conf/conformer.yaml
prep_options=(--split) # holds out `dev` or `test` only where the corpus has no such part
feats_options=(--compress)
dev_sets=(dev-clean dev-other dev-clean-2 dev)
test_sets=("${dev_sets[@]}" test-clean test-other test)

hours=
recipe_options=("hours 100|960     train on exactly that much (default: every training part present)")
configure() {
  case $hours in
    100) train_sets=(train-clean-100) ;;
    960) train_sets=(train-clean-100 train-clean-360 train-other-500) ;;
    '') train_sets=(train-clean-100 train-clean-360 train-other-500 train-clean-5 train) ;;
    *) fail "--hours $hours: expected 100 or 960" ;;
  esac
  [ -n "$hours" ] && [ -n "$corpus" ] || return 0
  local part
  for part in "${train_sets[@]}"; do
    [ -d "$corpus/$part" ] || [ -d "$corpus/LibriSpeech/$part" ] || [ "$(basename "$corpus")" = "$part" ] ||
      fail "--hours $hours needs $part, which is not in $corpus; unpack it there, or leave out --hours"
  done
}

run_recipe "$@"
