#include "analyzer/quantization/opening.h"

#include <numeric>
#include <utility>

#include "analyzer/graph/foreign/runtime.h"
#include "analyzer/graph/onnx/opening.h"
#include "analyzer/graph/quantized_operators.h"

namespace layerdiff {
namespace {

// Dataflow has to run from lower numbers to higher. `before` has the place of each of the last snapshots.
void sort_snapshots(ProcessTrace& trace, const std::vector<SnapshotId>& before) {
  const size_t recorded = trace.snapshots.size() - before.size();
  std::vector<SnapshotId> order(trace.snapshots.size()), number(order.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](SnapshotId id) {
    return id < recorded ? std::pair(id, 1) : std::pair(before[id - recorded], 0);
  });
  std::vector<StoredSnapshot> sorted;
  for (const SnapshotId id : order) {
    number[id] = static_cast<SnapshotId>(sorted.size());
    StoredSnapshot& snapshot = sorted.emplace_back(std::move(trace.snapshots[id]));
    snapshot.base = number[snapshot.base];
    if (snapshot.device.ends_with("(quantized)")) snapshot.device.resize(snapshot.device.rfind('(') - 1);
  }
  trace.snapshots = std::move(sorted);
  const TensorVisitor renumber{[&](Tensor& tensor) { tensor.snapshot = number[tensor.snapshot]; }};
  for (Event& event : trace.events) std::visit(renumber, event);
  for (auto& [id, quantization] : std::exchange(trace.quantized, {})) {
    renumber(quantization);
    trace.quantized.emplace(number[id], std::move(quantization));
  }
}

// As a dynamic kernel may round it.
Array rounded_dynamically(const Array& input) {
  const Array numbers = to_doubles(input);
  double low = 0, high = 0;
  for (const double value : doubles(numbers)) low = std::min(low, value), high = std::max(high, value);
  const double step = (high - low) / kDynamicSteps;
  return mapped(numbers,
                [&](double value) { return step > 0 ? std::nearbyint(value / step) * step : value; });
}

// Against what rounding explains. Empty if that cannot be told.
std::optional<double> kernel_error(const Program& program, const std::vector<StepId>& steps,
                                   bool rounds_input, const std::optional<Grid>& grid, LazyEngine& engine) {
  const NodeId result = program.result(steps.back());
  const RecordedReplay replay(program, steps, engine);
  const auto run = [&](const Changes& changes) {
    StepResults results;
    const auto outcome = replay.run(result, changes, results);
    const Array* values = std::get_if<Array>(&outcome);
    return values != nullptr && numel(*values) == program.numel(result) ? std::optional(to_doubles(*values))
                                                                        : std::nullopt;
  };
  const auto recorded =
      program.is_float(result) && replay.has_inputs() ? readable_values(program, result) : std::nullopt;
  auto exact = recorded ? run({}) : std::nullopt;
  if (!exact || !recorded) return std::nullopt;
  const double precision = kernel_allowance(program, replay.region(), precision_of(program, replay.region()));
  double allowed = precision * precision * measure(*exact, *exact).tally.all.reference_squared;
  if (grid) {
    allowed += kKernelSteps * error_on(*grid, *exact).rounding / kRoundingVariance;
    exact = mapped(*exact, std::identity());
    for (int64_t block = 0; block < grid->blocks.count(); ++block) {
      const Grid::Levels& levels = grid->levels[block];
      const auto values = doubles(*exact);
      grid->blocks.for_each_in(
          block, [&](int64_t at) { values[at] = std::clamp(values[at], levels.low, levels.high); });
    }
  }
  if (rounds_input) {
    const NodeId input = program.steps[steps[0]].operands.at(0).node;
    const auto values = readable_values(program, input);
    const auto moved = values ? run({.values = {{input, rounded_dynamically(*values)}}}) : std::nullopt;
    if (!moved) return std::nullopt;
    // An input may lie on that grid by chance, as pixels do, and still be rounded by a kernel's own.
    allowed +=
        std::max(kDynamicMargin * kDynamicMargin * measure(*exact, *moved).tally.all.difference_squared,
                 measure(*exact, *exact).tally.all.reference_squared / (kDynamicSteps * kDynamicSteps));
  }
  const double error = measure(*exact, *recorded).tally.all.difference_squared;
  return error > 0 ? std::sqrt(error / allowed) : 0;
}

}  // namespace

std::vector<StepId> OpenedProgram::steps_of(const Kernel& kernel) const {
  const auto& all = program->steps;
  std::vector<StepId> steps;
  for (auto step = std::ranges::lower_bound(all, kernel.first_event, {}, &Step::event);
       step != all.end() && step->event < kernel.end_event; ++step)
    steps.push_back(static_cast<StepId>(step - all.begin()));
  return steps;
}

