#!/usr/bin/env bash
# Installs the tests' build as a CMake package and as a wheel, and uses each from outside the checkout.
# Run by `./dev package`.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

echo "--- find_package(rondel)"
cmake --install "$root/build/test" --prefix prefix >/dev/null
[[ ! -e prefix/include/rondel/internal ]]
cmake -S "$root/examples" -B examples -DCMAKE_PREFIX_PATH="$work/prefix" --log-level=WARNING
cmake --build examples --parallel 2
examples/minimal | tee losses
awk 'NR == 1 { first = $NF } END { exit !($NF < first / 20) }' losses
examples/classify | tee losses
awk 'NR == 1 { first = $NF } END { exit !($NF < first / 3) }' losses
model=$root/tests/data/version1.rondel
python3 -c 'import array, sys; array.array("f", [i % 7 / 7 for i in range(120)]).tofile(sys.stdout.buffer)' >samples
examples/stream "$model" <samples | tee results
[[ $(sort -u results | wc -l) == 10 ]]
examples/stream_c "$model" <samples | cmp - results
prefix/bin/rondel inspect "$model" | tee summary

echo "--- with no Highway to be had, the error says what to install"
if cmake -S "$root" -B bare -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON -DFETCHCONTENT_FULLY_DISCONNECTED=ON >error 2>&1; then
  echo "expected configuring to fail" >&2
  exit 1
fi
grep 'sudo apt install libhwy-dev' error

echo "--- a wheel"
# pip configures the same folder and finds everything compiled. Its settings must not stay in the cache.
cp "$root/build/test/CMakeCache.txt" .
trap 'cp "$work/CMakeCache.txt" "$root/build/test/"; rm -rf "$work"' EXIT
"$root/build/env/bin/python" -m pip wheel -q --no-deps --no-build-isolation --wheel-dir wheels "$root" \
  --config-settings=build-dir="$root/build/test"
PATH=$root/build/env/bin:$PATH auditwheel repair --wheel-dir audited wheels/rondel-*.whl 2>&1 | tail -n 1
"$root/build/env/bin/python" -c 'import sys; sys.exit(sys.version_info >= (3, 12))' || ls audited/*-cp312-abi3-manylinux*.whl
"$root/tests/package/use_wheel.sh" "$root/build/env/bin/python" audited/rondel-*.whl
venv/bin/python "$root/examples/stream.py" "$model" <samples | cmp - results
venv/bin/rondel inspect "$model" | cmp - summary

if [[ -n ${RONDEL_CORPUS:-} ]]; then
  echo "--- Silero VAD hears speech, with the same bits from each"
  silero=$RONDEL_CORPUS/models/silero-vad
  prefix/bin/rondel convert "$silero/silero_vad.onnx" vad.rondel --state state=stateN --fix sr=16000 --window 576 --hop 512
  python3 - "$silero/test.wav" >speech <<'PYTHON'
import array, sys, wave
array.array("f", [x / 32768 for x in array.array("h", wave.open(sys.argv[1]).readframes(160000))]).tofile(sys.stdout.buffer)
PYTHON
  examples/stream vad.rondel <speech >heard
  awk '{ speech += $1 > 0.5 } END { print speech, "of", NR, "frames"; exit !(speech > NR / 2 && speech < NR) }' heard
  venv/bin/python "$root/examples/stream.py" vad.rondel <speech | cmp - heard
fi
