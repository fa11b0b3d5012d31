#!/usr/bin/env bash
# AISHELL-1: 178 hours of read Mandarin, scored by character.
source "$(dirname "$0")/../../bin/stages.sh"

unit=char

run_recipe "$@"
