#include "analyzer/weights/matrix.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "analyzer/tensor/grid.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

uint64_t scrambled(float value) {
  const uint64_t product = std::bit_cast<uint32_t>(value) * 0x9E3779B97F4A7C15;
  return product ^ (product >> 29);
}

TensorPair both(std::optional<Tensor> reference, std::optional<Tensor> candidate) {
  if (!reference || !candidate) return std::nullopt;
  return std::pair(std::move(*reference), std::move(*candidate));
}

size_t last_dim(const Program& program, NodeId node) { return program.shape(node).size() - 1; }

size_t result_feature_dim(const Program& program, const Step& step) {
  const auto matrix = matrix_of(program, step);
  const size_t last = last_dim(program, step.result());
  return matrix && matrix->is_left_factor && last > 0 ? last - 1 : last;
}

// A bias step may read just one block of the product, and then counts its features from there.
Geometry features_in_bias_step(const Program& program, const Share& share) {
  const Step& product = program.steps[share.candidate];
  const Geometry& whole = program.geometry(product.outputs[0]);
  const int64_t stride = whole.strides[result_feature_dim(program, product)];
  Geometry features = share.candidate_features;
  for (const Operand& operand : program.steps[share.bias].operands) {
    if (program.snapshot_id(operand.node) == program.snapshot_id(product.outputs[0]) && stride > 0)
      features.offset -= (program.geometry(operand.node).offset - whole.offset) / stride;
  }
  return features;
}

// A bias that is added to columns has the shape [features, 1], and one that is added to rows [features].
std::optional<Tensor> select_like_bias(const Program& program, const Share& share, bool of_result) {
  const Step& step = program.steps[share.bias];
  const auto bias =
      std::ranges::find_if(step.operands, [&](const Operand& in) { return program.is_stored(in.node); });
  if (bias == step.operands.end()) return std::nullopt;
  const Shape& shape = program.shape(bias->node);
  const auto from_end = static_cast<size_t>(shape.end() - std::ranges::max_element(shape));
  const NodeId node = of_result ? step.result() : bias->node;
  return select_features(program.tensor(node), program.shape(node).size() - from_end,
                         features_in_bias_step(program, share));
}

}  // namespace

std::vector<double> row_fingerprints(const Program& program, const Matrix& matrix, DType precision) {
  // In the order of the storage, since a transposed read is slow.
  Tensor stored = program.tensor(matrix.node);
  const bool is_flipped = stored.geometry.strides[0] < stored.geometry.strides[1];
  if (is_flipped) {
    std::ranges::reverse(stored.geometry.shape);
    std::ranges::reverse(stored.geometry.strides);
  }
  if (!program.has_values(matrix.node) || is_complex(stored.geometry.dtype)) return {};
  Array values;
  try {
    values = program.values(stored);
  } catch (const DamagedTrace&) {
    return {};  // the program remembers the damage for the report
  }
  const bool rounds = epsilon(precision) > std::max(epsilon(values.dtype), epsilon(DType::kFloat32));
  const bool lines_are_features = (matrix.feature_dim == 0) != is_flipped;
  std::vector<uint64_t> sums(matrix.features);
  std::vector<double> line(values.shape[1]);
  for (size_t row = 0; row < static_cast<size_t>(values.shape[0]); ++row) {
    read_doubles(values.dtype, values.data.get() + row * line.size() * info(values.dtype).size,
                 std::ssize(line), line.data());
    for (size_t column = 0; column < line.size(); ++column) {
      sums[lines_are_features ? row : column] +=
          scrambled(static_cast<float>(rounds ? rounded_to(precision, line[column]) : line[column]));
    }
  }
  std::vector<double> fingerprints(sums.size());
  std::ranges::transform(sums, fingerprints.begin(),
                         [](uint64_t sum) { return static_cast<double>(sum >> 11); });
  return fingerprints;
}

