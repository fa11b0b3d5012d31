# shellcheck shell=bash
# A recipe's settings and its command line. egs/NAME/run.sh changes the settings; the user's options win.

recipe_dir=$(cd "$(dirname "$0")" && pwd)
recipe=$(basename "$recipe_dir")
last_stage=5

# Settings that a recipe may change.
config=$recipe_dir/conf/conformer.yaml
prep_kind=$recipe
prep_options=()
feats_options=()
extra=               # an extra for a clone to install, whose module has the same name
default_corpus=      # a corpus that comes with the recipe
corpus_url=          # a .tar.gz, downloaded when there is no other corpus
train_sets=(train)   # those that the corpus has are joined
dev_sets=(dev)       # the first that the corpus has guides training
test_sets=(dev test) # those that the corpus has are decoded and scored
unit= # without one, training follows its config, and the table counts words
recipe_options=() # "NAME  help": the option --NAME VALUE sets the variable NAME

# A recipe redefines this for settings that depend on the options.
configure() { :; }
# And these for more downloads in stage 0, and for more sets in stage 1.
get_extras() { :; }
make_more_sets() { :; }

corpus=
work=$root/work/$recipe
stage=0
stop_stage=$last_stage
tag=
device=auto
ngpu=0
nj=
cmd=
overrides=()
decode_overrides=()
model_overrides=
chosen_test_sets=()
overwrite=() # the flag, if it was given
trust_code=()

usage() {
  cat <<END
Usage: ./run.sh [--recipe NAME] [OPTION VALUE]...

Stages: 0 get the corpus, 1 prep, 2 feats, 3 train, 4 decode, 5 score.

  --recipe NAME       one of: $(recipe_names) (default: demo)
  --corpus PATH       where the corpus is; a restart at a later stage remembers it
  --corpus-url URL    download the corpus, a .tar.gz, from here
  --work DIR          where everything is written (default: work/$recipe)
  --config YAML       the experiment (default: ${config#"$root"/})
  --set KEY=VALUE     change one of its settings, such as train.epochs=10; repeatable
  --tag NAME          the experiment's folder in WORK/exp (default: the config's name)
  --stage N           start at this stage
  --stop-stage N      stop after this stage
  --ngpu N            train on N GPUs, or 0 for the CPU (default: one GPU if there is one)
  --nj N              split feats and decode into N shards (default: 1, or one a GPU to decode)
  --cmd CMD           run the shards by "slurm [SBATCH OPTIONS]" or a Kaldi launcher (default: local)
  --test-sets "A B"   decode and score these sets in WORK/data (default: ${test_sets[*]})
  --unit word|char    score by this unit (default: ${unit:-word})
  --prep-option ARG   pass ARG to asrtool prep; repeatable
  --feats-option ARG  pass ARG to asrtool feats; repeatable
  --overwrite         replace outputs that asrtool did not write, or that were changed
  --trust-code        import the code that a model directory names
END
  local line
  for line in "${recipe_options[@]}"; do
    echo "  --$line"
  done
}

absolute() {
  case $1 in
    /*) printf '%s\n' "$1" ;;
    \~/*) printf '%s\n' "$HOME/${1#*/}" ;; # the shell leaves the ~ in --work=~/asr
    *) printf '%s\n' "$PWD/${1#./}" ;;
  esac
}

# The path as typed, or else in the recipe, or else beside run.sh.
find_config() {
  local path
  for path in "$(absolute "$1")" "$recipe_dir/$1" "$root/$1"; do
    if [ -f "$path" ]; then
      config=$path
      return
    fi
  done
  fail "--config $1: no such file in $PWD, $recipe_dir or $root"
}

add_override() {
  [[ $1 == ?*=* ]] || fail "--set $1: expected KEY=VALUE, such as train.epochs=10"
  overrides+=(--set "$1")
  if [[ $1 == decode.* ]]; then
    decode_overrides+=(--set "$1")
  else
    model_overrides=1
  fi
}

set_recipe_option() {
  local line
  for line in "${recipe_options[@]}"; do
    if [ "--${line%% *}" = "$1" ]; then
      line=${line%% *}
      printf -v "${line//-/_}" %s "$2"
      return
    fi
  done
  fail "unknown option $1; see ./run.sh --recipe $recipe --help"
}

set_option() {
  case $1 in
    --corpus) corpus=$(absolute "$2") ;;
    --corpus-url) corpus_url=$2 ;;
    --work) work=$(absolute "${2%/}") ;;
    --config) find_config "$2" ;;
    --set) add_override "$2" ;;
    --tag)
      [[ $2 != */* && $2 != .* ]] || fail "--tag $2: expected a plain name, with no slash or leading dot"
      tag=$2
      ;;
    --stage)
      [[ $2 == [0-$last_stage] ]] || fail "--stage $2: expected a number from 0 to $last_stage"
      stage=$2
      ;;
    --stop-stage)
      [[ $2 != *[!0-9]* ]] || fail "--stop-stage $2: expected a number from 0 to $last_stage"
      stop_stage=$2
      ;;
    --ngpu)
      [[ $2 != *[!0-9]* ]] || fail "--ngpu $2: expected a number of GPUs, or 0 for the CPU"
      ngpu=$2 device=cuda
      [ "$ngpu" -gt 0 ] || device=cpu
      ;;
    --nj)
      [[ $2 != *[!0-9]* && $2 != 0* ]] || fail "--nj $2: expected a number of shards, from 1"
      nj=$2
      ;;
    --cmd) cmd=$2 ;;
    --test-sets) read -r -a chosen_test_sets <<<"$2" ;;
    --unit)
      [[ $2 == word || $2 == char ]] || fail "--unit $2: expected word or char"
      unit=$2
      ;;
    --prep-option) prep_options+=("$2") ;;
    --feats-option) feats_options+=("$2") ;;
    *) set_recipe_option "$1" "$2" ;;
  esac
}

parse_options() {
  local name value
  while [ $# -gt 0 ]; do
    case $1 in
      -h | --help)
        usage
        exit
        ;;
      --overwrite)
        overwrite=(--overwrite)
        shift
        continue
        ;;
      --trust[-_]code)
        trust_code=(--trust-code)
        shift
        continue
        ;;
      --*=*) name=${1%%=*} value=${1#*=} ;;
      --*)
        name=$1 value=$2
        [[ $value != --* || $name == --*[-_]option ]] || value=
        shift
        ;;
      *) fail "unexpected argument '$1'; options look like --recipe an4 (see ./run.sh --help)" ;;
    esac
    [ -n "$value" ] || fail "$name: unknown, or its value is missing; see ./run.sh --help"
    # Kaldi's recipes take --stop_stage too.
    set_option "${name//_/-}" "$value"
    shift
  done
  [ "$stage" -le "$stop_stage" ] || fail "--stage $stage is after --stop-stage $stop_stage, so nothing would run"
  [ -z "$corpus" ] || [ -e "$corpus" ] || fail "--corpus $corpus: no such file or folder"
}
