# shellcheck shell=bash
# What every script starts with.
#
# The scripts keep to bash 3.2, which macOS ships: no associative arrays or mapfile, and no `set -u`,
# under which an empty array is an error there.
set -eo pipefail
unset CDPATH

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() {
  printf '%s\n' "$*" >&2
}

fail() {
  say "error: $*"
  exit 1
}

recipe_names() {
  local script names=()
  for script in "$root"/egs/*/run.sh; do
    names+=("$(basename "$(dirname "$script")")")
  done
  echo "${names[*]}"
}
