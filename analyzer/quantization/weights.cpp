// A weight counts as quantised if its values lie on a grid, however the program stores and unpacks it.
#include "analyzer/judge/recipe.h"
#include "analyzer/quantization/late_scales.h"
#include "analyzer/quantization/sources.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

struct Restoration {
  std::function<Array()> values;  // one row for each feature
  std::optional<Rounding> rounding;
  bool is_paired = false, is_exact = false;
};

// Levels are exact, be they integers or small floats.
double storing_epsilon(DType dtype) {
  return info(dtype).size == 1 ? kFloat32Epsilon : std::max(epsilon(dtype), kFloat32Epsilon);
}

Array times_rows(const Array& matrix, const Array& factors) {
  Array result = mapped(matrix, std::identity());
  const int64_t columns = matrix.shape[1];
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    for (double& value : doubles(result).subspan(row * columns, columns))
      value *= doubles(factors)[row % numel(factors)];
  }
  return result;
}

// With the eps that gives this bias, if the other side's own does not.
void fit_eps(SourcePart& part, const Array& bias) {
  SourcePart tried = part;
  for (int digits = 0; digits <= kTypedDigits; ++digits) {
    if (digits > 0) tried.eps = std::pow(10, -digits);
    const auto folded = tried.bias();
    if (!folded || !(deviation(*folded, bias) <= kFoldedBias)) continue;
    part = std::move(tried);
    return;
  }
}

class WeightRestorer {
 public:
  WeightRestorer(const Program& program, const Program& other, LazyEngine& engine, Edits& edits)
      : program_(program), other_(other), engine_(engine), edits_(edits), shared_(matrix_hashes(other)) {}

  void visit(StepId id, const Operand& operand) {
    const Step& step = program_.steps[id];
    if (!is_matrix_operand(program_, step, operand)) return;
    const Tensor& tensor = program_.tensor(operand.node);
    const auto fingerprint = program_.store().fingerprint(tensor), hash = program_.storage_hash(operand.node);
    if ((fingerprint && shared_.contains(*fingerprint)) || (hash && shared_.contains(*hash))) return;
    const auto makers = makers_of(operand.node);
    if (!makers || is_rounded_input(step, operand, *makers)) return;
    const auto key = key_of(operand.node, *makers);
    if (!key) return;
    const auto [known, is_new] = known_.try_emplace(*key);
    if (is_new) known->second = restore(id, operand, *makers);
    const std::optional<Restored>& restored = known->second;
    if (!restored) return;
    edits_.operands[{id, tensor}] = restored->tensor;
    for (const Program::Write& write : program_.writes(operand.node)) edits_.removed.insert(write.step);
    makers_.insert(makers->begin(), makers->end());
    if (const auto scales = late_scales(program_, id, operand);
        restored->scale && *restored->scale < scales.size())
      take_out(program_, scales[*restored->scale], edits_);
  }

  // Those that nothing else needs.
  void remove_makers() {
    std::set<SnapshotId> needed;
    for (auto id = static_cast<StepId>(program_.steps.size()); id-- > 0 && !makers_.empty();) {
      const Step& step = program_.steps[id];
      if (makers_.contains(id) && std::ranges::none_of(step.outputs, [&](NodeId node) {
            return needed.contains(program_.snapshot_id(node));
          }))
        edits_.removed.insert(id);
      for (const Operand& operand : step.operands) {
        if (!edits_.removed.contains(id) && !edits_.operands.contains({id, program_.tensor(operand.node)}))
          needed.insert(program_.snapshot_id(operand.node));
      }
    }
  }

 private:
  struct Restored {
    Tensor tensor;
    std::optional<size_t> scale;  // among the late ones
  };

  // In order. Empty if it is too far from stored tensors to be a weight.
  std::optional<std::vector<StepId>> makers_of(NodeId node) const {
    const Region region = region_behind(program_, {node}, [](StepId) { return true; });
    return region.steps.size() <= kMostMakers ? std::optional(region.steps) : std::nullopt;
  }

  // A first layer's input follows no layer, as a weight does not. But the call itself rounds it.
  bool is_rounded_input(const Step& layer, const Operand& operand, const std::vector<StepId>& makers) const {
    if (layer.has_role(operand.argument, Arg::kLearned | Arg::kRightFactor)) return false;
    bool rounds = false;
    for (const StepId id : makers) {
      const Step& step = program_.steps[id];
      rounds |= step.run() != kNoRun && (step.is(Op::kRounds) || casts_to_float8(program_, step));
      for (const Operand& in : step.operands) {
        if (program_.parameter(in.node) != nullptr && program_.numel(in.node) >= program_.numel(operand.node))
          return false;
      }
    }
    return rounds;
  }

