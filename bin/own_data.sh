# shellcheck shell=bash
# The settings of the recipes for your own data: whatever `asrtool prep auto` reads.
source "$(dirname "${BASH_SOURCE[0]}")/stages.sh"

prep_options=(--split) # holds out `dev` or `test` only where you have no such set
dev_sets=(dev development val valid validation)
test_sets=("${dev_sets[@]}" test testing eval evaluation)

kind=auto
recipe_options=("kind KIND         folder, manifest, kaldi, lhotse or huggingface (default: by what --corpus holds)")

configure() {
  prep_kind=$kind
}
