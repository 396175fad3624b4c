# shellcheck shell=bash
# Sourced by the other scripts. Installs what is missing, and configures the build in build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
development_cache=${XDG_CACHE_HOME:-$HOME/.cache}/layerdiff-dev

# A script may set extra_packages before it sources this one.
install_system_packages() {
  local missing=() package
  for package in g++ cmake ninja-build ccache git python3-venv libzstd-dev libxxhash-dev nlohmann-json3-dev \
                 libcli11-dev libfmt-dev libgtest-dev libzip-dev libprotobuf-dev protobuf-compiler \
                 "${extra_packages[@]}"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

# The environment lives outside the checkout, and borrows the PyTorch of python3 if that has one.
activate_python_environment() {
  local found torch_version torch_site environment
  # pip knows PyPI's wheel as 2.13.0, and torch.__version__ as 2.13.0+cu130.
  found=$(python3 -c 'import importlib.metadata as m; t = m.distribution("torch"); print(t.version, t.locate_file(""))' \
    2>/dev/null) || found="2.13.0"
  read -r torch_version torch_site <<<"$found"
  environment="$development_cache/$( (python3 -VV && echo "$found") | cksum | cut -d' ' -f1)"
  if ! cmp -s scripts/requirements.txt "$environment/requirements.txt"; then
    echo "Setting up Python in $environment" >&2
    python3 -m venv "$environment"
    echo "$torch_site" >"$("$environment/bin/python" -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
    "$environment/bin/pip" install --quiet "torch==$torch_version" -r scripts/requirements.txt
    cp scripts/requirements.txt "$environment/"
  fi
  export PATH="$PWD/build/bin:$environment/bin:$PATH"
}

# The other runtimes, with the headers that the tests' hosts need. Without them, those tests are skipped.
install_runtime() {
  local prefix=$development_cache/$1
  [ ! -e "$prefix/installed" ] && command -v micromamba >/dev/null || return 0
  echo "Installing $2 in $prefix" >&2
  rm -rf "$prefix"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$prefix" "$2" >&2
  touch "$prefix/installed"
}

install_system_packages
install_runtime onnxruntime-1.24.2 'onnxruntime-cpp=1.24.2=*cpu*'
install_runtime llama.cpp-9222 'llama.cpp=9222=cpu*'
install_runtime llama.cpp-6191 'llama.cpp=6191=cpu*'
install_runtime whisper.cpp-1.8.3 'whisper.cpp=1.8.3'
activate_python_environment
export ORT_DISABLE_TELEMETRY=1
export CCACHE_BASEDIR="$PWD" CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=pch_defines,time_macros
cmake -S . -B build -G Ninja -DLAYERDIFF_TESTS=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
  -DONNXRUNTIME="$development_cache/onnxruntime-1.24.2" -DLLAMA_CPP="$development_cache/llama.cpp-9222" \
  -DOLDER_LLAMA_CPP="$development_cache/llama.cpp-6191" -DWHISPER_CPP="$development_cache/whisper.cpp-1.8.3" \
  -DLAYERDIFF_BACKEND_CXX=../tests/compiler/c++ -DPython3_EXECUTABLE="$(command -v python3)" --log-level=WARNING >/dev/null
# Each unit that includes LibTorch takes about 2 GB to compile.
jobs=$(awk -v cores="$(nproc)" '/MemTotal/ { n = int($2 / 2e6); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
export CMAKE_BUILD_PARALLEL_LEVEL="${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"