  // Equal in each call.
  std::optional<std::vector<Hash>> key_of(NodeId node, const std::vector<StepId>& makers) const {
    if (const auto own = program_.store().fingerprint(program_.tensor(node))) {
      const Shape& shape = program_.shape(node);
      return std::vector{*own, content_hash(std::as_bytes(std::span(shape)))};
    }
    std::vector<Hash> key;
    for (const StepId id : makers) {
      for (const Operand& operand : program_.steps[id].operands) {
        if (const auto hash = program_.store().fingerprint(program_.tensor(operand.node)))
          key.push_back(*hash);
      }
    }
    return key.empty() ? std::nullopt : std::optional(key);
  }

  // As a matrix with a row for each feature. Throws Error.
  static Array dequantized(const Program& program, NodeId node, const std::vector<StepId>& makers,
                           bool is_turned, LazyEngine& engine) {
    Array values;
    // In 16 bits, the recorded values no longer show their grid.
    if (!makers.empty() && (!program.has_values(node) || info(program.dtype(node)).size == 2)) {
      StepResults results;
      const RecordedReplay replay(program, makers, engine);
      const auto outcome = replay.has_inputs() ? replay.run(node, {}, results) : Obstacle();
      if (const Array* exact = std::get_if<Array>(&outcome);
          exact != nullptr && numel(*exact) == program.numel(node))
        values = *exact;
    }
    if (!values.data && !program.has_values(node)) throw Error("");
    if (!values.data) values = program.values(node);
    const int64_t rows = program.shape(node)[0];
    values = reshaped(to_doubles(values), {rows, program.numel(node) / rows});
    return is_turned ? transposed(values) : values;
  }

  bool has_stored_levels(NodeId node, const std::vector<StepId>& makers) const {
    const auto is_levels = [&](NodeId other) {
      return info(program_.dtype(other)).size == 1 && program_.dtype(other) != DType::kBool &&
             program_.parameter(other) != nullptr;
    };
    return is_levels(node) || std::ranges::any_of(makers, [&](StepId id) {
             return std::ranges::any_of(program_.steps[id].operands, is_levels, &Operand::node);
           });
  }

  // The other side's batch norm is folded in unless this side has one too. The opposite is a mistake.
  std::vector<std::vector<SourcePart>> foldings(const std::vector<SourcePart>& parts,
                                                const Step& layer) const {
    if (parts.size() != 1 || parts[0].norm == nullptr) return {parts};
    SourcePart plain = parts[0], folded = parts[0];
    plain.eps.reset();
    folded.eps = folded.norm->argument(Arg::kEpsilon)->real;
    const Operand* bias = layer.operand(Arg::kBias);
    if (const auto values = bias != nullptr ? readable_values(program_, bias->node) : std::nullopt)
      fit_eps(folded, *values);
    const bool has_norm = layer.children.size() == 1 && program_.steps[layer.children[0]].is(Op::kBatchNorm);
    return has_norm ? std::vector<std::vector<SourcePart>>{{plain}, {folded}}
                    : std::vector<std::vector<SourcePart>>{{folded}, {plain}};
  }

  Restoration relate(const Array& rounded, const std::vector<Grid>& grids, const Step& layer, double stored) {
    if (!sources_) sources_.emplace(other_);
    const std::vector<SourcePart> parts = sources_->find(rounded);
    if (parts.empty() || grids.empty()) return {.is_paired = !parts.empty()};
    // Two grids are not a weight and its rounding.
    const SourcePart& first = parts[0];
    if (other_.trace.quantized.contains(first.rows.snapshot) ||
        (may_be_rounded(other_, first.rows) &&
         !infer_grids(other_.values(first.rows), storing_epsilon(first.rows.geometry.dtype)).empty()))
      return {};
    const auto ways = foldings(parts, layer);
    for (const std::vector<SourcePart>& way : ways) {
      const Array exact = joined_values(way);
      for (const Grid& grid : grids) {
        if (!is_rounding(grid, exact, rounded, std::max(stored, storing_epsilon(first.rows.geometry.dtype))))
          continue;
        const GridError error = error_on(grid, exact);
        Rounding rounding{{}, scheme_of(grid, Scheme::kWeights)};
        if (!grid.is_inferred) rounding.steps_spanned = error.steps_spanned;
        if (error.ratio() > kClippingRatio)
          rounding.mistake = {
              mistake::Quantizer::kClips, true, error.ratio(), {}, {0, error.smallest, error.largest}};
        return {std::bind_front(joined_values, way), rounding, true, true};
      }
    }
    const Array exact = joined_values(ways[0]);
    for (const Grid& grid : grids) {
      const auto misfit = misfit_of(grid, exact, rounded);
      if (!misfit) continue;
      using enum mistake::Quantizer::Kind;
      const mistake::Quantizer wrong{misfit->in_other_blocks ? kAxis
                                     : misfit->is_offset     ? kZeroPoint
                                                             : kScale,
                                     true, misfit->figure};
      return {std::bind_front(joined_values, ways[0]),
              Rounding{{}, scheme_of(grid, Scheme::kWeights), {}, wrong, 0, misfit->residual}, true};
    }
    return {.is_paired = true};
  }

