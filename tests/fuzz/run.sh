#!/usr/bin/env bash
# Usage: run.sh BUILD [SECONDS]. With no time, each fuzzer makes a fixed, seeded number of runs.
set -euo pipefail
build=$1
limit=(-seed=1 -runs=30000)
(($# < 2)) || limit=("-max_total_time=$2")
rm -rf "$build/corpus"
mkdir -p "$build"/corpus/{npy,safetensors,onnx,model,amp}

printf '%s' "!{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3L), }|0123456789ab" >"$build/corpus/npy/framed"
printf '\x93NUMPY\2\0\x32\0\0\0%s' '{"descr":"<c8","fortran_order":False,"shape":(1,)}01234567' >"$build/corpus/npy/whole"
printf '%s' '!{"__metadata__":{"k":"\u00e9"},"a":{"dtype":"F4","shape":[1,2],"data_offsets":[0,1]},' \
  '"b":{"dtype":"F32","shape":[2],"data_offsets":[1,9]}}|012345678' >"$build/corpus/safetensors/framed"
printf '\x35\0\0\0\0\0\0\0%s' '{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}0' >"$build/corpus/safetensors/whole"

"${PYTHON:-python3}" "$(dirname "$0")/seeds.py" "$build/corpus"

for format in npy safetensors onnx model amp; do
  echo "$format:"
  "$build/fuzz_$format" "${limit[@]}" -timeout=5 -malloc_limit_mb=64 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    "-artifact_prefix=$build/" "$build/corpus/$format" 2>&1 | grep -v '# Uses: \|^####'
done
