// Lets the benchmark call the codec as it calls its peers: in one process, on the same bytes.
#include <cstring>

#include "recorder/codec.h"

using namespace layerdiff;

// Returns the stored size. `stored` has room for `size` bytes.
extern "C" [[gnu::visibility("default")]] size_t compress_piece(const std::byte* raw, size_t size, int dtype,
                                                                std::byte* stored, int* codec) {
  static Compressor compressor;
  static std::vector<std::byte> out;
  out.clear();
  *codec = static_cast<int>(compressor.append({raw, size}, static_cast<DType>(dtype), out));
  std::memcpy(stored, out.data(), out.size());
  return out.size();
}

extern "C" [[gnu::visibility("default")]] void decompress_piece(int codec, const std::byte* stored,
                                                                size_t stored_size, std::byte* raw,
                                                                size_t size) {
  decompress(static_cast<Codec>(codec), {stored, stored_size}, {raw, size});
}
