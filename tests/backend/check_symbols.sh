#!/usr/bin/env bash
# Usage: check_symbols.sh ISA OBJECT...
# Fails if kernel objects export code outside their own namespace. The linker keeps one copy of such a
# function, and may keep the one that only this instruction set can run.
set -euo pipefail
isa=$1
shift
exported=$(nm --defined-only --extern-only --demangle "$@" | grep -E '^[0-9a-f]+ [TW] ')
grep -q "rondel::cpu::$isa::forward(" <<<"$exported"
if grep -v "rondel::cpu::$isa::" <<<"$exported"; then
  echo "The functions above are outside rondel::cpu::$isa" >&2
  exit 1
fi
