// A converter reorders, joins and transposes weights before it rounds them, so each row is traced to its
// source by itself. No type's packing has to be known for that: whatever scale a quantiser picks, it keeps
// the order of neighbouring values.
#include <numeric>

#include "analyzer/quantization/edits.h"
#include "analyzer/quantization/sources.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

using Floats = std::span<const float>;

struct FloatMatrix {
  Array array;
  int64_t columns = 0;

  FloatMatrix(const Program& program, const Tensor& tensor, int64_t width) : columns(width) {
    array = program.values(tensor);
    if (array.dtype != DType::kFloat32)
      array = narrowed(to_doubles(array), DType::kFloat32).value_or(Array());
  }
  float* row_start(int64_t index) const {
    return reinterpret_cast<float*>(array.data.get()) + index * columns;
  }
  Floats row(int64_t index) const { return {row_start(index), static_cast<size_t>(columns)}; }
};

bool keeps_order(Floats exact, Floats rounded) {
  int crossings = 0;
  for (size_t first = 0; first + kProbeElements <= exact.size() && crossings == 0; first += kProbeElements) {
    const float *wanted = &exact[first], *got = &rounded[first];
    for (int64_t i = 0; i < kProbeElements; ++i) {
      for (int64_t j = 0; j < kProbeElements; ++j)
        crossings += int{wanted[i] < wanted[j]} & int{got[i] > got[j]};
    }
  }
  return crossings == 0;
}

// Of the row times a factor.
bool is_rounded_row(const ggml::Format& format, Floats exact, Floats rounded, float factor) {
  const auto coarseness = static_cast<float>(format.coarseness());
  for (size_t first = 0; first + format.block <= exact.size(); first += format.block) {
    float largest = 0, error = 0;
    for (size_t at = first; at < first + format.block; ++at) {
      largest = std::max(largest, std::abs(exact[at] * factor));
      error += std::isnan(rounded[at]) ? INFINITY : 0;
      error = std::max(error, std::abs(exact[at] * factor - rounded[at]));
    }
    if (!(error <= coarseness * largest + kSmallestHalf * (format.is_quantized() ? kMostSteps : 1)))
      return false;
  }
  return !format.is_quantized() || !format.keeps_order() || keeps_order(exact, rounded);
}

struct RowSource {
  Tensor matrix;
  std::vector<float> probes;  // the start of each row, with a length of 1

  int64_t rows() const { return matrix.geometry.shape.size() > 1 ? matrix.geometry.shape[0] : 1; }
};

struct RowOrigin {
  const RowSource* source = nullptr;
  int64_t row = 0;
};

std::array<float, kRowProbe> probe_of(Floats row) {
  std::array<float, kRowProbe> probe{};
  std::ranges::copy(row.first(std::min(row.size(), probe.size())), probe.begin());
  const float length = std::sqrt(std::inner_product(probe.begin(), probe.end(), probe.begin(), 0.0F));
  for (float& value : probe) value = length > 0 ? value / length : 0;
  return probe;
}

class RowFinder {
 public:
  explicit RowFinder(const Program& other) : other_(other) {
    std::set<Hash> seen;
    for (const Step& step : other.steps) {
      for (const Operand& operand : step.operands) {
        const Tensor& tensor = other.tensor(operand.node);
        const bool fits =
            operand.is_weight && tensor.geometry.numel() > 1 && !is_complex(tensor.geometry.dtype);
        const auto hash =
            fits && other.has_values(operand.node) ? other.store().fingerprint(tensor) : std::nullopt;
        if (!hash || !seen.insert(*hash).second) continue;
        add(tensor);
        if (tensor.geometry.shape.size() == 2) add(turned(tensor));
      }
    }
  }

  // For each row. A row that is the rounding of none has no source.
  std::vector<RowOrigin> origins(const ggml::Format& format, const FloatMatrix& weight, float factor) {
    std::vector<RowOrigin> found(numel(weight.array) / weight.columns);
    RowOrigin last;
    for (int64_t row = 0, misses = 0; row < std::ssize(found); ++row) {
      const auto fits = [&](const RowOrigin& it) {
        return it.source != nullptr && it.row < it.source->rows() &&
               is_rounded_row(format, values(it, weight.columns), weight.row(row), factor);
      };
      const auto search = [&](const RowSource* within) {
        const std::vector<RowOrigin> near = nearest(weight.row(row), within);
        const auto best = std::ranges::find_if(near, fits);
        return best != near.end() ? *best : RowOrigin();
      };
      ++last.row;
      RowOrigin& origin = found[row];
      const bool may_search = misses < kMissedRows || row % kRowProbe == 0;
      // Without the order to go by, a like row would pass.
      if (!format.keeps_order() && last.source != nullptr) origin = search(last.source);
      if (origin.source == nullptr && format.keeps_order() && fits(last)) origin = last;
      if (origin.source == nullptr && may_search && last.source != nullptr) origin = search(last.source);
      if (origin.source == nullptr && may_search) origin = search(nullptr);
      misses = origin.source == nullptr ? misses + 1 : 0;
      if (origin.source != nullptr) last = origin;
    }
    return found;
  }

