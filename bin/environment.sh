# shellcheck shell=bash
# Finds a Python that has asrtool, or installs one in .venv.

venv=$root/.venv
# Holds "unfinished" during an install, then a checksum of what was asked for. A user's own .venv has none.
install_record=$venv/asrtool-install
install_log=$venv/install.log
# Written by `asrtool init`.
pinned_python=$root/.asrtool-python

# use_environment TARGET MODULE...: sets $python to one that has the modules, or pip installs TARGET.
use_environment() {
  local target=$1
  shift
  if install_is_current && find_python "$@"; then
    return
  fi
  [ -f "$root/asrtool/__init__.py" ] ||
    fail "asrtool is no longer installed where this folder expects it; install it, then: asrtool init '$root'"
  install_in_venv "$target"
  python=$venv/bin/python
}

find_python() {
  # An install by pipx or uv puts only a link to the command on PATH.
  local linked pinned=
  linked=$(readlink -f "$(command -v asrtool)" 2>/dev/null) || true
  [ ! -f "$pinned_python" ] || pinned=$(cat "$pinned_python")
  for python in "$pinned" "$venv/bin/python" "${linked%/*}/python" python3; do
    # -P: a source folder in the working directory is not an install.
    "$python" -P -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' \
      "$@" 2>/dev/null && return
  done
  return 1
}

requirements_checksum() {
  cat "$root/pyproject.toml" "$root/constraints.txt" | cksum
}

install_is_current() {
  [ ! -f "$install_record" ] || [ "$(cat "$install_record")" = "$(requirements_checksum)" ]
}

make_venv() {
  local base
  for base in python3 python3.11 python3.12 python3.13 python3.14; do
    if "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      "$base" -m venv --without-pip "$venv" || fail "could not make $venv; delete it and run this again"
      return
    fi
  done
  fail "asrtool needs Python 3.11 or newer, and none is on PATH"
}

pip_install() {
  if ! (cd "$root" && "$venv/bin/python" -m pip install -c constraints.txt "$@") >>"$install_log" 2>&1; then
    tail -n 15 "$install_log" >&2
    fail "the install failed (see $install_log); mend the cause and run this again"
  fi
}

# pip would trust a package that it was stopped in the middle of, so write again all that it had begun.
repair_install() {
  local name begun=()
  while read -r name; do
    [ "$name" = asrtool ] || begun+=("$name")
  done < <(sed -n 's/^Installing collected packages: //p' "$install_log" | tr -s ', ' '\n' | sort -u)
  [ ${#begun[@]} -eq 0 ] || pip_install --ignore-installed --no-deps "${begun[@]}"
}

install_in_venv() {
  say "Installing asrtool and PyTorch in $venv. This may take a few minutes. Log: $install_log"
  [ -x "$venv/bin/python" ] && [ -f "$venv/pyvenv.cfg" ] || make_venv
  # The log is kept until an install finishes: it tells what to repair.
  grep -qs unfinished "$install_record" || : >"$install_log"
  echo unfinished >"$install_record"
  { "$venv/bin/python" -m pip --version || "$venv/bin/python" -m ensurepip; } >>"$install_log" 2>&1 ||
    fail "this Python cannot install pip (see $install_log); on Debian and Ubuntu, install python3-venv"
  repair_install
  pip_install -e "$1"
  requirements_checksum >"$install_record"
}