  std::optional<Restored> restore(StepId id, const Operand& operand, const std::vector<StepId>& makers) try {
    const Step& layer = program_.steps[id];
    const NodeId node = operand.node;
    const Tensor& tensor = program_.tensor(node);
    const bool is_turned = has_features_last(program_, layer, operand);
    const bool is_packed = !makers.empty() && !program_.has_values(node);
    const bool has_levels = is_packed || has_stored_levels(node, makers);
    const auto given = is_turned ? std::nullopt : recorded_grid(program_, tensor);
    if (!given && !has_levels && !may_be_rounded(program_, tensor)) return std::nullopt;

    const auto read = [&program = program_, &engine = engine_, node, makers, is_turned] {
      return dequantized(program, node, makers, is_turned, engine);
    };
    const Array stored = read();
    double rounding = storing_epsilon(tensor.geometry.dtype);
    for (const StepId maker : makers) {
      for (const Operand& in : program_.steps[maker].operands)
        rounding = std::max(rounding, storing_epsilon(program_.dtype(in.node)));
    }
    const std::vector<Grid> grids = given ? std::vector{*given} : infer_grids(stored, rounding);
    if (grids.empty() && !has_levels) return std::nullopt;
    // Plain floats do not show whether their scales were kept in float16.
    Restoration best = relate(stored, grids, layer,
                              given || has_levels ? rounding : std::max(rounding, epsilon(DType::kFloat16)));
    Restored restored{tensor};
    if (!best.values) best.values = read;

    // Bare levels get their scale after the product.
    const std::vector<LateScale> scales =
        best.is_exact || given ? std::vector<LateScale>() : late_scales(program_, id, operand);
    for (size_t index = 0; index < scales.size() && !best.is_exact; ++index) {
      const Array scaled = times_rows(stored, scales[index].factors);
      Restoration it =
          relate(scaled, infer_grids(scaled, kFloat32Epsilon), layer,
                 scales[index].node != kNone ? storing_epsilon(program_.dtype(scales[index].node))
                                             : kFloat32Epsilon);
      if (!it.is_exact && index > 0) continue;
      if (!it.values)
        it.values = [read, factors = scales[index].factors] { return times_rows(read(), factors); };
      best = std::move(it);
      restored.scale = index;
    }
    if (!best.rounding && !is_packed && (given || makers.empty() || !(has_levels || best.is_paired)) &&
        !(restored.scale && has_levels))
      return std::nullopt;

    edits_.widen(program_, node);
    edits_.values[tensor] = [values = std::move(best.values), is_turned] {
      return is_turned ? transposed(values()) : values();
    };
    if (best.rounding) edits_.roundings.emplace_back(std::move(*best.rounding)).tensor = tensor;
    return restored;
  } catch (const Error&) {
    return std::nullopt;  // it is then compared as it is
  }

  const Program &program_, &other_;
  LazyEngine& engine_;
  Edits& edits_;
  const std::set<Hash> shared_;
  std::optional<WeightSources> sources_;
  std::map<std::vector<Hash>, std::optional<Restored>> known_;
  std::set<StepId> makers_;
};

}  // namespace

void restore_weights(const Program& program, const Program& other, LazyEngine& engine, Edits& edits) {
  WeightRestorer restorer(program, other, engine, edits);
  for (StepId id = 0; id < std::ssize(program.steps); ++id) {
    for (const Operand& operand : program.steps[id].operands) restorer.visit(id, operand);
  }
  restorer.remove_makers();
}

}  // namespace layerdiff
