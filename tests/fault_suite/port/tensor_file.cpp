#include "tensor_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace port {
namespace {

std::span<std::byte> map_file(const std::string& path) {
  const size_t size = std::filesystem::file_size(path);
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw std::runtime_error("cannot open " + path);
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (address == MAP_FAILED) throw std::runtime_error("cannot map " + path);
  return {static_cast<std::byte*>(address), size};
}

}  // namespace

TensorFile::TensorFile(const std::string& path) : mapping_(map_file(path)) {
  uint64_t header_size = 0;
  std::memcpy(&header_size, mapping_.data(), sizeof header_size);
  const char* text = reinterpret_cast<const char*>(mapping_.data()) + sizeof header_size;
  const auto header = nlohmann::json::parse(text, text + header_size);
  const auto data = mapping_.subspan(sizeof header_size + header_size);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const size_t begin = entry.at("data_offsets").at(0);
    const size_t end = entry.at("data_offsets").at(1);
    tensors_[name] = {entry.at("dtype").get<std::string>(), entry.at("shape").get<std::vector<int64_t>>(),
                      data.subspan(begin, end - begin)};
  }
}

TensorFile::~TensorFile() { munmap(mapping_.data(), mapping_.size()); }

const StoredTensor& TensorFile::at(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw std::runtime_error("no tensor named " + name);
  return found->second;
}

}  // namespace port
