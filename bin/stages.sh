# shellcheck shell=bash
# The stages of every recipe. egs/NAME/run.sh sources this, changes a few settings and calls run_recipe.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$root/bin/options.sh"
source "$root/bin/environment.sh"

stage_names=(corpus prep feats train decode score)
first_experiment_stage=3 # the stages before it serve every experiment in the work folder

stage_corpus() {
  get_extras
  find_corpus
  if [ -z "$corpus" ]; then
    [ -n "$corpus_url" ] || fail "the $recipe recipe has no corpus to download; name yours with --corpus PATH"
    corpus=$work/corpus
    unpack "$corpus_url" "$corpus"
  fi
  note "The corpus is $corpus"
}

stage_prep() {
  local name
  find_corpus
  [ -n "$corpus" ] || fail "there is no corpus yet; name it with --corpus PATH, or start at --stage 0"
  touch "$work/log/.prep-started"
  asrtool prep "$prep_kind" "$corpus" "$work/data" "${prep_options[@]}" "${overwrite[@]}"
  make_more_sets
  for name in "${train_sets[@]}" "${dev_sets[@]}" "${test_sets[@]}"; do
    if has_set "$name" && [ "$work/log/.prep-started" -nt "$work/data/$name/text" ]; then
      fail "$work/data/$name is not from this corpus; delete it, or keep it and go on with --stage 2"
    fi
  done
  find_sets
  if [ ${#train_parts[@]} -gt 1 ]; then
    asrtool data combine "$work/data/$train_set" "${train_parts[@]}" "${overwrite[@]}"
  fi
  note "Made data directories in $work/data: $train_set ${held_out_sets[*]}"
}

stage_feats() {
  local name options=(--config "$config" "${overrides[@]}" "${feats_options[@]}")
  options+=(${nj:+--nj "$nj"} ${cmd:+--cmd "$cmd"} "${trust_code[@]}" "${overwrite[@]}")
  find_sets
  require "$work/data/$train_set" 1
  asrtool feats "$work/data/$train_set" "$work/feats/$train_set" "${options[@]}" --perturb
  for name in "${held_out_sets[@]}"; do
    asrtool feats "$work/data/$name" "$work/feats/$name" "${options[@]}" --train-dir "$work/data/$train_set"
  done
  note "Made features in $work/feats: $train_set ${held_out_sets[*]}"
}

stage_train() {
  local processes=()
  [ "$ngpu" -le 1 ] || processes=(--nj "$ngpu")
  find_sets
  require "$work/feats/$train_set" 2
  require "$work/feats/$dev_set" 2
  asrtool train "$config" "$work/feats/$train_set" "$work/feats/$dev_set" "$exp" \
    "${overrides[@]}" ${unit:+--unit "$unit"} --device "$device" "${processes[@]}" \
    "${trust_code[@]}" "${overwrite[@]}"
  trust_code=(--trust-code) # any code that this model names is the config's own
  note "Made the model $exp/model and the learning curves $exp/curves.png"
}

stage_decode() {
  local name shards=$nj
  [ "$ngpu" -le 1 ] || shards=${nj:-$ngpu}
  local options=(--device "$device" ${shards:+--nj "$shards"} ${cmd:+--cmd "$cmd"})
  options+=("${trust_code[@]}" "${overwrite[@]}")
  find_sets
  require "$exp/model" 3
  if [ "$stage" -gt 3 ] && [ -n "$model_overrides" ]; then
    note "The model is trained already, so only the --set keys that start with decode. have an effect."
  fi
  require_held_out "$work/feats" 2
  for name in "${decoded_sets[@]}"; do
    asrtool decode "$exp/model" "$work/feats/$name" --out "$exp/decode_$name" \
      "${decode_overrides[@]}" "${options[@]}"
    note "Made the transcripts $exp/decode_$name/text"
    [ ! -f "$exp/source.json" ] || decode_with_source "$name" "${options[@]}"
  done
}

# decode_with_source SET OPTION...: by the untouched model that was fine-tuned, for the table.
decode_with_source() {
  local source language task
  source=$(about_source source)
  language=$(about_source language)
  task=$(about_source task)
  asrtool decode "$source" "$work/feats/$1" --out "$exp/source/decode_$1" \
    ${language:+--language "$language"} --task "$task" "${@:2}"
}

about_source() {
  "$python" -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]] or "")' "$1" <"$exp/source.json"
}

stage_score() {
  local name unit=$unit normalize=()
  if [ -f "$exp/source.json" ]; then # as training compared the two models
    unit=${unit:-$(about_source unit)} normalize=(--normalize)
  fi
  unit=${unit:-word}
  find_sets
  require_held_out "$work/data" 1
  for name in "${decoded_sets[@]}"; do
    require "$exp/decode_$name/text" 4
    [ ! -f "$exp/source.json" ] || require "$exp/source/decode_$name/text" 4
    asrtool score "$work/data/$name" "$exp/decode_$name" --unit "$unit" --out "$exp/decode_$name/score" \
      "${normalize[@]}" "${overwrite[@]}"
  done
  logged "$python" "$root/bin/results.py" "$work/data" "$exp" "$unit" "${decoded_sets[@]}" "${overwrite[@]}"
  note "Made the table $exp/results.md"
}

