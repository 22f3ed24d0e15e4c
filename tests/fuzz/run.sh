#!/usr/bin/env bash
# Usage: run.sh BUILD [SECONDS]. With no time, each fuzzer makes a fixed, seeded number of runs.
# One fuzzer runs on each core. All run even if one fails, and their output follows at the end.
set -euo pipefail
build=$1
limit=(-seed=1 -runs=30000)
(($# < 2)) || limit=("-max_total_time=$2")
export LSAN_OPTIONS=print_suppressions=0${LSAN_OPTIONS:+:$LSAN_OPTIONS}
formats=(npy safetensors onnx model amp table audio)
rm -rf "$build/corpus"
mkdir -p "${formats[@]/#/$build/corpus/}"

printf '%s' "!{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3L), }|0123456789ab" >"$build/corpus/npy/framed"
printf '\x93NUMPY\2\0\x32\0\0\0%s' '{"descr":"<c8","fortran_order":False,"shape":(1,)}01234567' >"$build/corpus/npy/whole"
printf '%s' '!{"__metadata__":{"k":"\u00e9"},"a":{"dtype":"F4","shape":[1,2],"data_offsets":[0,1]},' \
  '"b":{"dtype":"F32","shape":[2],"data_offsets":[1,9]}}|012345678' >"$build/corpus/safetensors/framed"
printf '\x35\0\0\0\0\0\0\0%s' '{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}0' >"$build/corpus/safetensors/whole"

"${PYTHON:-python3}" "$(dirname "$0")/seeds.py" "$build/corpus"

# Each is waited for by its process id below, which gives its status even after `wait -n` has seen it end.
pids=()
for format in "${formats[@]}"; do
  while (($(jobs -pr | wc -l) >= $(nproc))); do wait -n || true; done
  # The MP3 decoder warns on the standard error at each damaged frame. The sanitizers' reports still get through.
  muted=0
  [[ $format != audio ]] || muted=2
  "$build/fuzz_$format" "${limit[@]}" -timeout=5 -malloc_limit_mb=64 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    "-close_fd_mask=$muted" "-artifact_prefix=$build/$format-" "$build/corpus/$format" >"$build/$format.log" 2>&1 &
  pids+=($!)
done

failed=()
for k in "${!formats[@]}"; do
  wait "${pids[k]}" || failed+=("${formats[k]}")
  echo "${formats[k]}:"
  sed '/# Uses: /d; /^####/d' "$build/${formats[k]}.log"
done
if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