std::vector<double> like_features(const Pair& pair, const Matrix& reference, const Matrix& candidate) {
  const int64_t width = std::min(reference.inputs, kRowProbe), count = reference.features;
  const auto starts = [&](const Program& program, const Matrix& matrix) {
    Tensor tensor = program.tensor(matrix.node);
    if (matrix.feature_dim == 1) std::ranges::reverse(tensor.geometry.strides);
    tensor.geometry.shape = {count, width};
    const auto values = is_complex(tensor.geometry.dtype) ? std::nullopt : readable_values(program, tensor);
    return values ? to_doubles(*values) : make_zeros(DType::kFloat64, {count, width});
  };
  if (width < static_cast<int64_t>(kUnitProbes) || count > kMostFeatures) return {};
  const Array wanted = starts(pair.reference, reference), got = starts(pair.candidate, candidate);
  const auto likeness = [&](int64_t feature, int64_t other) {
    return correlation(doubles(wanted).subspan(feature * width, width),
                       doubles(got).subspan(other * width, width));
  };
  std::vector<double> found;
  bool is_in_order = true;
  for (int64_t feature = 0; feature < count && is_in_order; ++feature)
    is_in_order = likeness(feature, feature) > kSameUnit;
  for (int64_t feature = 0; feature < count && !is_in_order; ++feature) {
    const int64_t best =
        std::ranges::max(std::views::iota(int64_t{0}, count), {}, std::bind_front(likeness, feature));
    if (!(likeness(feature, best) > kSameUnit)) return {};
    found.push_back(static_cast<double>(best));
  }
  return found;
}

std::optional<Tensor> select_features(Tensor tensor, size_t dim, const Geometry& features) {
  Geometry& geometry = tensor.geometry;
  if (dim >= geometry.shape.size() || features.offset < 0 ||
      features.span().end > geometry.shape[dim] * info(features.dtype).size) {
    return std::nullopt;
  }
  const int64_t stride = geometry.strides[dim];
  geometry.shape.erase(geometry.shape.begin() + static_cast<ptrdiff_t>(dim));
  geometry.strides.erase(geometry.strides.begin() + static_cast<ptrdiff_t>(dim));
  geometry.offset += features.offset * stride;
  for (size_t axis = 0; axis < features.shape.size(); ++axis) {
    geometry.shape.push_back(features.shape[axis]);
    geometry.strides.push_back(features.strides[axis] * stride);
  }
  return tensor;
}

TensorPair shared_weights(const Pair& pair, StepId reference, const Share& share) {
  const auto select = [](const Program& program, StepId step, const Geometry& features) {
    const auto matrix = matrix_of(program, program.steps[step]);
    return matrix ? select_features(program.tensor(matrix->node), matrix->feature_dim, features)
                  : std::nullopt;
  };
  return both(select(pair.reference, reference, share.reference_features),
              select(pair.candidate, share.candidate, share.candidate_features));
}

TensorPair shared_biases(const Pair& pair, StepId reference, const Share& share) {
  const auto select = [](const Program& program, StepId step, const Geometry& features) {
    const Operand* bias = program.steps[step].operand(Arg::kBias);
    return bias != nullptr
               ? select_features(program.tensor(bias->node), last_dim(program, bias->node), features)
               : std::nullopt;
  };
  return both(select(pair.reference, reference, share.reference_features),
              share.bias != kNone ? select_like_bias(pair.candidate, share, false)
                                  : select(pair.candidate, share.candidate, share.candidate_features));
}

TensorPair shared_results(const Pair& pair, StepId reference, const Share& share) {
  const auto select = [](const Program& program, StepId id, const Geometry& features) {
    const Step& step = program.steps[id];
    return select_features(program.tensor(step.result()), result_feature_dim(program, step), features);
  };
  return both(select(pair.reference, reference, share.reference_features),
              share.bias != kNone ? select_like_bias(pair.candidate, share, true)
                                  : select(pair.candidate, share.candidate, share.candidate_features));
}

}  // namespace layerdiff
