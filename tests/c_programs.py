"""Tiny C programs that call this interpreter's LibTorch."""

from pathlib import Path

import torch
from product import succeed

TORCH = Path(torch.__file__).parent
LIBRARY = (TORCH / "lib" / "libtorch_cpu.so").resolve()

# LibTorch's C interface needs no headers, so these programs compile at once.
PLUGIN = """
int aoti_torch_scalar_to_tensor_float32(float value, void** tensor);
int aoti_torch_clone(void* tensor, void** copy);
int work(void) {
  void *tensor, *copy;
  return aoti_torch_scalar_to_tensor_float32(2, &tensor) || aoti_torch_clone(tensor, &copy);
}
"""
MAIN = "int main(int count, char** words) { return count > 1 ? 0 : work(); }"
LOADER = """
#define _GNU_SOURCE
#include <dlfcn.h>
int main(int count, char** words) {
  void* plugin = dlopen(words[1], RTLD_LAZY | (count > 2 ? RTLD_DEEPBIND : 0));
  return ((int (*)(void))dlsym(plugin, "work"))();
}
"""


def compile_c(output, source, *flags):
    succeed("cc", "-xc", "-", "-o", output, *flags, input=source)
    return output


def linked_to(directory):
    return [f"-L{directory}", "-ltorch_cpu", f"-Wl,-rpath,{directory},--allow-shlib-undefined"]
