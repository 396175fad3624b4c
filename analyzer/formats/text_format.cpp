#include <fmt/format.h>

#include <algorithm>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

constexpr uint64_t kMaxTextBytes = uint64_t{1} << 30;
constexpr uint64_t kProbeBytes = 4096;
constexpr size_t kFlushBytes = size_t{1} << 20;

void require_text(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF"))
    throw Error("it is UTF-16 text; save it as UTF-8");
  if (std::ranges::any_of(start, [](unsigned char byte) { return byte < '\t'; })) {
    throw Error(
        "it is neither text nor .npy, .npz, .safetensors or .pt; raw bytes do not tell their dtype and "
        "shape");
  }
}

// With the fewest digits that give the same value back.
void append_element(fmt::memory_buffer& text, const Array& array, std::span<const double> values,
                    int64_t position) {
  const auto out = std::back_inserter(text);
  if (is_complex(array.dtype)) {
    fmt::format_to(out, "({}{:+}j)", values[2 * position], values[2 * position + 1]);
  } else if (array.dtype == DType::kInt64) {
    fmt::format_to(out, "{}", reinterpret_cast<const int64_t*>(array.data.get())[position]);
  } else if (array.dtype == DType::kUInt64) {
    fmt::format_to(out, "{}", reinterpret_cast<const uint64_t*>(array.data.get())[position]);
  } else {
    fmt::format_to(out, "{}", values[position]);
  }
}

}  // namespace

TensorData read_text(const fs::path& path) {
  require_text(read_part(path, 0, kProbeBytes));
  if (fs::file_size(path) > kMaxTextBytes)
    throw Error("it is over the limit of 1 GiB for text; save the tensor as .npy or .pt");
  std::string contents = read_part(path, 0, kMaxTextBytes);
  if (contents.find('\n') == std::string::npos) std::ranges::replace(contents, '\r', '\n');
  const std::string_view text = without_byte_order_mark(contents);
  if (is_libtorch_printout(text)) return parse_libtorch_printout(text);
  return is_python_printout(text) ? parse_python_printout(text) : parse_table(text);
}

void write_text(const fs::path& path, const Array& array) {
  const Array wide = to_doubles(array);
  const std::span<const double> values = doubles(wide);
  const int64_t count = numel(array), columns = array.shape.size() < 2 ? 1 : array.shape.back();
  const char separator = path.extension() == ".csv" ? ',' : path.extension() == ".tsv" ? '\t' : ' ';
  write_file(path, [&](const ByteSink& write) {
    fmt::memory_buffer text;
    fmt::format_to(std::back_inserter(text), "# shape: {}\n", to_string(array.shape));
    for (int64_t position = 0; position < count; ++position) {
      append_element(text, array, values, position);
      text.push_back((position + 1) % columns == 0 ? '\n' : separator);
      if (text.size() < kFlushBytes) continue;
      write(std::as_bytes(std::span(text.data(), text.size())));
      text.clear();
    }
    write(std::as_bytes(std::span(text.data(), text.size())));
  });
}

}  // namespace layerdiff