SchemaId add_schema(ProcessTrace& trace, const Schema& schema) {
  const auto known = std::ranges::find_if(trace.schemas, [&](const Schema& other) {
    const auto spelling = [](const SchemaArgument& it) { return std::tie(it.name, it.read, it.written); };
    return other.name == schema.name && other.overload == schema.overload &&
           std::ranges::equal(other.arguments, schema.arguments, {}, spelling, spelling);
  });
  const auto id = static_cast<SchemaId>(known - trace.schemas.begin());
  if (known == trace.schemas.end()) trace.schemas.push_back(schema);
  return id;
}

std::shared_ptr<Program> rebuilt(const Program& original, ProcessTrace edited) {
  auto program = std::make_shared<Program>(std::move(edited));
  for (size_t index = 0; index < original.parameters.size(); ++index) {
    if (const auto given = original.given_names.find(original.parameters[index]);
        given != original.given_names.end())
      program->given_names[program->parameters[index]] = given->second;
  }
  return program;
}

OpenedProgram open_quantized(const std::shared_ptr<Program>& program) {
  OpenedProgram opened{program};
  if (!may_have_unrounded_meaning(program->trace)) return opened;
  ProcessTrace trace = program->trace;
  trace.events.clear();
  std::vector<SnapshotId> before;
  const Settings* settings = nullptr;
  for (const Event& event : program->trace.events) {
    if (const auto* latest = std::get_if<Settings>(&event)) settings = latest;
    const auto* op = std::get_if<Operator>(&event);
    UnroundedMeaning meaning =
        op != nullptr ? unrounded_meaning(program->trace, *op, settings) : UnroundedMeaning();
    const size_t first = trace.events.size();
    if (meaning.calls.empty()) {
      trace.events.push_back(event);
      if (op == nullptr || op->written.empty() || !trace.quantized.contains(op->written[0].snapshot))
        continue;
    } else {
      for (auto& [schema, call] : spelled_out(trace, *op, std::move(meaning.calls))) {
        call.schema = add_schema(trace, schema);
        trace.events.emplace_back(std::move(call));
      }
      before.resize(trace.snapshots.size() - program->trace.snapshots.size(),
                    std::ranges::min(op->written, {}, &Tensor::snapshot).snapshot);
    }
    opened.kernels.push_back({foreign::start_of_node(trace, first), trace.events.size(),
                              is_given_scale(trace.schemas[op->schema]) ||
                                  onnx::states_scale(program->trace, &event - program->trace.events.data()),
                              meaning.rounds_input, meaning.gives_levels});
  }
  if (opened.kernels.empty()) return opened;
  sort_snapshots(trace, before);
  opened.program = rebuilt(*program, std::move(trace));
  return opened;
}

std::optional<Grid> recorded_grid(const Program& program, const Tensor& tensor) {
  const auto known = program.trace.quantized.find(tensor.snapshot);
  if (known == program.trace.quantized.end()) return std::nullopt;
  const Quantization& it = known->second;
  const Geometry& whole = it.tensor.geometry;
  if (!tensor.geometry.is_contiguous() || tensor.geometry.numel() != whole.numel()) return std::nullopt;
  return Grid::affine(it.axis < 0 ? Blocks::whole(whole.numel()) : Blocks::along(whole.shape, it.axis),
                      it.scales, it.zero_points, static_cast<double>(it.lowest),
                      static_cast<double>(it.highest));
}

std::vector<Rounding> kernel_roundings(const OpenedProgram& opened, LazyEngine& engine) {
  const Program& program = *opened.program;
  std::vector<Rounding> roundings;
  for (const OpenedProgram::Kernel& kernel : opened.kernels) {
    const std::vector<StepId> steps = opened.steps_of(kernel);
    if (steps.empty() || program.steps[steps[0]].operands.empty()) continue;
    const Step& first = program.steps[steps[0]];
    Rounding rounding{program.tensor(program.result(steps.back()))};
    const auto grid = recorded_grid(program, rounding.tensor);
    const bool is_quantized_already =
        program.trace.quantized.contains(program.snapshot_id(first.operands[0].node));
    if (kernel.rounds_input) rounding.scheme = Scheme{Scheme::kDynamic, 8};
    // A plain join takes the scale of its first tensor for all.
    if (grid && (kernel.is_given_scale || first.is(Op::kJoins))) {
      rounding.scheme = scheme_of(*grid, Scheme::kActivations);
      rounding.grid = grid;
    } else if (grid && !is_quantized_already) {
      rounding.scheme = scheme_of(*grid, Scheme::kDynamic);
    }
    const auto error = first.is(Op::kCopies)
                           ? std::nullopt
                           : kernel_error(program, steps, kernel.rounds_input, grid, engine);
    if (error > 1) rounding.mistake = {mistake::Quantizer::kKernel, false, error.value_or(0)};
    if (rounding.scheme || rounding.mistake) roundings.push_back(std::move(rounding));
  }
  return roundings;
}

}  // namespace layerdiff
