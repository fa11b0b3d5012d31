#!/usr/bin/env bash
# Mozilla Common Voice: read sentences. --corpus is one language's folder, which holds clips/.
source "$(dirname "$0")/../../bin/stages.sh"

feats_options=(--compress)

run_recipe "$@"
