#pragma once

#include <memory>
#include <vector>

#include "recorder/dtype.h"
#include "recorder/hash.h"

struct ZSTD_CCtx_s;

namespace layerdiff {

// The values are part of the trace format.
enum class Codec : uint8_t { kRaw, kZstd, kFloat16Planes, kFloat32Planes, kFloat64Planes };

// Lossless for any bytes; the dtype only picks the method.
class Compressor {
 public:
  Compressor();
  Codec append(Bytes raw, DType dtype, std::vector<std::byte>& out);

 private:
  using Context = std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)>;

  template <typename Word>
  void append_planes(Bytes raw, std::vector<std::byte>& out);

  Context general_;
  Context entropy_only_;
  std::vector<std::byte> bitmap_, exponents_, rest_;
};

// Fills `raw` exactly, or throws DamagedTrace.
void decompress(Codec codec, Bytes stored, std::span<std::byte> raw);

}  // namespace layerdiff
