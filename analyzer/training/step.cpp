#include "analyzer/training/step.h"

#include <cmath>
#include <utility>

namespace layerdiff {
namespace {

bool is_of_backward(const Event& event) {
  return std::holds_alternative<Backward>(event) || std::holds_alternative<Derivative>(event) ||
         std::holds_alternative<Gradient>(event);
}

// Takes out the operators after the last backward pass.
std::vector<Operator> take_update(std::vector<Event>& events) {
  const auto last = std::find_if(events.rbegin(), events.rend(), is_of_backward);
  if (last == events.rend()) return {};
  const auto tail = std::stable_partition(
      last.base(), events.end(), [](const Event& event) { return !std::holds_alternative<Operator>(event); });
  std::vector<Operator> update;
  std::transform(tail, events.end(), std::back_inserter(update),
                 [](Event& event) { return std::get<Operator>(std::move(event)); });
  events.erase(tail, events.end());
  return update;
}

// A selection of runs starts with the backward pass of the run before.
size_t leading_steps(const TraceIndex& index) {
  return index.has_runs() && !index.step_ends().empty() && index.step_ends()[0] <= index.first_run_event()
             ? 1
             : 0;
}

}  // namespace

size_t TrainingStep::count(const TraceIndex& index) {
  return index.step_ends().size() - leading_steps(index);
}

TrainingStep::TrainingStep(const TraceIndex& index, size_t number) {
  const std::vector<size_t>& ends = index.step_ends();
  number += leading_steps(index);
  Excerpt excerpt = index.excerpt(number == 0 ? 0 : ends[number - 1],
                                  number < ends.size() ? ends[number] : index.event_count());
  read_later.insert(excerpt.read_later.begin(), excerpt.read_later.end());
  update = take_update(excerpt.trace.events);
  program = std::make_unique<Program>(std::move(excerpt.trace));
  program->store().blobs().borrow_from(index.blobs());
  for (size_t position = 0; const Event& event : program->trace.events) note(event, position++);
  follow_update();
}

void TrainingStep::for_each_operand(const Operator& op,
                                    const std::function<void(const Tensor&, size_t)>& visit) const {
  for (size_t argument = 0; argument < op.arguments.size(); ++argument)
    for_each_tensor(op.arguments[argument], [&](const Tensor& tensor) { visit(tensor, argument); });
}

std::vector<Tensor> TrainingStep::reads_of(const Operator& op) const {
  std::vector<Tensor> reads;
  for_each_operand(op, [&](const Tensor& tensor, size_t argument) {
    if (program->trace.schemas[op.schema].arguments[argument].read) reads.push_back(tensor);
  });
  return reads;
}

void TrainingStep::note(const Event& event, size_t position) {
  ties_.add(event);
  if (const auto* op = std::get_if<Operator>(&event)) {
    is_in_backward_ = false;
    forward.push_back(op);
    for (const Tensor& tensor : reads_of(*op)) {
      last_read_[storage_of(tensor)] = tensor.snapshot;
      if (op->scope.run != kNoRun) first_read_.emplace(storage_of(tensor), tensor.snapshot);
    }
  } else if (const auto* node = std::get_if<Backward>(&event)) {
    if (!std::exchange(is_in_backward_, true)) passes.push_back({ties_.on(node->thread).forward, node});
  } else if (const auto* derivative = std::get_if<Derivative>(&event)) {
    if (!derivative->op.written.empty())
      derivatives_[ties_.on(derivative->op.scope.thread).forward].push_back(&derivative->op);
  } else if (const auto* gradient = std::get_if<Gradient>(&event)) {
    gradients.push_back(gradient);
    last_gradients_[slot_of(gradient->parameter)] = {gradient, position};
    last_read_[storage_of(gradient->parameter)] = gradient->parameter.snapshot;
    parameters_.insert(storage_of(gradient->parameter));
    at_step_[storage_of(gradient->gradient)] = gradient->gradient.snapshot;
  }
}

// An optimiser is at work once a parameter changes, or its state or a parameter goes into a gradient.
bool TrainingStep::ends_treatments(const Operator& op) const {
  const auto is_gradient = [&](const Tensor& tensor) { return at_step_.contains(storage_of(tensor)); };
  const auto is_parameter = [&](const Tensor& tensor) { return parameters_.contains(storage_of(tensor)); };
  if (std::ranges::any_of(op.written, is_parameter)) return true;
  return std::ranges::any_of(op.written, is_gradient) && !program->kind(op.schema).is(Op::kCopies) &&
         std::ranges::any_of(reads_of(op), [&](const Tensor& tensor) {
           return !is_gradient(tensor) && tensor.geometry.numel() > 1;
         });
}

void TrainingStep::follow_update() {
  treatments =
      std::ranges::find_if(update, [&](const Operator& op) { return ends_treatments(op); }) - update.begin();
  for (size_t index = 0; index < update.size(); ++index) {
    const Operator& op = update[index];
    for (const Tensor& tensor : reads_of(op)) {
      const uint64_t storage = storage_of(tensor);
      // A collective may have written it unseen.
      if (at_step_.contains(storage) && (used_gradients_.insert(storage).second || index < treatments))
        at_step_[storage] = tensor.snapshot;
      if (parameters_.contains(storage) && op.written.size() == 1 &&
          op.written[0].geometry.shape == tensor.geometry.shape && !program->kind(op.schema).is(Op::kCopies))
        replacements_[storage] = op.written[0];
    }
    for (const Tensor& tensor : op.written) {
      const uint64_t storage = storage_of(tensor);
      last_written_[storage] = tensor.snapshot;
      if (index >= treatments || !at_step_.contains(storage)) continue;
      // After an update that replaces the parameters, it is only zeroed.
      if (!replacements_.empty() && treatments == update.size()) continue;
      used_gradients_.insert(storage);
      at_step_[storage] = tensor.snapshot;
    }
  }
}

std::optional<Course> TrainingStep::course_of(const Slot& slot) const {
  // A trace is untrusted, and the storage may have been resized.
  const auto placed = [&](SnapshotId snapshot, const Geometry& geometry) {
    return geometry.fits(program->trace.snapshots[snapshot].bytes) ? std::optional(Tensor{snapshot, geometry})
                                                                   : std::nullopt;
  };
  const auto read = last_read_.find(slot.storage);
  const auto before = read != last_read_.end() ? placed(read->second, slot.geometry) : std::nullopt;
  if (!before) return std::nullopt;
  const auto first = first_read_.find(slot.storage);
  Course course{
      *before, first != first_read_.end() ? placed(first->second, slot.geometry).value_or(*before) : *before};
  if (const auto last = last_gradients_.find(slot); last != last_gradients_.end()) {
    const Tensor& raw = last->second.first->gradient;
    course.raw_gradient = raw;
    course.gradient = placed(at_step_.at(storage_of(raw)), raw.geometry).value_or(raw);
    course.is_gradient_used = used_gradients_.contains(storage_of(raw));
    course.arrival = last->second.second;
  }
  if (const auto written = last_written_.find(slot.storage); written != last_written_.end()) {
    course.after = placed(written->second, slot.geometry);
  } else if (const auto other = replacements_.find(slot.storage);
             other != replacements_.end() && other->second.geometry.shape == slot.geometry.shape) {
    course.after = other->second;
  }
  return course;
}

std::span<const Operator* const> TrainingStep::derivatives_of(const Operator& op) const {
  const auto found = derivatives_.find(&op);
  return found == derivatives_.end() ? std::span<const Operator* const>() : found->second;
}

double TrainingStep::loss() const {
  double sum = passes.empty() ? NAN : 0;
  for (const Pass& pass : passes) {
    const Value* result = pass.root != nullptr ? pass.root->results.data() : nullptr;
    // A loss scale is a tensor, and the number of micro-batches is none.
    if (result != nullptr && program->kind(pass.root->schema).is(Op::kMultiply) &&
        pass.root->tracking.operands == Tracking::bit(0) && reads_of(*pass.root).size() == 2)
      result = pass.root->arguments.data();
    const bool is_number =
        result != nullptr && result->kind == ValueKind::kTensor && result->tensor.geometry.numel() == 1;
    const auto value = is_number ? readable_values(*program, result->tensor) : std::nullopt;
    sum += value ? doubles(to_doubles(*value))[0] : NAN;
  }
  return sum;
}

}  // namespace layerdiff
