# shellcheck shell=bash
# The settings of the recipes for your own data: a folder of audio and .txt files, a manifest, or Kaldi directories.
source "$(dirname "${BASH_SOURCE[0]}")/stages.sh"

prep_options=(--split) # holds out `dev` or `test` only where you have no such set
dev_sets=(dev development val valid validation)
test_sets=("${dev_sets[@]}" test testing eval evaluation)

kind=
recipe_options=("kind KIND         folder, manifest or kaldi (default: by what --corpus holds)")

# holds FOLDER FIND_TEST...
holds() {
  [ -n "$(find -L "$@" -type f -print -quit 2>/dev/null)" ]
}

kind_of() {
  if [ -f "$1" ]; then
    echo manifest
  elif holds "$1" -maxdepth 2 \( -name wav.scp -o -name feats.scp \); then
    echo kaldi
  elif holds "$1" -maxdepth 1 \( -iname '*.[ct]sv' -o -iname '*.json' -o -iname '*.jsonl' \) &&
    ! holds "$1" -iname '*.txt' ! -iname 'readme*' ! -iname 'licen[cs]e*'; then
    echo manifest
  else
    echo folder
  fi
}

configure() {
  [ "$stage" -ne 1 ] || find_corpus
  prep_kind=${kind:-$(kind_of "$corpus")}
}
