#!/usr/bin/env bash
# Copies what scripts/test-gpu.sh needs into a folder, to be carried to a machine with no network.
prefix=$(realpath -m "${1:?usage: pack-dependencies.sh FOLDER [PYTHON_VERSION_THERE]}")
python_version=${2:-3.12}
source "$(dirname "$0")/setup.sh"
mkdir -p "$prefix"
# The names of these two change with the release.
mapfile -t libraries < <(dpkg-query -W -f '${Depends}\n' libzip-dev libfmt-dev | grep -oE 'lib(zip|fmt)[0-9][^ ,]*')
dpkg -L libzstd-dev libzstd1 libxxhash-dev nlohmann-json3-dev libcli11-dev libfmt-dev libgtest-dev libzip-dev \
  "${libraries[@]}" |
  sed -nE 's#^/usr/((include|lib|share/cmake)/.+)#\1#p' |
  tar -C /usr --no-recursion --dereference -cf - -T - | tar -C "$prefix" -xf -
rm -rf "$prefix/wheels"
pip download --quiet --dest "$prefix/wheels" --only-binary=:all: --python-version "$python_version" \
  numpy pillow pytest pytest-xdist safetensors
