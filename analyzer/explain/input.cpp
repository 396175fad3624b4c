#include "analyzer/explain/input.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace layerdiff {
namespace {

// Where in an image the error lies.
mistake::InputValues::Kind locate_error(const Array& wanted, const Array& got) {
  using enum mistake::InputValues::Kind;
  const Shape shape = squeezed(wanted.shape);
  if (shape.size() < 2 || std::min(shape.back(), shape.end()[-2]) < kBorderParts) return kAnywhere;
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
  if (at_border > kMostOfError * total) return kAtBorder;
  const bool at_edges = against_gradient.factor() > 0 && against_gradient.unexplained_squares() <
                                                             kNotAtEdges * against_gradient.total_squares();
  return at_edges ? kAtEdges : kAnywhere;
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

std::optional<Explanation> wrong_input_shape(FaultyInput& input) {
  if (numel(input.wanted) == numel(input.got) && !input.suspect.link.misshapen) return std::nullopt;
  const auto crop = find_inside(input.got, input.wanted, input.allowed);
  const auto start = crop ? crop : find_inside(input.wanted, input.got, input.allowed);
  return Explanation{Cause::kInputShape,
                     mistake::InputShape{input.wanted.shape, input.got.shape, start, crop.has_value()},
                     start ? std::optional(Proof()) : std::nullopt};
}

Region steps_before(const Program& program, NodeId input) {
  return region_behind(program, {input}, [&](StepId id) {
    const Step& step = program.steps[id];
    return step.is(Op::kReplayable) && !step.is(Op::kUninitialised | Op::kRandom) && !step.follows_layer;
  });
}

// Where the programs make the input with LibTorch, those steps are a region like any other.
std::optional<Explanation> wrong_preparation(FaultyInput& input) {
  const Suspect& suspect = input.suspect;
  Suspect preparation(suspect.assessment, suspect.index, input.preparation);
  for (Hypothesis* hypothesis : {wrong_argument, guessed_argument, missing_or_extra_step, different_steps}) {
    const auto found = hypothesis(preparation);
    if (found && found->proof)
      return Explanation{suspect.link.misshapen ? Cause::kInputShape : Cause::kInputValues, found->what,
                         found->proof};
  }
  return std::nullopt;
}

std::optional<Explanation> exchanged_inputs(FaultyInput& input) {
  const Program& reference = input.suspect.reference;
  const Suspect& suspect = input.suspect;
  const auto& inputs = suspect.run_pair.run->inputs;
  const auto is_this_one = [&](const NamedNode& named) {
    return reference.identity(named.node) == reference.identity(suspect.link.reference);
  };
  const auto self = std::ranges::find_if(inputs, is_this_one);
  for (const NamedNode& other : inputs) {
    const auto values =
        self == inputs.end() || is_this_one(other) ? std::nullopt : readable_values(reference, other.node);
    if (!values || deviation(*values, input.got) > input.allowed) continue;
    return Explanation{Cause::kInputOrder, mistake::InputOrder{self->name, other.name}, Proof()};
  }
  return std::nullopt;
}

Explanation other_input_values(FaultyInput& input) {
  const Metrics metrics = measure(input.wanted, input.got);
  const int64_t changed =
      count_outside(input.wanted, input.got, {input.allowed * metrics.tally.all.max_reference, 0});
  mistake::InputValues values{
      input.is_integer ? mistake::InputValues::kAnywhere : locate_error(input.wanted, input.got),
      metrics.worst,
      {},
      changed,
      numel(input.wanted)};
  if (input.is_integer) {
    std::set<double> offsets;
    std::ranges::transform(doubles(input.got), doubles(input.wanted), std::inserter(offsets, offsets.end()),
                           std::minus<>());
    offsets.erase(0);
    if (offsets.size() == 1 && changed > 1) values.offset = *offsets.begin();
  }
  return {Cause::kInputValues, values, values.offset ? std::optional(Proof()) : std::nullopt};
}

// A factor for each of many features is seldom a normalisation, if a step such as a window explains it.
std::optional<Explanation> other_transform(FaultyInput& input) {
  const auto transform = transformed_input(input);
  const auto* scale = transform ? std::get_if<mistake::InputScale>(&transform->what) : nullptr;
  const auto step =
      scale != nullptr && std::ssize(scale->factors) > kMaxChannels ? wrong_preparation(input) : std::nullopt;
  return step ? step : transform;
}

// A proved frame says more than the arguments of a pad do, and those say more than a frame that is only seen.
std::optional<Explanation> other_framing(FaultyInput& input) {
  auto frame = other_letterbox(input);
  if (frame && frame->proof) return frame;
  const auto step = wrong_preparation(input);
  return step ? step : frame;
}

}  // namespace

std::optional<Explanation> input_fault(Suspect& suspect) {
  const bool is_bare = is_bare_input(suspect);
  const auto is_float = [&](NodeId leaf) { return suspect.reference.is_float(leaf); };
  const Region& region = suspect.regions.reference;
  const bool normalises_input = suspect.regions.reads_unlinked_input && region.frontier.empty() &&
                                std::ranges::any_of(region.leaves, is_float);
  if (!is_bare && !normalises_input) return std::nullopt;
  if (!is_bare) {
    // The candidate's input could not be told from its pre-processing, so the mistake may be in either.
    for (Hypothesis* hypothesis : {wrong_weights, wrong_argument, missing_or_extra_step}) {
      if (auto found = hypothesis(suspect); found && found->reference_step != kNone) return found;
    }
  }
  const auto wanted = readable_values(suspect.reference, suspect.link.reference);
  if (!wanted || suspect.recorded() == nullptr) return std::nullopt;
  const Regions preparation{steps_before(suspect.reference, suspect.link.reference),
                            steps_before(suspect.candidate, suspect.link.candidate)};
  FaultyInput input{suspect,
                    to_doubles(*wanted),
                    to_doubles(*suspect.recorded()),
                    !is_inexact(wanted->dtype),
                    input_allowance(suspect.precision),
                    preparation};
  std::optional<Explanation> explanation;
  for (const auto hypothesis : {stale_memory, exchanged_inputs, other_transform, wrong_input_dtype,
                                other_framing, wrong_input_shape}) {
    if (!explanation) explanation = hypothesis(input);
  }
  if (!explanation) explanation = other_input_values(input);
  explanation->at_input = explanation->spreads = true;
  explanation->steps = StepLists{preparation.reference.steps, preparation.candidate.steps};
  return explanation;
}

}  // namespace layerdiff
