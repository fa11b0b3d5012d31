#!/usr/bin/env bash
# Mini LibriSpeech: five hours of read English, learnt from scratch and decoded with a word language model.
source "$(dirname "$0")/../../bin/stages.sh"

extra=cmudict
prep_kind=librispeech
train_sets=(train-clean-5)
dev_sets=(dev-tuning)
test_sets=(dev-tuning dev-rest dev-clean-2)

resources=https://www.openslr.org/resources
published_lm=3-gram.pruned.1e-7.arpa.gz

lm_text=
tuning_ids=
recipe_options=(
  "lm-text FILE      make the language model of this text (default: download the published one)"
  "tuning-ids FILE   the utterances of dev-clean-2 that choose the search's weights (default: 300 at random)"
)

# A restart at a later stage remembers --lm-text, as it does --corpus.
configure() {
  local remembered=$work/lm-text.path
  if [ -n "$lm_text" ]; then
    [ -f "$lm_text" ] || fail "--lm-text $lm_text: no such file"
    mkdir -p "$work"
    absolute "$lm_text" >"$remembered"
  elif [ "$stage" -eq 0 ]; then
    rm -f "$remembered"
  fi
  if [ -f "$remembered" ]; then
    set_path lm.text "$(cat "$remembered")"
  elif downloads || [ -f "$work/$published_lm" ]; then
    set_path lm.arpa "$work/$published_lm"
  elif [ "$stage" -le 3 ] && [[ ${overrides[*]} != *" lm"[.=]* ]]; then
    say "Without --lm-text the language model knows only the training transcripts, and errors are far more."
  fi
}

downloads() {
  [ "$stage" -eq 0 ] && [ -z "$corpus$corpus_url" ]
}

# set_path KEY PATH: quoted for YAML, and placed first, so that the user's own --set wins.
set_path() {
  local quote=\'
  overrides=(--set "$1='${2//$quote/$quote$quote}'" "${overrides[@]}")
}

get_extras() {
  downloads || return 0
  local part
  for part in train-clean-5 dev-clean-2; do
    unpack "$resources/31/$part.tar.gz" "$work/corpus/$part"
  done
  [ -n "$lm_text" ] || download "$resources/11/$published_lm" "$work/$published_lm"
}

# The corpus has no test set, so most of dev-clean-2 is kept from every choice.
make_more_sets() {
  local dev=$work/data/dev-clean-2 choice=(--count 300)
  [ -z "$tuning_ids" ] || choice=(--ids "$tuning_ids")
  asrtool data subset "$dev" "$work/data/dev-tuning" "${choice[@]}" "${overwrite[@]}"
  awk 'NR == FNR { tuning[$1]; next } !($1 in tuning) { print $1 }' \
    "$work/data/dev-tuning/text" "$dev/text" >"$work/log/dev-rest.ids"
  [ ! -s "$work/log/dev-rest.ids" ] ||
    asrtool data subset "$dev" "$work/data/dev-rest" --ids "$work/log/dev-rest.ids" "${overwrite[@]}"
}

run_recipe "$@"
