#!/usr/bin/env bash
# Everything that needs a GPU, with no network. It needs nvcc, CMake, Ninja, and a Python with PyTorch, nanobind
# and pytest.
#
# Usage: check.sh [PREFIX] [STAGE...]. It builds what has changed, and runs those stages or all. A stage that fails
# does not stop the next. Each one's output goes to a file in $RONDEL_RESULTS as it comes, so a run that is cut
# off keeps what it had.
# shellcheck disable=SC2317  # `run` calls the stages by name
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
python=${PYTHON:-python3}
build=build/gpu-check
results=${RONDEL_RESULTS:-$build/results}
prefix=$PWD/build/gpu-prefix
if [[ -d ${1:-} && -d $1/googletest ]]; then
  prefix=$(realpath "$1")
  shift
fi

tests=("$build/tests/rondel_tests" --gtest_brief=1)
sanitize=(compute-sanitizer --error-exitcode 1 --print-limit 5)
# The most informative come first, each with the seconds that it may take.
all_stages=(gpu python benchmark memcheck racecheck cpu)
stage_gpu() { timeout 60 "${tests[@]}" --gtest_filter='Gpu/*' --gtest_brief=0; }
stage_python() { timeout 100 "$python" -m pytest -v --tb=short tests/python/cuda; }
stage_benchmark() { timeout 80 "$python" bench/gpu.py; }
stage_memcheck() { timeout 80 "${sanitize[@]}" "${tests[@]}" --gtest_filter='Gpu/*:-*Larger*:*Tf32*'; }
stage_racecheck() {
  timeout 30 "${sanitize[@]}" --tool racecheck --kernel-name kns=run_rows "${tests[@]}" --gtest_filter='Gpu/*LeaveOut*'
}
# The GPU's machine may have an instruction set that the others lack.
stage_cpu() { timeout 50 "${tests[@]}" --gtest_filter='-Gpu/*'; }

stage_build() {
  # PyTorch's own cuBLAS and cuDNN, if it came from PyPI: a process can hold only one of each.
  local libraries architectures=native
  libraries=$("$python" -c 'import glob, sysconfig; print(";".join(glob.glob(sysconfig.get_path("platlib") + "/nvidia/*")))')
  nvidia-smi -L >/dev/null 2>&1 || architectures=90
  cmake --preset cuda -B $build -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$prefix;$libraries" \
    -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-$architectures}" -DRONDEL_BUILD_COMMAND=OFF -DRONDEL_BUILD_EXAMPLES=OFF \
    -DRONDEL_BUILD_TESTS=ON -DRONDEL_BUILD_PYTHON=ON \
    -DFETCHCONTENT_SOURCE_DIR_HIGHWAY="$prefix/include" -DFETCHCONTENT_SOURCE_DIR_JSON="$prefix" \
    -DRONDEL_GOOGLETEST_SOURCES="$prefix/googletest" -DPython_EXECUTABLE="$(command -v "$python")" &&
    cmake --build $build --target rondel_tests _core -- --quiet &&
    cmake --install $build --component python --prefix $build/site >/dev/null &&
    cp -r python/rondel $build/site/
}

# Without a device the tests would only skip. PyTorch is first, since it may bring a newer C++ runtime.
stage_import() {
  PYTHONPATH=$PYTHONPATH:bench "$python" - <<'PYTHON'
import sys, torch, rondel, rondel.torch, gpu
print("PyTorch", torch.__version__, "and Rondel", rondel.__version__, "import")
if reason := rondel.cuda.unavailable_reason():
    sys.exit(reason if "cannot be loaded" in reason else f"no GPU: {reason}")
print(rondel.cuda.device_info(), torch.zeros(1, device="cuda"))
PYTHON
}

# Usage: run STAGE FILE
run() {
  echo "=== $1 (at $SECONDS s)"
  "stage_$1" 2>&1 | tee "${@:2}"
}

(($#)) || set -- "${all_stages[@]}"
for stage in "$@"; do
  [[ " ${all_stages[*]} " == *" $stage "* ]] || { echo "The stage is \"$stage\", expected: ${all_stages[*]}" >&2 && exit 2; }
done
mkdir -p "$results"
run build "$results/build.log" || exit
export PYTHONPATH=$PWD/$build/site PYTHONUNBUFFERED=1
run import -a "$results/build.log" || exit

export LD_LIBRARY_PATH=$PWD/$build${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} RONDEL_TEST_NEEDS_GPU=1
failed=()
for stage in "$@"; do
  run "$stage" "$results/$stage.log" || failed+=("$stage")
done
echo "=== done in $SECONDS s; failed: ${failed[*]:-nothing}"
((${#failed[@]} == 0))
