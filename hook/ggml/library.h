// All that the recorder assumes of ggml, which has no stable ABI. Operators and types go by their names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace layerdiff::ggml {

constexpr int kDimensions = 4;

// ggml_tensor, as far as it is read. Dimensions are listed fastest first.
struct LiveTensor {
  enum Flag : uint8_t { kInput = 1, kOutput = 2, kComputed = 16 };

  int type;
  void* buffer;
  std::array<int64_t, kDimensions> sizes;
  std::array<size_t, kDimensions> strides;  // in bytes
  int op;
  std::array<int32_t, 16> parameters;
  int32_t flags;
  std::array<const LiveTensor*, 10> sources;
  const LiveTensor* viewed;
  size_t view_offset;
  const std::byte* data;
  char name[64];  // or longer

  const LiveTensor& root() const { return viewed != nullptr ? *viewed : *this; }
  bool is_empty() const { return sizes[0] == 0 || sizes[1] == 0 || sizes[2] == 0 || sizes[3] == 0; }
};

// ggml_type_traits, likewise.
struct TypeTraits {
  const char* name;
  int64_t block;
  int64_t interleaved;
  size_t block_bytes;
  bool is_quantized;
  void (*to_float)(const void*, float*, int64_t);
};

struct ContextSettings {
  size_t bytes;
  void* memory;
  bool allocates_no_data;
};

using Callback = bool (*)(LiveTensor* node, bool is_asking, void* data);

// One copy of ggml's base library. It stays loaded from then on.
class Library {
  // These precede the functions that they find.
  struct Symbol {
    void* address;
    template <typename Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  Symbol find(const char* name) const;
  void check_layout() const;
  void* const handle_;

 public:
  // Throws Error if this release lacks a function, or has another layout.
  explicit Library(const void* any_function);

  std::string release() const;
  bool is_weight(const LiveTensor& root) const;
  // Where its bytes can be read as they lie.
  bool is_in_memory(const LiveTensor& root) const;
  // In main memory, in an order that only the processor's kernels know.
  bool is_repacked(const LiveTensor& root) const;

  void* (*const init)(ContextSettings) = find("ggml_init");
  void (*const free)(void*) = find("ggml_free");
  const char* (*const op_name)(const LiveTensor*) = find("ggml_op_desc");
  const TypeTraits* (*const traits)(int) = find("ggml_get_type_traits");
  size_t (*const byte_count)(const LiveTensor*) = find("ggml_nbytes");
  bool (*const is_contiguous)(const LiveTensor*) = find("ggml_is_contiguous");

  int (*const node_count)(void*) = find("ggml_graph_n_nodes");
  LiveTensor* (*const node)(void*, int) = find("ggml_graph_node");
  size_t (*const graph_bytes)(size_t, bool) = find("ggml_graph_overhead_custom");
  void* (*const new_graph)(void*, size_t, bool) = find("ggml_new_graph_custom");
  void (*const clear_graph)(void*) = find("ggml_graph_clear");
  void (*const add_node)(void*, LiveTensor*) = find("ggml_graph_add_node");
  void (*const synchronize)(void*) = find("ggml_backend_synchronize");
  void (*const set_callback)(void*, Callback, void*) = find("ggml_backend_sched_set_eval_callback");
  const char* (*const buffer_name)(void*) = find("ggml_backend_buffer_name");

  int64_t (*const key_count)(const void*) = find("gguf_get_n_kv");
  const char* (*const key)(const void*, int64_t) = find("gguf_get_key");
  int (*const key_type)(const void*, int64_t) = find("gguf_get_kv_type");
  const char* (*const key_text)(const void*, int64_t) = find("gguf_get_val_str");
  const void* (*const key_number)(const void*, int64_t) = find("gguf_get_val_data");

 private:
  int (*const buffer_usage_)(void*) = find("ggml_backend_buffer_get_usage");
  bool (*const buffer_is_host_)(void*) = find("ggml_backend_buffer_is_host");
  void* (*const buffer_type_)(void*) = find("ggml_backend_buffer_get_type");
  void* (*const buffer_device_)(void*) = find("ggml_backend_buft_get_device");
  int (*const device_type_)(void*) = find("ggml_backend_dev_type");
};

}  // namespace layerdiff::ggml
