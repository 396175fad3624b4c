#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace port {

struct StoredTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<std::byte> bytes;

  template <typename Element>
  std::vector<Element> elements() const {
    std::vector<Element> copy(bytes.size() / sizeof(Element));
    std::memcpy(copy.data(), bytes.data(), copy.size() * sizeof(Element));
    return copy;
  }
};

// A safetensors file, mapped into memory.
class TensorFile {
 public:
  explicit TensorFile(const std::string& path);
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;
  ~TensorFile();

  bool contains(const std::string& name) const { return tensors_.contains(name); }
  const StoredTensor& at(const std::string& name) const;

 private:
  std::span<std::byte> mapping_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace port
