#include "analyzer/quantization/sources.h"

#include "analyzer/judge/region.h"
#include "analyzer/tensor/grid.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

std::vector<double> spread_sample(std::span<const double> values) {
  std::vector<double> some;
  for (size_t at = 0; at < values.size(); at += (values.size() / kPairingSample) | 1)
    some.push_back(values[at]);
  return some;
}

// One number for each of `count` channels.
Array by_channel(const Program& program, const Step& step, Arg role, int64_t count, double absent) {
  const Operand* operand = step.operand(role);
  const auto values = operand != nullptr ? readable_values(program, operand->node) : std::nullopt;
  return values && real_count(*values) == count
             ? to_doubles(*values)
             : mapped(make_zeros(DType::kFloat64, {count}), [&](double) { return absent; });
}

Array norm_factors(const SourcePart& part, double eps) {
  const int64_t count = part.rows.geometry.shape[0];
  return combined(by_channel(*part.program, *part.norm, Arg::kWeight, count, 1),
                  by_channel(*part.program, *part.norm, Arg::kVariance, count, 1),
                  [&](double gain, double variance) { return gain / std::sqrt(variance + eps); });
}

// In the graph, any step on a stored scale passes for a layer, and a product of levels does not.
bool follows_real_layer(const Program& program, StepId id) {
  const auto is_layer = [&](StepId step) {
    return program.steps[step].is(Op::kProduct | Op::kConvolution | Op::kEmbedding | Op::kRecurrent |
                                  Op::kNorm | Op::kComposite);
  };
  const Region region = region_behind(program, {program.result(id)}, std::not_fn(is_layer));
  return std::ranges::any_of(region.leaves, [&](NodeId leaf) { return !program.writes(leaf).empty(); });
}

const Step* foldable_norm(const Program& program, const Step& layer, int64_t features) {
  if (layer.children.size() != 1) return nullptr;
  const Step& norm = program.steps[layer.children[0]];
  const Operand* variance = norm.operand(Arg::kVariance);
  return norm.is(Op::kBatchNorm) && variance != nullptr && program.numel(variance->node) == features &&
                 norm.argument(Arg::kEpsilon) != nullptr
             ? &norm
             : nullptr;
}

}  // namespace

bool is_matrix_operand(const Program& program, const Step& step, const Operand& operand) {
  if (!step.is(Op::kProduct | Op::kConvolution | Op::kLookup | Op::kRecurrent) ||
      !step.has_role(operand.argument, Arg::kLearned | Arg::kMatrix | Arg::kSelf) ||
      step.has_role(operand.argument, Arg::kBias))
    return false;
  const Geometry& geometry = program.geometry(operand.node);
  const StepId origin = program.origin(operand.node);
  return (geometry.shape.size() == 2 || (geometry.shape.size() > 2 && step.is(Op::kConvolution))) &&
         geometry.numel() > 0 && !is_complex(geometry.dtype) &&
         (is_inexact(geometry.dtype) || step.is(Op::kProduct)) &&
         (origin == kNone || ((!program.steps[origin].follows_layer ||
                               step.has_role(operand.argument, Arg::kLearned | Arg::kRightFactor)) &&
                              !follows_real_layer(program, origin)));
}

bool has_features_last(const Program& program, const Step& step, const Operand& operand) {
  return step.has_role(operand.argument, Arg::kRightFactor) && program.shape(operand.node).size() == 2;
}

bool may_be_rounded(const Program& program, const Tensor& tensor) {
  for (const int64_t most : {kProbeElements, kFewestInBlock}) {
    Tensor row = tensor, column = tensor;
    int64_t room = most;
    for (size_t dim = tensor.geometry.shape.size(); dim-- > 0;) {
      room /= row.geometry.shape[dim] = dim == 0 ? 1 : std::min(room, tensor.geometry.shape[dim]);
      column.geometry.shape[dim] = dim == 0 ? std::min(most, tensor.geometry.shape[0]) : 1;
    }
    for (const Tensor& probe : {row, column}) {
      const auto values = readable_values(program, probe);
      if (values && may_lie_on_grid(*values, std::max(epsilon(probe.geometry.dtype), kFloat32Epsilon)))
        return true;
    }
  }
  return false;
}

std::set<Hash> matrix_hashes(const Program& program) {
  std::set<Hash> hashes;
  std::set<NodeId> seen;
  for (const Step& step : program.steps) {
    for (const Operand& operand : step.operands) {
      if (!is_matrix_operand(program, step, operand) || !seen.insert(operand.node).second) continue;
      for (const auto& hash :
           {program.storage_hash(operand.node), program.store().fingerprint(program.tensor(operand.node))}) {
        if (hash) hashes.insert(*hash);
      }
    }
  }
  return hashes;
}

Array SourcePart::values() const {
  const int64_t count = rows.geometry.shape[0], columns = rows.geometry.numel() / count;
  Array plain = reshaped(to_doubles(program->values(rows)), {count, columns});
  if (!eps) return plain;
  const Array factors = norm_factors(*this, *eps), folded = mapped(plain, std::identity());
  const auto all = doubles(folded);
  for (int64_t row = 0; row < count; ++row) {
    for (double& value : all.subspan(row * columns, columns)) value *= doubles(factors)[row];
  }
  return folded;
}

