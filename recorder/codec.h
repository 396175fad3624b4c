#pragma once

#include <memory>
#include <vector>

#include "recorder/dtype.h"
#include "recorder/hash.h"
#include "recorder/instructions.h"

struct ZSTD_CCtx_s;

namespace layerdiff {

// The values are part of the trace format.
enum class Codec : uint8_t {
  kRaw,
  kZstd,
  kTopByte16,  // these three are format 1's, and only read
  kTopByte32,
  kTopByte64,
  kPlanes16,
  kPlanes32,
  kPlanes64,
};

// Lossless for any bytes; the dtype only picks the method. Each thread needs its own.
class Compressor {
 public:
  explicit Compressor(Instructions instructions = best_instructions());
  Codec append(Bytes raw, DType dtype, std::vector<std::byte>& out);

 private:
  using Context = std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)>;

  // Each result is valid until the next call.
  Bytes with_matches(Bytes raw);
  Bytes with_entropy_coding(Bytes raw);
  void append_part(std::span<std::byte> part, bool find_matches, std::vector<std::byte>& out);
  void append_planes(Bytes raw, size_t width, std::vector<std::byte>& out);

  Instructions instructions_;
  Context general_;
  Context entropy_only_;
  std::vector<std::byte> planes_, compressed_;
};

// Fills `raw` exactly, or throws DamagedTrace.
void decompress(Codec codec, Bytes stored, std::span<std::byte> raw,
                Instructions instructions = best_instructions());

// Whether the contents, read as `dtype`, hold no NaN and no Inf. False may also mean "cannot tell".
bool known_finite(Codec codec, Bytes stored, DType dtype);

}  // namespace layerdiff
