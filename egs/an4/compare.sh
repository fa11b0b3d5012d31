#!/usr/bin/env bash
# Trains and decodes the rows of RESULTS.md, after stages 0-2 of the recipe:
#   egs/an4/compare.sh WORK NAME...
# NAME is a config in conf/, or an attention, which goes into las.yaml with a smaller budget.
set -eu
here=$(dirname "$0")
work=$1
shift

for name in "$@"; do
  if [ -f "$here/conf/$name.yaml" ]; then
    "$here/run.sh" --work "$work" --stage 3 --config "$here/conf/$name.yaml"
    continue
  fi
  las=("$here/run.sh" --work "$work" --config "$here/conf/las.yaml" --tag "las_$name")
  "${las[@]}" --stage 3 --set train.epochs=4 --set "model.decoder.attention.kind=$name"
  echo "With the decoder alone:"
  "${las[@]}" --stage 4 --set decode.ctc_weight=0
done
