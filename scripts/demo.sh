#!/usr/bin/env bash
# Compares a pretrained ResNet-18 with a correct C++ port, and then with one that has a mistake.
source "$(dirname "$0")/setup.sh"
cmake --build build --target layerdiff layerdiff_shim layerdiff_core resnet_infer

examples=$PWD/examples/resnet
rm -rf build/demo && mkdir build/demo && cd build/demo
cp ../examples/infer "$examples/infer.py" .
python "$examples/prepare.py" resnet18.pt image.ppm

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}
show layerdiff run -o ref -- python infer.py image.ppm
show layerdiff run -o port -- ./infer resnet18.pt image.ppm
show layerdiff compare ref port
show layerdiff run -o mistaken -- ./infer resnet18.pt image.ppm --mistake
status=0
show layerdiff compare ref mistaken || status=$?
[ "$status" = 1 ]
printf '\nThe traces are in build/demo, and the command is build/bin/layerdiff.\n'
