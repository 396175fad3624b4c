// The two sides of a finding, with the steps that are equal folded away.
#include <numeric>

#include "analyzer/render/wording.h"

namespace layerdiff {
namespace {

constexpr size_t kDifferingStepsListed = 16;

std::string with_element(const std::optional<Element>& worst, Side side, const std::string& integer = "") {
  if (!worst) return "";
  // Seven digits read best, but the two must not print alike.
  const auto figure = [](double value, int digits) { return fmt::format("{:.{}g}", value, digits); };
  const int digits = figure(worst->reference, 7) == figure(worst->candidate, 7) ? 17 : 7;
  return text(" with {}{}",
              !integer.empty()
                  ? integer
                  : figure(side == Side::kReference ? worst->reference : worst->candidate, digits),
              worst->index.empty() ? "" : text(" at {}", worst->index));
}

// Of two counterparts, only the arguments that differ.
std::string call_of(const StepLine& line, Side side) {
  const std::optional<ShownStep>& step = side == Side::kReference ? line.reference : line.candidate;
  if (!step) return "";
  Names arguments;
  for (const ShownArgument& argument : step->arguments) {
    if (argument.differs || !line.reference || !line.candidate)
      arguments.push_back(argument.name + "=" + value_of(argument, side));
  }
  if (arguments.size() < step->arguments.size()) arguments.emplace_back("...");
  return text("{}({})", step->op, fmt::join(arguments, ", "));
}

std::string result_of(const Difference& difference, Side side) {
  const ShownTensor& tensor = side == Side::kReference ? difference.reference : difference.candidate;
  std::optional<Element> worst = difference.worst;
  // Elements correspond in logical order, also where the shapes differ.
  if (worst && tensor.shape != difference.reference.shape &&
      worst->index.size() == difference.reference.shape.size()) {
    const Shape strides = Geometry::contiguous(DType::kBool, difference.reference.shape).strides;
    worst->index = index_of(
        std::inner_product(strides.begin(), strides.end(), worst->index.begin(), int64_t{0}), tensor.shape);
  }
  const bool is_estimated = difference.estimate && side == Side::kCandidate;
  return text("result: {}{}{}{}", tensor.dtype ? info(*tensor.dtype).name : "", tensor.shape,
              tensor.strides.empty() ? "" : text(" with the strides {}", tensor.strides),
              is_estimated ? text(", off by about rel {:.0e}", *difference.estimate)
                           : with_element(worst, side, tensor.integer));
}

}  // namespace

std::string value_of(const ShownArgument& argument, Side side) {
  return argument.value + with_element(argument.worst, side);
}

std::vector<DifferenceLine> lines_of(const Difference& difference) {
  std::vector<DifferenceLine> lines;
  const auto fold = [&](size_t count, const char* kind, const std::string& names = "") {
    const std::string folded = text("{} {} step{}{}", count, kind, count == 1 ? "" : "s", names);
    if (count > 0) lines.push_back({folded, folded});
  };
  std::span<const StepLine> rest = difference.steps;
  const bool is_far =
      std::ranges::count(rest.first(difference.focus), false, &StepLine::is_equal) + size_t{1} >
      kDifferingStepsListed;
  const size_t skipped = is_far ? difference.focus - kDifferingStepsListed / 2 : 0;
  fold(difference.earlier_steps + skipped, "earlier", ", not shown");
  rest = rest.subspan(skipped);
  for (size_t shown = 0; !rest.empty() && shown < kDifferingStepsListed; ++shown) {
    Names equal;
    for (; !rest.empty() && rest[0].is_equal; rest = rest.subspan(1))
      equal.push_back(rest[0].reference.value_or(ShownStep()).op);
    fold(equal.size(), "equal", text(": {}", equal));
    if (rest.empty()) break;
    lines.push_back({call_of(rest[0], Side::kReference), call_of(rest[0], Side::kCandidate)});
    rest = rest.subspan(1);
  }
  fold(rest.size(), "more", ", not shown");
  const DifferenceLine result{result_of(difference, Side::kReference),
                              result_of(difference, Side::kCandidate)};
  if (result.reference != result.candidate) lines.push_back(result);
  return lines;
}

}  // namespace layerdiff