  // Of the row that is most like it.
  float likely_factor(Floats row) {
    const std::vector<RowOrigin> near = nearest(row, nullptr);
    const Floats exact = near.empty() ? row : values(near[0], std::ssize(row));
    return std::inner_product(row.begin(), row.end(), exact.begin(), 0.0F) /
           std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0F);
  }

  // It lasts until the row of another source is asked for.
  Floats values(const RowOrigin& origin, int64_t columns) {
    if (!held_ || held_->first != origin.source)
      held_.emplace(origin.source, FloatMatrix(other_, origin.source->matrix, columns));
    return held_->second.row(origin.row);
  }

 private:
  void add(const Tensor& matrix) {
    const RowSource source{matrix};
    by_width_[matrix.geometry.numel() / source.rows()].push_back(source);
  }

  std::vector<RowOrigin> nearest(Floats row, const RowSource* within) {
    const auto wanted = probe_of(row);
    std::multimap<float, RowOrigin> best;
    for (RowSource& source : by_width_[std::ssize(row)]) {
      if (within != nullptr && within != &source) continue;
      for (auto index = std::ssize(source.probes) / kRowProbe; index < source.rows(); ++index)
        std::ranges::copy(probe_of(values({&source, index}, std::ssize(row))),
                          std::back_inserter(source.probes));
      for (int64_t index = 0; index < source.rows(); ++index) {
        // In lanes, which the compiler can add at once.
        std::array<float, kFewestInBlock> sums{};
        const float* probe = &source.probes[index * kRowProbe];
        for (size_t at = 0; at < wanted.size(); at += sums.size()) {
          for (size_t lane = 0; lane < sums.size(); ++lane)
            sums[lane] += probe[at + lane] * wanted[at + lane];
        }
        const float cosine = std::reduce(sums.begin(), sums.end());
        if (!(cosine > (std::ssize(best) < kMissedRows ? kRelatedWeights : -best.rbegin()->first))) continue;
        best.emplace(-cosine, RowOrigin{&source, index});
        if (std::ssize(best) > kMissedRows) best.erase(std::prev(best.end()));
      }
    }
    std::vector<RowOrigin> found;
    for (const auto& [cosine, origin] : best) found.push_back(origin);
    return found;
  }

  const Program& other_;
  std::map<int64_t, std::vector<RowSource>> by_width_;
  std::optional<std::pair<const RowSource*, FloatMatrix>> held_;
};

// What the rows that have a source were multiplied by: 1 if rounding explains that. Empty if they are
// shifted.
std::optional<double> factor_of(RowFinder& finder, const ggml::Format& format, const FloatMatrix& weight,
                                const std::vector<RowOrigin>& origins) {
  double count = 0, exact_sum = 0, sum = 0, exact_squares = 0, squares = 0, products = 0;
  for (int64_t row = 0; row < std::ssize(origins); ++row) {
    if (origins[row].source == nullptr) continue;
    const Floats exact = finder.values(origins[row], weight.columns), rounded = weight.row(row);
    for (int64_t at = 0; at < weight.columns; ++at) {
      const double wanted = exact[at], got = rounded[at];
      exact_sum += wanted, sum += got, exact_squares += wanted * wanted, squares += got * got,
          products += wanted * got;
    }
    count += static_cast<double>(weight.columns);
  }
  if (!(exact_squares > 0)) return std::nullopt;
  const double factor = products / exact_squares, noise = std::max(0.0, squares - factor * products);
  // Weights that are already on a coarse grid round with a bias.
  const double chance = kRoundingBias + kSameSpread / std::sqrt(count);
  if (format.is_quantized() && std::abs(sum - factor * exact_sum) > chance * std::sqrt(noise * count))
    return std::nullopt;
  const double share = noise / squares;
  const double leeway = kShrinking * share + (format.clips() ? 1 : chance) * std::sqrt(share) + kSameScale;
  for (const double plain : {1.0, to_digits(factor, 2)}) {
    if (std::abs(factor / plain - 1) <= leeway) return plain;
  }
  return factor;
}

}  // namespace

void restore_ggml_weights(const OpenedProgram& opened, const Program& other, Edits& edits) {
  const Program& program = *opened.program;
  const auto finder = std::make_shared<RowFinder>(other);
  for (const auto& [tensor, format] : opened.ggml.weights) try {
      const Shape& shape = tensor.geometry.shape;
      if (numel(shape) == 0 || shape.empty() || !is_inexact(tensor.geometry.dtype) ||
          is_complex(tensor.geometry.dtype))
        continue;
      edits.roundings.push_back({tensor, scheme_of(format, Scheme::kWeights)});
      const int64_t columns = shape.size() > 1 ? numel(shape) / shape[0] : shape[0];
      const FloatMatrix weight(program, tensor, columns);
      std::vector<RowOrigin> origins = finder->origins(format, weight, 1);
      if (std::ranges::count(origins, nullptr, &RowOrigin::source) * 2 > std::ssize(origins) &&
          format.is_quantized())
        origins = finder->origins(format, weight, finder->likely_factor(weight.row(0)));
      const auto factor = factor_of(*finder, format, weight, origins);
      if (!factor) continue;
      if (format.half())
        edits.widened.emplace(program.trace.snapshots[tensor.snapshot].storage, tensor.geometry.dtype);
      edits.values[tensor] = [&program, finder, stored = tensor, columns, origins = std::move(origins),
                              by = *factor] {
        const FloatMatrix restored(program, stored, columns);
        for (int64_t row = 0; row < std::ssize(origins); ++row) {
          if (origins[row].source != nullptr)
            std::ranges::transform(finder->values(origins[row], columns), restored.row_start(row),
                                   [&](float value) { return static_cast<float>(value * by); });
        }
        return restored.array;
      };
    } catch (const Error&) {
      continue;  // it is then compared as it is
    }
}

}  // namespace layerdiff
