#!/usr/bin/env bash
# Everything that needs a GPU: the tests marked cuda, the demo recipe, and timings. It stops after 10 minutes.
# benchmarks/gpu.sh [WORK] keeps its files in WORK (default: a new folder in work/).
source "$(dirname "$0")/../bin/common.sh"
source "$root/bin/environment.sh"

use_environment '.[test]' asrtool pytest
"$python" -P -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
  fail "torch sees no GPU; check the driver, and that this build of torch has CUDA"
work=${1:-$root/work/gpu-$(date +%Y%m%d-%H%M%S)}

failed=()
# part NAME SECONDS COMMAND...
part() {
  local name=$1 limit=$2 started=$SECONDS
  shift 2
  say "== $name"
  timeout --kill-after=10 "$limit" "$@" || failed+=("$name")
  say "$name took $((SECONDS - started)) s of its $limit"
}

part tests 240 "$python" -m pytest -q -m cuda "$root/tests"
part recipe 150 "$root/run.sh" --ngpu 1 --work "$work"
part timings 180 "$python" "$root/benchmarks/families.py" --device cuda
[ ${#failed[@]} -eq 0 ] || fail "these parts failed or ran out of time: ${failed[*]}"
