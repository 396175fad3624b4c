#include "analyzer/tensor/stored_values.h"

#include <algorithm>

#include "analyzer/tensor/digest.h"
#include "recorder/error.h"
#include "recorder/memory.h"
#include "recorder/parallel.h"
#include "recorder/payload.h"
#include "recorder/recent_cache.h"

namespace layerdiff {
namespace {

constexpr uint64_t kMaxCachedWeightBytes = uint64_t{1} << 30;

void require_values(const TensorStore& store, const Tensor& tensor) {
  if (!store.has(tensor)) throw DamagedTrace("the values of a tensor were not recorded");
}

// Calls visit(first, count) for stretches of numbers that are worth a core each.
void for_each_stretch(size_t total, size_t length, const auto& visit) {
  parallel_for((total + length - 1) / length,
               [&](size_t index) { visit(index * length, std::min(length, total - index * length)); });
}

}  // namespace

Array read_array(const TensorStore& store, const Tensor& tensor) {
  require_values(store, tensor);
  Array array = make_array(tensor.geometry.dtype, tensor.geometry.shape);
  store.read(tensor, array.data.get());
  if (is_inexact(array.dtype)) flip_signs(array, tensor.conjugated, tensor.negated);
  return array;
}

Stream stream_of(const TensorStore& store, const Tensor& tensor) {
  const Geometry& geometry = tensor.geometry;
  if (!geometry.is_contiguous() || tensor.conjugated || tensor.negated) return {read_array(store, tensor)};
  require_values(store, tensor);
  return {
      {geometry.dtype, geometry.shape},
      [&store, snapshot = tensor.snapshot, begin = geometry.span().begin](ByteRange range, std::byte* into) {
        store.read_range(snapshot, {begin + range.begin, begin + range.end}, into);
      }};
}

std::optional<Tensor> in_storage_order(const Tensor& tensor) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t dim = 0; dim < tensor.geometry.shape.size(); ++dim) {
    if (tensor.geometry.shape[dim] != 1)
      axes.emplace_back(tensor.geometry.strides[dim], tensor.geometry.shape[dim]);
  }
  std::ranges::sort(axes);
  int64_t covered = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != covered) return std::nullopt;
    covered *= size;
  }
  Tensor row = tensor;
  row.geometry.shape = {covered};
  row.geometry.strides = {1};
  return row;
}

Moments moments(const TensorStore& store, const Tensor& tensor) {
  if (const Digest* digest = find_digest(store, tensor); digest != nullptr && !store.has(tensor))
    return {digest->sum, digest->magnitude, digest->squares};
  return moments(stream_of(store, in_storage_order(tensor).value_or(tensor)));
}

Array read_widened(const TensorStore& store, const Tensor& tensor, DType precision) {
  const DType dtype = tensor.geometry.dtype;
  if (!is_inexact(dtype)) return read_array(store, tensor);
  const bool rounds = (precision == DType::kFloat16 || precision == DType::kBFloat16) && dtype != precision &&
                      !is_complex(dtype);
  const Stream stored = stream_of(store, tensor);
  Array result = make_array(widened(dtype), tensor.geometry.shape);
  const std::span<double> numbers = doubles(to_doubles(result));
  const size_t width = info(info(dtype).component).size;
  for_each_stretch(numbers.size(), kPieceBytes / width, [&](size_t first, size_t count) {
    thread_local std::vector<std::byte> buffer;
    read_doubles(dtype, stored.bytes({first * width, (first + count) * width}, buffer), count,
                 &numbers[first]);
    if (!rounds) return;
    for (double& number : numbers.subspan(first, count)) number = rounded_to(precision, number);
  });
  return result;
}

Array read_widened_weight(const TensorStore& store, const Tensor& tensor, DType precision) {
  static RecentCache<Array> cache(std::min(kMaxCachedWeightBytes, allowed_memory() / 8));
  std::vector<std::byte> facts;
  require_values(store, tensor);
  append_object(store.fingerprint(tensor).value_or(Hash()), facts);
  append_object(precision, facts);
  const Hash key = content_hash(facts);
  if (const auto kept = cache.find(key)) return reshaped(*kept, tensor.geometry.shape);
  Array values = read_widened(store, tensor, precision);
  cache.add(key, values, bytes_of(values).size());
  return values;
}

Array with_noise(const Array& widened, double noise, uint64_t seed) {
  Array noisy = make_array(widened.dtype, widened.shape);
  const std::span<const double> from = doubles(to_doubles(widened));
  const std::span<double> to = doubles(to_doubles(noisy));
  for_each_stretch(from.size(), kPieceBytes / sizeof(double), [=](size_t first, size_t count) {
    // Knuth's linear congruential generator, of which only the high bits are used.
    uint64_t state = checksum(std::as_bytes(std::span(&first, 1)), seed);
    for (size_t i = first; i < first + count; ++i) {
      state = state * 6364136223846793005U + 1442695040888963407U;
      to[i] = from[i] * (1 + noise * 0x1p-64 * static_cast<double>(static_cast<int64_t>(state)));
    }
  });
  return noisy;
}

}  // namespace layerdiff
