#!/usr/bin/env bash
# Carnegie Mellon University's AN4: 48 minutes of real speech, mostly spelt names, addresses and numbers.
source "$(dirname "$0")/../../bin/stages.sh"

corpus_url=https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz

run_recipe "$@"
