name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    # Pushes and pull requests get .ci/run. The weekly run, and one started by hand, add the slower checks.
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 120
    steps:
      - name: Install git and the CUDA toolkit, whose headers the linters read
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends bzip2 ca-certificates curl git
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg -i cuda-keyring_1.1-1_all.deb
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 cuda-nvtx-13-0 \
            libcublas-dev-13-0 libcurand-dev-13-0 libcudnn9-dev-cuda-13
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests read the docs of the last release
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
      - if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: ./dev full

  macos:
    runs-on: macos-14
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: brew install googletest
      - run: cmake -B build -DCMAKE_BUILD_TYPE=Release -DRONDEL_BUILD_TESTS=ON -DRONDEL_BUILD_COMMAND=OFF
      - run: cmake --build build --parallel 3
      - run: build/tests/rondel_tests

  windows:
    runs-on: windows-2022
    timeout-minutes: 60
    defaults:
      run:
        shell: msys2 {0}
    steps:
      - uses: actions/checkout@v4
      - uses: msys2/setup-msys2@v2
        with:
          msystem: ucrt64
          install: git
          pacboy: cmake:p gcc:p gtest:p ninja:p
      - run: cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DRONDEL_BUILD_TESTS=ON -DRONDEL_BUILD_COMMAND=OFF
      - run: cmake --build build
      - run: build/tests/rondel_tests.exe
