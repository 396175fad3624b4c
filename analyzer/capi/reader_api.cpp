// What layerdiff.open() calls through ctypes. Python serialises the calls.
#include <algorithm>

#include "analyzer/capi/failure.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/lookup.h"
#include "analyzer/render/phrases.h"

namespace layerdiff {

namespace {

const char* name_of(DType dtype) {
  return info(dtype).name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): it views a literal
}

}  // namespace

struct OpenTensors {
  TensorSet set;
  Names names;
  std::string text;  // the last that was returned
  Array array;       // likewise
};

// scripts/layerdiff/_native_arrays.py has the same layout.
struct TensorDescription {
  const char *name, *module_name, *type, *device, *dtype;
  int64_t run, rank;  // -1 for none
  size_t dimensions;
  const int64_t *shape, *strides;  // the strides are null for contiguous values
  const std::byte* values;
  size_t bytes;
  bool has_values;
};

#pragma GCC visibility push(default)
extern "C" {

// Those that return text return an error message, or null.

const char* layerdiff_open_tensors(const char* path, OpenTensors** opened, size_t* count) {
  return failure_of([&] {
    TensorSet set = open_tensors(path);
    Names names = set.distinct_names();
    *count = names.size();
    *opened = new OpenTensors{std::move(set), std::move(names)};
  });
}

void layerdiff_close_tensors(OpenTensors* opened) { delete opened; }

// The dtype is null where only reading the values tells it.
void layerdiff_describe_tensor(const OpenTensors* opened, size_t index, TensorDescription* description) {
  const StoredTensor& tensor = opened->set.tensors[index];
  *description = {opened->names[index].c_str(),
                  tensor.name.c_str(),
                  tensor.type.c_str(),
                  tensor.device.c_str(),
                  nullptr,
                  tensor.run.value_or(-1),
                  tensor.rank.value_or(-1)};
  description->has_values = tensor.has_values && tensor.is_readable;
  if (!tensor.geometry) return;
  description->dtype = name_of(tensor.geometry->dtype);
  description->dimensions = std::min(tensor.geometry->shape.size(), tensor.geometry->strides.size());
  description->shape = tensor.geometry->shape.data();
  description->strides = tensor.geometry->strides.data();
}

// The values are valid until the next call.
const char* layerdiff_read_tensor(OpenTensors* opened, size_t index, bool for_numpy,
                                  TensorDescription* description) {
  return failure_of([&] {
    const Array stored = opened->set.tensors[index].read().array;
    const Array& array = opened->array = for_numpy ? in_numpy_dtype(stored) : stored;
    *description = {.dtype = name_of(array.dtype),
                    .dimensions = array.shape.size(),
                    .shape = array.shape.data(),
                    .values = array.data.get(),
                    .bytes = bytes_of(array).size()};
  });
}

// Returns "; did you mean 'a'?", or "".
const char* layerdiff_suggest_name(OpenTensors* opened, const char* name) {
  const char* failure =
      failure_of([&] { opened->text = suggestion(nearest_names(name, opened->set.names())); });
  return failure != nullptr ? "" : opened->text.c_str();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace layerdiff
