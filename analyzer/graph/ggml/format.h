// ggml's types, and what its kernels round to.
#pragma once

#include "analyzer/tensor/array.h"

namespace layerdiff::ggml {

struct Format {
  std::string name = "f32";  // as ggml has it
  int64_t block = 1, block_bytes = 4;

  static Format of(DType dtype);

  bool is_quantized() const { return block > 1; }
  // Empty unless it is a float of 16 bits.
  std::optional<DType> half() const;
  bool rounds() const { return is_quantized() || half(); }
  double bits() const { return 8.0 * static_cast<double>(block_bytes) / static_cast<double>(block); }
  // The most that rounding moves a value, against the largest in its block.
  double coarseness() const;
  // Whether a larger value never gets a lower level than its neighbour. Those that round several at once do
  // not.
  bool keeps_order() const;
  // Whether its scale is a power of two, which may cut off a quarter of the largest values.
  bool clips() const { return name == "mxfp4"; }
  // What a product rounds its other factor to.
  Format companion() const;

  // For a float of 16 bits or a companion. The blocks run along the last dimension.
  Array rounded(const Array& values) const;
};

}  // namespace layerdiff::ggml
