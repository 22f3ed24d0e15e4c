#!/usr/bin/env bash
# Usage: use_wheel.sh PYTHON WHEEL. Installs it in a new environment ./venv, where every instruction set must give the
# same bits.
set -euo pipefail
"$1" -m venv venv
venv/bin/pip install -q "$2"
for isa in $(venv/bin/python -c 'import rondel; print(*rondel.available_isas())'); do
  RONDEL_ISA=$isa venv/bin/python "$(dirname "$0")/print_digest.py"
done | tee digests
[[ $(sort -u digests | wc -l) == 1 ]]
venv/bin/rondel --version
