#!/usr/bin/env bash
# Builds a wheel from the last commit as `pip install git+...` would, with Highway through FetchContent, and uses
# it. Run by `./dev install`.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The release that FetchContent pins where conda-forge can supply it, else the system's headers.
highway=/usr/include
if command -v micromamba >/dev/null; then
  micromamba create -y -q -p "$work/highway" -c conda-forge --no-deps libhwy=1.4.0
  highway=$work/highway/include
fi
/usr/bin/python3 -m venv builder
builder/bin/pip wheel -q --no-deps --wheel-dir wheels "git+file://$root" \
  --config-settings=cmake.define.FETCHCONTENT_SOURCE_DIR_HIGHWAY="$highway"
"$root/tests/package/use_wheel.sh" /usr/bin/python3 wheels/rondel-*.whl
