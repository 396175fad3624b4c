#include "hook/ggml/library.h"

#include <dlfcn.h>

#include <bit>
#include <memory>
#include <string_view>

#include "recorder/error.h"

namespace layerdiff::ggml {
namespace {

constexpr int kFloat32Type = 0, kEightBitType = 8;  // GGUF fixes these numbers
constexpr int kWeightsUsage = 1, kProcessorDevice = 0;

void* library_of(const void* function) {
  Dl_info object{};
  void* library =
      dladdr(function, &object) != 0 ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) throw Error("ggml is in no shared library");
  return library;
}

}  // namespace

Library::Library(const void* any_function) : handle_(library_of(any_function)) { check_layout(); }

Library::Symbol Library::find(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address != nullptr) return {address};
  dlerror();
  throw Error(std::string("this release of ggml has no ") + name);
}

// A few tensors are made through the functions, and each field has to be where it is expected.
void Library::check_layout() const {
  size_t (*const tensor_bytes)() = find("ggml_tensor_overhead");
  LiveTensor* (*const new_matrix)(void*, int, int64_t, int64_t) = find("ggml_new_tensor_2d");
  LiveTensor* (*const view)(void*, LiveTensor*, int64_t, size_t) = find("ggml_view_1d");
  LiveTensor* (*const norm)(void*, LiveTensor*, float) = find("ggml_rms_norm");
  void (*const set_input)(LiveTensor*) = find("ggml_set_input");
  void (*const set_output)(LiveTensor*) = find("ggml_set_output");
  void* (*const data_of)(const LiveTensor*) = find("ggml_get_data");
  const char* (*const name_of)(const LiveTensor*) = find("ggml_get_name");
  const char* (*const type_name)(int) = find("ggml_type_name");
  const std::unique_ptr<void, void (*)(void*)> context(init({16 * tensor_bytes(), nullptr, false}), free);
  if (context == nullptr) throw Error("ggml gives no context");

  constexpr float kEpsilon = 0.25;
  LiveTensor *matrix = new_matrix(context.get(), kFloat32Type, 3, 2),
             *row = view(context.get(), matrix, 3, 12), *normed = norm(context.get(), row, kEpsilon);
  set_input(matrix);
  set_output(normed);
  const bool has_tensors = matrix->type == kFloat32Type && matrix->buffer == nullptr &&
                           matrix->sizes == std::array<int64_t, kDimensions>{3, 2, 1, 1} &&
                           matrix->strides == std::array<size_t, kDimensions>{4, 12, 24, 24} &&
                           matrix->op == 0 && matrix->flags == LiveTensor::kInput &&
                           normed->flags == LiveTensor::kOutput &&
                           normed->parameters[0] == std::bit_cast<int32_t>(kEpsilon) &&
                           normed->sources[0] == row && row->viewed == matrix && row->view_offset == 12 &&
                           row->data == data_of(row) && static_cast<const char*>(row->name) == name_of(row);
  const TypeTraits& blocks = *traits(kEightBitType);
  const bool has_types = blocks.name == type_name(kEightBitType) && blocks.block == 32 &&
                         blocks.block_bytes == 34 &&
                         reinterpret_cast<void*>(blocks.to_float) == find("dequantize_row_q8_0").address;
  if (!has_tensors || !has_types) {
    throw Error("ggml " + release() + " lays its " + (has_tensors ? "types" : "tensors") +
                " out in a way that this layerdiff does not know");
  }
}

std::string Library::release() const {
  const char* (*const version)() = Symbol{dlsym(handle_, "ggml_version")};
  dlerror();
  return version != nullptr ? version() : "of unknown version";
}

bool Library::is_weight(const LiveTensor& root) const {
  return root.buffer != nullptr && root.op == 0 && buffer_usage_(root.buffer) == kWeightsUsage;
}

bool Library::is_in_memory(const LiveTensor& root) const {
  return root.buffer == nullptr || buffer_is_host_(root.buffer);
}

bool Library::is_repacked(const LiveTensor& root) const {
  void* device = is_in_memory(root) ? nullptr : buffer_device_(buffer_type_(root.buffer));
  return device != nullptr && device_type_(device) == kProcessorDevice;
}

}  // namespace layerdiff::ggml
