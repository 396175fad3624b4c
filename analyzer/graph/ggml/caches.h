// ggml writes a cache in place, and reads all of it, padding included. It is opened as PyTorch would have it:
// what the last call read, joined with what has been written since.
#pragma once

#include "analyzer/graph/ggml/rewriting.h"

namespace layerdiff::ggml {

// A slot is one index of a read's dimension of tokens. All tensors are recorded ones.
class Caches {
 public:
  explicit Caches(Rewriting& rewriting) : all_(rewriting) {}

  void note_copy(const Tensor& source, const Place& place);
  void note_rows(const Tensor& source, const std::vector<double>& rows, const Place& place);

  // Some slots of a leaf, in order. Where they come from is guessed from their addresses, and then held to
  // their values.
  Value read(Steps& steps, const Tensor& leaf, int64_t dim, const Shape& slots);
  // All of it, where the reader does not tell which dimension has the slots.
  Value read(Steps& steps, const Tensor& leaf);

 private:
  struct Stretch {
    int64_t count = 0;
    SnapshotId source = 0;
    int64_t offset = 0, stride = 0;  // in that
  };
  struct Storage {
    std::map<int64_t, Stretch> stretches;  // by their first element
    std::map<SnapshotId, DType> sources;
  };
  // Each slot's source is on snapshot 0 if it has none.
  struct Joined {
    std::vector<Tensor> sources;
    Value opened;
    Array values;
  };

  void note(const Place& place, int64_t first, const Tensor& source, Stretch stretch);
  std::vector<Tensor> sources_of(const Place& place, int64_t dim, const Shape& slots);
  Value unexplained(Steps& steps, const Place& place, const Array& values);

  Rewriting& all_;
  std::map<int64_t, Storage> storages_;
  std::map<std::tuple<int64_t, int64_t, Shape>, Joined> latest_;  // by storage, offset and strides
};

}  // namespace layerdiff::ggml
