#!/usr/bin/env bash
# Usage: check_exports.sh SHARED_LIBRARY OBJECT...
# Fails if the library exports its insides, or hides a function of Rondel's that the objects call.
set -euo pipefail
names() { nm --demangle --format=just-symbols "$@" | grep -E '^rondel(::|_)' | sort -u; }
exported=$(names --dynamic --defined-only "$1")
grep -q '^rondel_model_load$' <<<"$exported"
if grep -E '^rondel::(cpu|plan|graph|ops|system|onnx)::' <<<"$exported"; then
  echo "The symbols above should be hidden" >&2
  exit 1
fi
if comm -23 <(names --undefined-only "${@:2}") <(sort -u <(echo "$exported") <(names --defined-only "${@:2}")) | grep .; then
  echo "The symbols above need RONDEL_API" >&2
  exit 1
fi