std::optional<Array> SourcePart::bias() const {
  if (!eps) return std::nullopt;
  const int64_t count = rows.geometry.shape[0];
  const Array centred = combined(by_channel(*program, *layer, Arg::kBias, count, 0),
                                 by_channel(*program, *norm, Arg::kMean, count, 0), std::minus<>());
  return combined(combined(centred, norm_factors(*this, *eps), std::multiplies<>()),
                  by_channel(*program, *norm, Arg::kBias, count, 0), std::plus<>());
}

Array joined_values(const std::vector<SourcePart>& parts) {
  if (parts.size() == 1) return parts[0].values();
  int64_t rows = 0, count = 0;
  for (const SourcePart& part : parts)
    rows += part.rows.geometry.shape[0], count += part.rows.geometry.numel();
  const Array all = make_array(DType::kFloat64, {rows, count / rows});
  auto next = doubles(all).begin();
  for (const SourcePart& part : parts) {
    const Array values = part.values();
    next = std::ranges::copy(doubles(values), next).out;
  }
  return all;
}

WeightSources::WeightSources(const Program& other) : other_(other) {
  std::set<Hash> seen;
  for (const Step& step : other.steps) {
    for (const Operand& operand : step.operands) {
      if (!is_matrix_operand(other, step, operand) || !other.is_float(operand.node) ||
          !(operand.is_weight || step.has_role(operand.argument, Arg::kLearned)))
        continue;
      const Tensor& tensor = other.tensor(operand.node);
      const auto hash = other.store().fingerprint(tensor);
      if (!hash || !other.has_values(operand.node) || !seen.insert(*hash).second) continue;
      const Tensor rows = has_features_last(other, step, operand) ? turned(tensor) : tensor;
      wholes_.push_back({&other, rows, &step, foldable_norm(other, step, rows.geometry.shape[0])});
    }
  }
}

std::vector<Array> WeightSources::of_size(int64_t count) const {
  std::vector<Array> found;
  std::set<NodeId> seen;
  for (const Step& step : other_.steps) {
    for (const Operand& operand : step.operands) {
      const bool fits =
          operand.is_weight && other_.numel(operand.node) == count && seen.insert(operand.node).second;
      if (const auto values = fits ? readable_values(other_, operand.node) : std::nullopt)
        found.push_back(to_doubles(*values));
    }
  }
  for (SourcePart part : wholes_) {
    if (part.norm == nullptr || part.rows.geometry.shape[0] != count) continue;
    part.eps = part.norm->argument(Arg::kEpsilon)->real;
    if (const auto bias = part.bias()) found.push_back(*bias);
  }
  return found;
}

const std::vector<double>& WeightSources::sample(const SourcePart& part) {
  const auto [known, is_new] = samples_.try_emplace({part.rows, part.eps.has_value()});
  if (!is_new) return known->second;
  try {
    const Array values = part.values();
    return known->second = spread_sample(doubles(values));
  } catch (const DamagedTrace&) {
    return known->second;  // the program remembers the damage for the report
  }
}

std::vector<SourcePart> WeightSources::parts_for(int64_t rows, int64_t columns, bool is_whole) const {
  std::vector<SourcePart> parts;
  for (const SourcePart& source : wholes_) {
    const Geometry& geometry = source.rows.geometry;
    const int64_t own_rows = geometry.shape[0], own_columns = geometry.numel() / own_rows;
    if (is_whole && geometry.shape == Shape{columns, rows})
      parts.push_back({source.program, turned(source.rows), source.layer});
    if (own_columns != columns) continue;
    if (own_rows <= rows && own_rows * kMaxBlocks >= rows) {
      parts.push_back(source);
      if (source.norm != nullptr) parts.emplace_back(source).eps = source.norm->argument(Arg::kEpsilon)->real;
    } else if (is_whole && own_rows % rows == 0 && own_rows <= rows * kMaxBlocks) {
      for (int64_t first = 0; first < own_rows; first += rows) {
        Geometry& block =
            parts.emplace_back(SourcePart{source.program, source.rows, source.layer}).rows.geometry;
        block.shape[0] = rows;
        block.offset += first * block.strides[0];
      }
    }
  }
  return parts;
}

std::vector<SourcePart> WeightSources::find(const Array& matrix) {
  const int64_t rows = matrix.shape[0], columns = matrix.shape[1];
  std::vector<SourcePart> found;
  for (int64_t first = 0; first < rows; first += found.back().rows.geometry.shape[0]) {
    std::optional<SourcePart> best;
    double best_fit = kRelatedWeights;
    for (const SourcePart& part : parts_for(rows - first, columns, first == 0)) {
      const double fit = correlation(
          sample(part), spread_sample(doubles(matrix).subspan(first * columns, part.rows.geometry.numel())));
      if (fit > best_fit) std::tie(best, best_fit) = std::pair(part, fit);
    }
    if (!best) return {};
    found.push_back(*best);
  }
  return found;
}

}  // namespace layerdiff
