#!/usr/bin/env bash
# Everything that needs a GPU, in one run and with no network. It goes on after a failure, and fails in the end.
# Usage: check.sh PREFIX. It needs nvcc, CMake, Ninja, and a Python with PyTorch, nanobind and pytest.
set -uo pipefail
prefix=$(realpath "$1")
cd "$(dirname "$0")/../.." || exit
python=${PYTHON:-python3}
build=build/gpu-check
failed=()

# A name, the seconds that it may take, and its command.
stage() {
  echo "=== $1 (at $SECONDS s)"
  timeout "$2" "${@:3}" || failed+=("$1")
}

# PyTorch's own cuBLAS and cuDNN, if it came from PyPI: a process can hold only one of each.
libraries=$("$python" -c 'import glob, sysconfig; print(";".join(glob.glob(sysconfig.get_path("platlib") + "/nvidia/*")))')
cmake --preset cuda -B $build -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$prefix;$libraries" \
  -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}" -DRONDEL_BUILD_COMMAND=OFF -DRONDEL_BUILD_EXAMPLES=OFF \
  -DRONDEL_BUILD_TESTS=ON -DRONDEL_BUILD_PYTHON=ON \
  -DRONDEL_GOOGLETEST_SOURCES="$prefix/googletest" -DPython_EXECUTABLE="$(command -v "$python")" &&
  cmake --build $build --target rondel_tests _core -- --quiet &&
  cmake --install $build --prefix $build/site >/dev/null &&
  cp -r python/rondel $build/site/ || exit
export PYTHONPATH=$PWD/$build/site PYTHONUNBUFFERED=1

# With no device the tests would only skip. PyTorch is first, since it may bring a newer C++ runtime.
"$python" -c 'import torch, rondel; print(rondel.cuda.device_info()); torch.zeros(1, device="cuda")' || exit

export LD_LIBRARY_PATH=$PWD/$build${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} RONDEL_TEST_NEEDS_GPU=1
tests=("$build/tests/rondel_tests" --gtest_brief=1)
sanitize=(compute-sanitizer --error-exitcode 1 --print-limit 5)
# The GPU's machine may have an instruction set that the others lack.
stage "C++ tests on the CPU" 50 "${tests[@]}" --gtest_filter='-Gpu/*'
stage "C++ tests on the GPU" 60 "${tests[@]}" --gtest_filter='Gpu/*' --gtest_brief=0
stage "Python tests" 100 "$python" -m pytest -q --tb=short tests/python/test_gpu.py
stage benchmark 80 "$python" bench/gpu.py
stage memcheck 80 "${sanitize[@]}" "${tests[@]}" --gtest_filter='Gpu/*:-*Larger*:*Tf32*'
stage racecheck 30 "${sanitize[@]}" --tool racecheck --kernel-name kns=run_rows "${tests[@]}" --gtest_filter='Gpu/*LeaveOut*'

echo "=== done in $SECONDS s; failed: ${failed[*]:-nothing}"
((${#failed[@]} == 0))
