// Rotary frequencies are the powers base^(-i/n). A program may compute or store them, or their sines and
// cosines by position, and any of these gives the base away.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/hypotheses.h"

namespace layerdiff {
namespace {

struct Table {
  enum Kind : uint8_t { kFrequencies, kSines, kCosines, kComplex } kind;
  int64_t width = 0, count = 0, repeats = 1;  // a row has each frequency once, twice over, or twice in turn
  double base = 0;
  NodeId node = kNone;

  double angle(int64_t at) const {
    const int64_t element = kind == kComplex ? at / 2 : at;
    const int64_t position = kind == kFrequencies ? 1 : element / width;
    return static_cast<double>(position) *
           std::pow(base,
                    -static_cast<double>(element % width / repeats % count) / static_cast<double>(count));
  }
  double entry(int64_t at) const {
    if (kind == kFrequencies) return angle(at);
    return kind == kCosines || (kind == kComplex && at % 2 == 0) ? std::cos(angle(at)) : std::sin(angle(at));
  }
};

std::optional<Table> as_table(const Array& values) {
  const Shape shape = squeezed(values.shape);
  if (shape.empty() || shape.size() > 2 || numel(values) == 0 || !is_inexact(values.dtype))
    return std::nullopt;
  const Array numbers = to_doubles(values);
  const auto entries = doubles(numbers);
  const int64_t width = shape.back();
  const Table::Kind kind = shape.size() == 1          ? Table::kFrequencies
                           : is_complex(values.dtype) ? Table::kComplex
                           : entries[0] == 0          ? Table::kSines
                                                      : Table::kCosines;
  for (Table table :
       {Table{kind, width, width}, Table{kind, width, width / 2}, Table{kind, width, width / 2, 2}}) {
    if (table.count < 2) continue;
    // The second frequency is the angle in its column at position 1.
    const int64_t at = (kind == Table::kFrequencies ? 0 : width) + table.repeats;
    const double second = kind == Table::kFrequencies ? entries[at]
                          : kind == Table::kCosines
                              ? std::acos(entries[at])
                              : std::asin(entries[kind == Table::kComplex ? 2 * at + 1 : at]);
    table.base = to_digits(std::pow(second, -static_cast<double>(table.count)), kBaseDigits);
    const auto fits = [&](int64_t index) {
      return std::abs(table.entry(index) - entries[index]) <=
             kSameAngle * std::max(table.angle(index), kind == Table::kFrequencies ? 0.0 : 1.0);
    };
    if (table.base > 2 && table.base < kLargestBase &&
        std::ranges::all_of(std::views::iota(int64_t{0}, std::ssize(entries)), fits))
      return table;
  }
  return std::nullopt;
}

std::vector<Table> tables_in(Suspect& suspect, Side side) {
  const Program& program = suspect.program(side);
  std::set<NodeId> nodes{suspect.region(side).result};
  for (const StepId id : suspect.steps(side) | std::views::take(kMaxStepsTried)) {
    for (const Operand& operand : program.steps[id].operands) {
      if (!program.steps[id].has_role(operand.argument, Arg::kLearned)) nodes.insert(operand.node);
    }
  }
  std::vector<Table> tables;
  for (const NodeId node : nodes) {
    const StepId origin = program.origin(node);
    const auto values =
        origin != kNone && program.steps[origin].follows_layer ? std::nullopt : suspect.value(side, node);
    if (const auto table = values ? as_table(*values) : std::nullopt) tables.emplace_back(*table).node = node;
  }
  return tables;
}

}  // namespace

std::optional<Explanation> other_rotary_base(Suspect& suspect) {
  const Program& reference = suspect.reference;
  const std::vector<Table> wanted = tables_in(suspect, Side::kReference);
  const std::vector<Table> offered = wanted.empty() ? wanted : tables_in(suspect, Side::kCandidate);
  if (offered.empty() || offered[0].base == wanted[0].base) return std::nullopt;
  Changes changes;
  for (Table table : wanted) {
    table.base = offered[0].base;
    const Array& values = changes.values[table.node] =
        make_array(widened(reference.dtype(table.node)), reference.shape(table.node));
    for (int64_t at = 0; at < real_count(values); ++at)
      reinterpret_cast<double*>(values.data.get())[at] = table.entry(at);
  }
  const auto proof = suspect.reference_reproduces(changes);
  if (!proof) return std::nullopt;
  const auto reader = std::ranges::find_if(suspect.reference_steps, [&](StepId id) {
    return std::ranges::count(reference.steps[id].operands, wanted[0].node, &Operand::node) > 0;
  });
  return spreading({Cause::kArgument, mistake::RotaryBase{wanted[0].base, offered[0].base}, proof,
                    reader != suspect.reference_steps.end() ? *reader : kNone});
}

}  // namespace layerdiff
