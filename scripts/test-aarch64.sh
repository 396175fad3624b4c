#!/usr/bin/env bash
# Cross-builds layerdiff for aarch64 on Debian x86-64. Under qemu it runs the unit tests and records C++ programs,
# and the traces of each architecture are then compared on the other.
extra_packages=(g++-aarch64-linux-gnu qemu-user)
source "$(dirname "$0")/setup.sh"
release=2.7.1  # its wheel for aarch64 needs no CUDA libraries
root=$development_cache/aarch64

if [ ! -d "$root/python/torch" ]; then
  mkdir -p "$root/lists/partial"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$root/lists"
    -o "Dir::Cache=$root/lists" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  (cd "$root" && "${apt[@]}" download libzstd1 libzstd-dev libzip4 libzip-dev libbz2-1.0 zlib1g libssl3 libgtest-dev)
  for package in "$root"/*.deb; do dpkg -x "$package" "$root"; done
  pip install --quiet --no-deps --no-compile --only-binary=:all: --platform manylinux_2_28_aarch64 \
    --target "$root/python" "torch==$release"
fi

libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu
emulator="qemu-aarch64;-L;/usr/aarch64-linux-gnu;-E;LD_LIBRARY_PATH=$libraries"
tree=$PWD/build/aarch64
cmake -S . -B "$tree" -G Ninja -DLAYERDIFF_TESTS=ON -DLIBTORCH="$root/python/torch" --log-level=WARNING \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_PREFIX_PATH="$root/usr" -DCMAKE_CROSSCOMPILING_EMULATOR="$emulator" \
  -DCMAKE_DISABLE_FIND_PACKAGE_Protobuf=ON -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries" >/dev/null
cmake --build "$tree" --target layerdiff layerdiff_shim layerdiff_core unit_tests scenarios
cmake --build build --target layerdiff layerdiff_shim layerdiff_core scenarios
LAYERDIFF_EMULATOR=$emulator LAYERDIFF_EMULATED_LIBTORCH=$root/python/torch python -m pytest -q -m slow tests/record/test_aarch64.py