# For a restart at a later stage. A run from the start depends on its own options alone.
remember_corpus() {
  if [ -n "$corpus" ]; then
    printf '%s\n' "$corpus" >"$work/corpus.path"
  elif [ "$stage" -eq 0 ]; then
    rm -f "$work/corpus.path"
  fi
}

# Sets $corpus from --corpus, an earlier --corpus, the recipe or an earlier download; else leaves it empty.
find_corpus() {
  [ -z "$corpus" ] || return 0
  if [ -f "$work/corpus.path" ]; then
    corpus=$(cat "$work/corpus.path")
    [ -e "$corpus" ] || fail "the corpus is no longer at $corpus; name it again with --corpus PATH"
  elif [ -n "$default_corpus" ]; then
    corpus=$default_corpus
  elif [ -d "$work/corpus" ]; then
    corpus=$work/corpus
  fi
}

has_set() {
  [ -f "$work/data/$1/text" ]
}

# Gives each of the sets in WORK/data its part: train_parts, train_set, dev_set, decoded_sets, held_out_sets.
find_sets() {
  local name
  require "$work/data" 1
  train_parts=() dev_set='' decoded_sets=("${chosen_test_sets[@]}")

  for name in "${train_sets[@]}"; do
    if has_set "$name"; then
      train_parts+=("$work/data/$name")
      train_set=$name
    fi
  done
  [ ${#train_parts[@]} -gt 0 ] || fail "$work/data has no training set; expected one of: ${train_sets[*]}"
  [ ${#train_parts[@]} -eq 1 ] || train_set=train_all

  for name in "${dev_sets[@]}"; do
    if has_set "$name"; then
      dev_set=$name
      break
    fi
  done
  [ -n "$dev_set" ] || fail "$work/data has no dev set; expected one of: ${dev_sets[*]}"

  if [ ${#decoded_sets[@]} -eq 0 ]; then
    for name in "${test_sets[@]}"; do
      ! has_set "$name" || decoded_sets+=("$name")
    done
  fi
  [ ${#decoded_sets[@]} -gt 0 ] || fail "$work/data has no set to decode; name one with --test-sets"

  held_out_sets=("$dev_set")
  for name in "${decoded_sets[@]}"; do
    has_set "$name" || fail "--test-sets: $work/data/$name/text does not exist; prepare that set first"
    [[ $name == "$dev_set" || $name == "$train_set" ]] || held_out_sets+=("$name")
  done
}

# require PATH STAGE
require() {
  [ -e "$1" ] || fail "$1 is missing; stage $2 makes it, so start at --stage $2 or before"
}

# require_held_out FOLDER STAGE: only under a training set's name may a model meet its training utterances.
require_held_out() {
  local name sets=()
  for name in "${decoded_sets[@]}"; do
    require "$1/$name" "$2"
    [[ " $train_set ${train_sets[*]} " == *" $name "* ]] || sets+=("$1/$name")
  done
  # Release 0.1 kept no record of them. Its model is safe while the sets are those that it was trained with.
  if [ ! -f "$exp/model/training_utterances.txt" ] && [ -f "$exp/checkpoints/latest.pt" ] &&
    [ "$work/data/$train_set/text" -nt "$exp/model/model.safetensors" ]; then
    fail "the sets were made anew after $exp/model was trained, so it may have heard the test sets;" \
      "start at --stage 3, which checks the data and does not train a finished run again"
  fi
  logged "$python" "$root/bin/held_out.py" "$exp/model" "${sets[@]}"
}

# download URL FILE, and unpack URL DIR for a .tar.gz of one folder. Neither repeats what is there.
download() {
  [ -e "$2" ] || logged "$python" "$root/bin/download.py" "$1" "$2"
}

unpack() {
  [ -e "$2" ] || logged "$python" "$root/bin/download.py" "$1" "$2" --unpack
}

note() {
  printf '%s\n' "$*" | tee -a "$log" >&2
}

logged() {
  "$python" "$root/bin/logged.py" "$log" "$@" || {
    local status=$?
    say "Stage $current_stage stopped. Its log is $log; go on from here with --stage $current_stage."
    exit $status
  }
}

asrtool() {
  logged "$python" -P -m asrtool "$@"
}

run_recipe() {
  parse_options "$@"
  configure
  local name=${config##*/} started
  exp=$work/exp/${tag:-${name%.*}}
  if [ -n "$extra" ] && [ -f "$root/asrtool/__init__.py" ]; then
    use_environment ".[$extra]" asrtool "$extra"
  else
    use_environment . asrtool
  fi
  mkdir -p "$work/log"
  remember_corpus
  say "Recipe $recipe with $config"

  for current_stage in "${!stage_names[@]}"; do
    [ "$current_stage" -ge "$stage" ] && [ "$current_stage" -le "$stop_stage" ] || continue
    name=${stage_names[current_stage]}
    log=$work/log/${current_stage}_$name.log
    [ "$current_stage" -lt $first_experiment_stage ] || log=${log%.log}.${exp##*/}.log
    started=$SECONDS
    note "== Stage $current_stage: $name"
    "stage_$name"
    note "Stage $current_stage took $((SECONDS - started)) s"
  done

  if [ "$stop_stage" -ge $last_stage ]; then
    say
    cat "$exp/results.md"
  fi
}
