#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/explain/explanation.h"
#include "analyzer/explain/relation.h"
#include "analyzer/measure/recipe.h"

namespace layerdiff {
namespace {

constexpr double kExact = 1e-6;
constexpr double kUnrelatedCosine = 0.5;
constexpr int64_t kMaxBlocks = 16;

// A weight of the reference that the candidate lacks, and what it may have in its place.
struct Difference {
  StepId step = kNone;
  const Operand* weight = nullptr;
  Array values;
  std::vector<Array> substitutes;  // none if the candidate's step has no such weight
};

struct Relation {
  std::string kind;
  std::string description;
  std::string fix;
};

// Every way in which one of the candidate's tensors could hold a weight of this shape.
void add_readings(const Array& tensor, const Shape& shape, std::vector<Array>& readings) {
  const int64_t size = numel(shape);
  if (size == 0 || numel(tensor) % size != 0 || numel(tensor) / size > kMaxBlocks) return;
  for (const Array& rows :
       tensor.shape.size() == 2 ? std::vector{tensor, transposed(tensor)} : std::vector{tensor}) {
    const Geometry whole = Geometry::contiguous(rows.dtype, rows.shape);
    for (Geometry block = Geometry::contiguous(rows.dtype, shape); block.offset < numel(rows);
         block.offset += size) {
      if (shape.size() != 2 || rows.shape.back() == shape.back())
        readings.push_back(project(rows, whole, block));
    }
  }
}

std::vector<Difference> find_differences(Suspect& suspect) {
  Trial& trial = suspect.trial;
  const auto pairs = paired_steps(trial);
  std::vector<Difference> differences;
  for (const StepId id : trial.reference_steps) {
    const auto paired = std::ranges::find(pairs, id, &std::pair<StepId, StepId>::first);
    for (const Operand& weight : suspect.reference.steps[id].operands) {
      const auto values = weight.is_weight ? trial.reference_value(weight.node) : std::nullopt;
      if (!values) continue;
      Difference difference{id, &weight, *values, {}};
      const auto [counterpart, is_transposed] =
          paired == pairs.end()
              ? std::pair<const Operand*, bool>()
              : counterpart_weight(trial.pair, trial.alignment.matching, id, weight, paired->second);
      if (counterpart != nullptr && suspect.candidate.numel(counterpart->node) == numel(*values)) {
        if (const auto offered = trial.candidate_value(counterpart->node)) {
          difference.substitutes = {reshaped(is_transposed ? transposed(*offered) : *offered, values->shape)};
        }
      } else {
        for (const auto* nodes : {&trial.regions.candidate.weights, &trial.regions.candidate.leaves}) {
          for (const NodeId node : *nodes) {
            const auto offered = trial.candidate_value(node);
            if (offered && offered->dtype == values->dtype)
              add_readings(*offered, values->shape, difference.substitutes);
          }
        }
      }
      const auto is_equal = [&](const Array& offered) { return deviation(*values, offered) == 0; };
      if (std::ranges::none_of(difference.substitutes, is_equal))
        differences.push_back(std::move(difference));
    }
  }
  return differences;
}

std::optional<std::string> equal_parameter(Suspect& suspect, const Array& values) {
  Program& reference = suspect.trial.pair.reference;
  for (const Step& step : reference.steps) {
    for (const Operand& operand : step.operands) {
      const Parameter* parameter = operand.is_weight ? reference.parameter(operand.node) : nullptr;
      if (parameter == nullptr || reference.numel(operand.node) != numel(values)) continue;
      const auto other = readable_values(reference, operand.node);
      if (other && deviation(*other, values) <= kExact) return reference.parameter_name(*parameter);
    }
    if (step.scope().run > suspect.trial.alignment.run_pairs[suspect.trial.link.run_pair].run->number) break;
  }
  return std::nullopt;
}

Relation relate(Suspect& suspect, const Array& wanted, const Array& got) {
  const Array a = to_doubles(wanted), b = to_doubles(got);
  const Metrics metrics = measure(a, b);
  if (metrics.tally.non_finite_mismatches > 0)
    return {"non-finite", "holds NaN or Inf", "check how it is loaded"};
  if (const auto [low, high] = std::ranges::minmax(doubles(b)); low == high && numel(b) > 1) {
    return {"not loaded", fmt::format("is all {:g}, as if it had never been loaded", low),
            "load it; buffers need loading as well as parameters"};
  }
  for (const DType narrow : {DType::kFloat16, DType::kBFloat16}) {
    if (std::ranges::equal(doubles(a), doubles(b),
                           [&](double x, double y) { return rounded_to(narrow, x) == y; })) {
      return {"rounded", fmt::format("is the reference's rounded to {}", info(narrow).name),
              "save and load it as float32"};
    }
  }
  if (const auto name = equal_parameter(suspect, got)) {
    return {"misplaced", "holds the reference's " + *name, "load each tensor by its own name"};
  }
  if (deviation_in_any_order(a, b) <= kExact) {
    const bool is_transposed = describe_rearrangement(a, b, kExact).has_value();
    return {"rearranged",
            is_transposed ? "is the reference's transposed" : "is the reference's in another order",
            "load it in the reference's layout"};
  }
  LineFit fit;
  for (int64_t i = 0; i < numel(a); ++i) fit.add(doubles(a)[i], doubles(b)[i]);
  if (numel(a) > 2 && fit.unexplained_squares() <= kExact * kExact * fit.total_squares()) {
    const bool shifted = std::abs(fit.offset()) > kExact * metrics.tally.all.max_reference;
    return {"scaled",
            fmt::format("is the reference's times {:.6g}{}", fit.factor(),
                        shifted ? fmt::format(" {:+.6g}", fit.offset()) : ""),
            "load it unchanged"};
  }
  if (metrics.cosine < kUnrelatedCosine) {
    return {"not loaded", "is unrelated to the reference's, as if it had never been loaded",
            "load it; check that its name matches the checkpoint's"};
  }
  return {"stale",
          fmt::format("differs from the reference's by rel {:.1e}, most at {}", metrics.rel_l2,
                      to_string(metrics.worst_index)),
          "export the weights again from the reference's checkpoint"};
}

using Choice = std::vector<std::pair<const Difference*, const Array*>>;

Changes changes_for(const Choice& choice) {
  Changes changes;
  for (const auto& [difference, substitute] : choice) {
    changes.values[difference->weight->node] =
        substitute != nullptr ? *substitute : make_zeros(difference->values.dtype, difference->values.shape);
  }
  return changes;
}

Explanation describe(Suspect& suspect, const Choice& choice, double residual) {
  Explanation explanation{.cause = "weights", .proof = reproduced("with your weights", residual)};
  std::vector<std::string> sentences;
  for (const auto& [difference, substitute] : choice) {
    const Step& step = suspect.reference.steps[difference->step];
    const Parameter* parameter = suspect.reference.parameter(difference->weight->node);
    const std::string name = parameter != nullptr
                                 ? suspect.reference.parameter_name(*parameter)
                                 : short_name(step) + "'s " + step.argument_name(*difference->weight);
    const Relation relation = substitute != nullptr
                                  ? relate(suspect, difference->values, *substitute)
                                  : Relation{"missing", "is missing", "give the layer its bias"};
    sentences.push_back(name + " " + relation.description);
    if (explanation.reference_step != kNone) continue;
    explanation.reference_step = difference->step;
    explanation.fix = relation.fix;
    explanation.signature = relation.kind;
    // A fused step may read its submodules' weights. A tied weight belongs to a module elsewhere.
    if (parameter != nullptr &&
        suspect.reference.common_ancestor(parameter->module, step.scope().module) == step.scope().module) {
      explanation.module = parameter->module;
    }
  }
  explanation.message = fmt::format("{}", fmt::join(sentences, "; "));
  return explanation;
}

}  // namespace

std::optional<Explanation> wrong_weights(Suspect& suspect) {
  Trial& trial = suspect.trial;
  const std::vector<Difference> differences = find_differences(suspect);
  // With no substitute the weight counts as zero, which is right only for a bias that was left out.
  const auto may_be_absent = [&](const Difference& difference) {
    return difference.weight == find_bias(suspect.reference.steps[difference.step]);
  };
  Choice all;
  std::vector<Choice> choices;
  for (const Difference& difference : differences) {
    for (const Array& substitute : difference.substitutes) choices.push_back({{&difference, &substitute}});
    if (may_be_absent(difference)) choices.push_back({{&difference, nullptr}});
    const auto closest = std::ranges::min_element(difference.substitutes, {}, [&](const Array& offered) {
      return deviation(difference.values, offered);
    });
    if (closest != difference.substitutes.end()) all.emplace_back(&difference, &*closest);
  }
  if (all.size() > 1) choices.push_back(all);
  for (const Choice& choice : choices) {
    if (const auto residual = trial.reference_reproduces(changes_for(choice)))
      return describe(suspect, choice, *residual);
  }
  return std::nullopt;
}

}  // namespace layerdiff
