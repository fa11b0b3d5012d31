#!/usr/bin/env bash
# Runs a recipe, egs/NAME/run.sh, from audio to an error rate. See ./run.sh --help.
[ -n "$BASH_VERSION" ] || exec bash "$0" "$@"
source "$(dirname "$0")/bin/common.sh"

recipe=demo
arguments=()
while [ $# -gt 0 ]; do
  case $1 in
    --recipe=*) recipe=${1#*=} ;;
    --recipe)
      [ $# -gt 1 ] || fail "--recipe needs a name: $(recipe_names)"
      recipe=$2
      shift
      ;;
    *) arguments+=("$1") ;;
  esac
  shift
done

[ -f "$root/egs/$recipe/run.sh" ] || fail "no recipe '$recipe' in $root/egs; choose from: $(recipe_names)"
exec "$BASH" "$root/egs/$recipe/run.sh" "${arguments[@]}"
