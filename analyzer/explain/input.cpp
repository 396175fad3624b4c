#include "analyzer/explain/input.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analyzer/tensor/relation.h"

namespace layerdiff {
namespace {

// Where in an image the error lies.
std::string locate_error(const Array& wanted, const Array& got) {
  const Shape shape = squeezed(wanted.shape);
  if (shape.size() < 2 || std::min(shape.back(), shape.end()[-2]) < kBorderParts) return {};
  const int64_t width = shape.back(), height = shape.end()[-2];
  const auto a = doubles(wanted), b = doubles(got);
  double total = 0, at_border = 0;
  LineFit against_gradient;
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    const int64_t x = i % width, y = i / width % height;
    const double error = std::abs(a[i] - b[i]);
    total += error * error;
    if (std::min({x, width - 1 - x}) <= width / kBorderParts ||
        std::min(y, height - 1 - y) <= height / kBorderParts)
      at_border += error * error;
    if (x > 0 && y > 0 && x + 1 < width && y + 1 < height) {
      against_gradient.add(std::abs(a[i + 1] - a[i - 1]) + std::abs(a[i + width] - a[i - width]), error);
    }
  }
  if (at_border > kMostOfError * total) return "; the error lies along the border, as from another padding";
  const bool at_edges = against_gradient.factor() > 0 && against_gradient.unexplained_squares() <
                                                             kNotAtEdges * against_gradient.total_squares();
  return at_edges ? "; the error lies at the edges in the picture, as from another resize filter" : "";
}

// The offset at which `part` lies inside `whole`.
std::optional<Shape> find_inside(const Array& part, const Array& whole, double allowed) {
  if (part.shape.size() != whole.shape.size() || numel(part) == 0) return std::nullopt;
  Shape choices;
  for (size_t dim = 0; dim < part.shape.size(); ++dim)
    choices.push_back(std::max<int64_t>(whole.shape[dim] - part.shape[dim] + 1, 0));
  const Geometry all = Geometry::contiguous(whole.dtype, whole.shape);
  Geometry window{whole.dtype, part.shape, all.strides, 0};
  const auto flat = [&](const Shape& index) {
    return std::inner_product(index.begin(), index.end(), all.strides.begin(), int64_t{0});
  };
  for (int64_t choice = 0; choice < numel(choices); ++choice) {
    window.offset = flat(index_of(choice, choices));
    // A few elements rule out nearly every place.
    const bool promising = std::ranges::all_of(std::views::iota(int64_t{0}, kCropProbes), [&](int64_t probe) {
      const int64_t position = (numel(part) - 1) * probe / (kCropProbes - 1);
      const double a = doubles(part)[position],
                   b = doubles(whole)[window.offset + flat(index_of(position, part.shape))];
      return std::abs(a - b) <= kElementMargin * allowed * std::max(1.0, std::abs(a));
    });
    if (promising && deviation(part, project(whole, all, window)) <= allowed)
      return index_of(choice, choices);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Explanation> wrong_input_shape(FaultyInput& input) {
  if (numel(input.wanted) == numel(input.got) && !input.suspect.trial.link.misshapen) return std::nullopt;
  const std::string theirs = to_string(input.wanted.shape);
  Explanation explanation{.cause = "input-shape",
                          .message = fmt::format("the input is {} here and {} in the reference",
                                                 to_string(input.got.shape), theirs),
                          .proof = "the shapes differ, and neither input is a crop of the other",
                          .fix = "resize, crop or pad the input to " + theirs + " as the reference does"};
  if (const auto at = find_inside(input.got, input.wanted, input.allowed)) {
    explanation.proof = "yours is a crop of the reference's, from " + to_string(*at);
  } else if (const auto around = find_inside(input.wanted, input.got, input.allowed)) {
    explanation.proof = "yours is the reference's with more around it, which starts at " + to_string(*around);
  }
  return explanation;
}

std::optional<Explanation> exchanged_inputs(FaultyInput& input) {
  const Program& reference = input.suspect.reference;
  const Trial& trial = input.suspect.trial;
  const auto& inputs = trial.alignment.run_pairs[trial.link.run_pair].run->inputs;
  const auto is_this_one = [&](const NamedNode& named) {
    return reference.snapshot_id(reference.source(named.node)) ==
           reference.snapshot_id(reference.source(trial.link.reference));
  };
  const auto self = std::ranges::find_if(inputs, is_this_one);
  for (const NamedNode& other : inputs) {
    const auto values =
        self == inputs.end() || is_this_one(other) ? std::nullopt : readable_values(reference, other.node);
    if (!values || deviation(*values, input.got) > input.allowed) continue;
    const auto [first, second] = std::minmax(self->name, other.name);
    return Explanation{
        .cause = "input-order",
        .message = fmt::format("the inputs {} and {} are exchanged", first, second),
        .proof = fmt::format("what your model gets as {} equals the reference's {}", self->name, other.name),
        .fix = "pass the inputs in the order of the reference's signature"};
  }
  return std::nullopt;
}

Explanation other_input_values(FaultyInput& input) {
  const Metrics metrics = measure(input.wanted, input.got);
  const int64_t changed =
      count_outside(input.wanted, input.got, {input.allowed * metrics.tally.all.max_reference, 0});
  Explanation explanation{
      .cause = "input-values",
      .fix = "prepare the input as the reference does: the same resize filter, decoder or tokenizer"};
  explanation.message = fmt::format(
      "{} of {} input values differ; at {} yours is {:g} and the reference's {:g}", changed,
      numel(input.wanted), to_string(metrics.worst_index), metrics.worst_candidate, metrics.worst_reference);
  if (input.is_integer) {
    std::set<double> offsets;
    std::ranges::transform(doubles(input.got), doubles(input.wanted), std::inserter(offsets, offsets.end()),
                           std::minus<>());
    offsets.erase(0);
    if (offsets.size() == 1 && changed > 1)
      explanation.message += fmt::format("; each is off by {:+g}", *offsets.begin());
  } else {
    explanation.message += locate_error(input.wanted, input.got);
  }
  // Unrelated values might have any cause, including one that the other hypotheses missed.
  if (input.is_integer || metrics.cosine > kRelatedCosine) {
    explanation.proof = fmt::format(
        "the inputs differ by rel {:.1e}, which no rescaling or rearrangement explains", metrics.rel_l2);
  }
  return explanation;
}

std::optional<Explanation> input_fault(Suspect& suspect) {
  Trial& trial = suspect.trial;
  const bool is_bare = is_bare_input(trial);
  const auto is_float = [&](NodeId leaf) { return is_inexact(suspect.reference.geometry(leaf).dtype); };
  const Region& region = trial.regions.reference;
  const bool normalises_input = trial.regions.reads_unlinked_input && region.frontier.empty() &&
                                std::ranges::any_of(region.leaves, is_float);
  if (!is_bare && !normalises_input) return std::nullopt;
  if (!is_bare) {
    // The candidate's input could not be told from its pre-processing, so the mistake may be in either.
    for (const Hypothesis hypothesis : {wrong_weights, wrong_argument, missing_or_extra_step}) {
      if (auto found = hypothesis(suspect); found && found->reference_step != kNone) return found;
    }
  }
  const auto wanted = readable_values(suspect.reference, trial.link.reference);
  if (!wanted || trial.recorded() == nullptr) return std::nullopt;
  FaultyInput input{suspect, to_doubles(*wanted), to_doubles(*trial.recorded()), !is_inexact(wanted->dtype),
                    input_allowance(trial.precision)};
  std::optional<Explanation> explanation;
  for (const auto hypothesis :
       {stale_memory, exchanged_inputs, transformed_input, wrong_input_dtype, wrong_input_shape}) {
    if (!explanation) explanation = hypothesis(input);
  }
  if (!explanation) explanation = other_input_values(input);
  explanation->at_input = explanation->spreads = true;
  explanation->signature = explanation->cause;
  return explanation;
}

}  // namespace layerdiff
