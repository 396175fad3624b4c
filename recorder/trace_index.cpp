#include "recorder/trace_index.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/memory.h"
#include "recorder/training_steps.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

constexpr uint64_t kBytesPerRecord = 64;  // at most, of the many that are only indexed

template <typename T>
concept IsEvent = std::is_constructible_v<Event, T>;

bool is_event(const Record& record) {
  return std::visit([]<typename T>(const T&) { return IsEvent<T>; }, record);
}

bool is_overwritten_unseen(const Snapshot& snapshot) {
  return snapshot.origin == SnapshotOrigin::kHostWrite && snapshot.replaced_begin == 0 &&
         snapshot.replaced_end >= piece_count(snapshot.bytes);
}

}  // namespace

class TraceIndex::Builder {
 public:
  explicit Builder(TraceIndex& index) : index_(index), collect_(collector_of(index.outline_)) {}

  void add_frame(uint64_t offset, Bytes records) {
    index_.frames_[index_.event_count_] = offset;
    parse_records(records, [&](Record&& record) { add(std::move(record)); }, memory_);
  }

  void finish() {
    size_t end = 0;
    for (const Span& span : spans_) {
      if (index_.calls_.empty() || span.first > end) index_.calls_[span.first];
      index_.calls_.rbegin()->second = end = std::max(end, span.last);
    }
    index_.has_runs_ = !places_.empty();
    index_.has_updates_ = steps_.has_updates();
    for (const size_t step_end : steps_.finish()) index_.step_ends_.push_back(index_.boundary(step_end));
  }

 private:
  void add(Record record) {
    const auto* snapshot = std::get_if<Snapshot>(&record);
    const auto* piece = std::get_if<Piece>(&record);
    const bool lasts = std::holds_alternative<Parameter>(record) || std::holds_alternative<Settings>(record);
    const bool is_indexed = snapshot != nullptr || piece != nullptr || std::holds_alternative<Blob>(record);
    spend(is_indexed ? kBytesPerRecord : is_event(record) && !lasts ? 1 : sizeof record);
    if (snapshot != nullptr) {
      if (snapshot->base >= index_.snapshots_.size())
        throw DamagedTrace("a record has an invalid base snapshot");
      index_.snapshots_.push_back({index_.encoded_.size()});
      append_record(record, index_.encoded_);
    } else if (piece != nullptr) {
      entry(piece->snapshot);
      index_.pieces_.push_back(*piece);
    } else if (std::holds_alternative<Quantization>(record)) {
      index_.is_quantized_ = true;
    } else if (is_event(record)) {
      std::visit([&](const auto& event) { note(event); }, record);
      std::visit([&](const auto& event) { steps_.add(event); }, record);
      if (lasts) index_.lasting_.emplace_back(index_.event_count_, std::move(record));
      ++index_.event_count_;
    } else {
      collect_(std::move(record));
    }
  }

  void spend(uint64_t bytes) {
    if (bytes > memory_ || index_.event_count_ == UINT32_MAX)
      throw Error("there are too many records to index");
    memory_ -= bytes;
  }

  Entry& entry(SnapshotId id) {
    if (id == 0 || id >= index_.snapshots_.size()) throw DamagedTrace("a record has an invalid snapshot");
    return index_.snapshots_[id];
  }

  // Returns the run's place among the spans, from 1.
  uint32_t extend(int64_t run) {
    const auto [place, is_new] = places_.try_emplace(run, spans_.size() + 1);
    if (is_new) {
      spend(2 * kBytesPerRecord);
      spans_.push_back({.first = index_.event_count_,
                        .counts_as = place->second,
                        .earlier = std::exchange(latest_, place->second)});
    }
    spans_[place->second - 1].last = index_.event_count_;
    return place->second;
  }

  void note_outside_run(uint32_t follows) {
    index_.processes_late_ |= follows > 0 && latest_ > 0 && follows < spans_[latest_ - 1].earlier;
  }

  void note(const auto&) {}

  void note(const Enter& enter) {
    extend(enter.scope.run);
    open_[enter.scope.call] = enter.scope.run;
  }

  void note(const Leave& leave) {
    const auto call = open_.extract(leave.call);
    if (!call) return;
    const uint32_t place = extend(call.mapped());
    if (leave.outcome != Outcome::kNotACall) return;
    places_.erase(call.mapped());
    Span& span = spans_[place - 1];
    if (latest_ == place) latest_ = span.earlier;
    note_outside_run(span.counts_as = span.follows);
  }

  void note(const Operator& op) {
    uint32_t follows = 0;
    const uint32_t own = op.scope.run == kNoRun ? 0 : extend(op.scope.run);
    for (const Value& argument : op.arguments) {
      for_each_tensor(argument, [&](const Tensor& tensor) {
        Entry& read = entry(tensor.snapshot);
        read.last_reader = static_cast<uint32_t>(index_.event_count_);
        if (read.run != 0 && read.run != own) follows = std::max(follows, spans_[read.run - 1].counts_as);
      });
    }
    if (op.written.empty()) return;
    if (own == 0) note_outside_run(follows);
    if (own != 0) spans_[own - 1].follows = std::max(spans_[own - 1].follows, follows);
    for (const Tensor& tensor : op.written) entry(tensor.snapshot).run = own != 0 ? own : follows;
  }

  // The events of a run, or of a call that turns out to be none. The rest are places of spans, or 0.
  struct Span {
    size_t first = 0, last = 0;
    uint32_t counts_as = 0;  // itself, or if it is no run the one that it follows
    uint32_t follows = 0;    // the latest whose results it computes on
    uint32_t earlier = 0;
  };

  TraceIndex& index_;
  RecordConsumer collect_;
  StepFinder steps_{[this](SnapshotId id) { return index_.snapshot(id).storage; }};
  uint64_t memory_ = allowed_memory() / 3;
  std::map<int64_t, uint32_t> places_;
  std::vector<Span> spans_;
  uint32_t latest_ = 0;
  std::map<uint64_t, int64_t> open_;  // the run of each call
};

TraceIndex::TraceIndex(const std::filesystem::path& directory) {
  outline_.directory = directory;
  outline_.incomplete = kUnfinished;
  Builder builder(*this);
  for_each_frame(directory, std::bind_front(&Builder::add_frame, &builder));
  builder.finish();
  if (!outline_.incomplete.empty()) throw DamagedTrace(outline_.incomplete);
  std::ranges::stable_sort(pieces_, {}, &Piece::snapshot);
  index_blobs(outline_);
  blobs_ = std::make_unique<BlobStore>(outline_);
}

size_t TraceIndex::boundary(size_t position) const {
  const auto later = calls_.lower_bound(position);
  return std::min(event_count_,
                  later == calls_.begin() ? position : std::max(position, std::prev(later)->second + 1));
}

Snapshot TraceIndex::snapshot(SnapshotId id) const {
  if (id == 0 || id >= snapshots_.size()) throw DamagedTrace("a record has an invalid snapshot");
  const uint64_t begin = snapshots_[id].record,
                 end = id + 1 < snapshots_.size() ? snapshots_[id + 1].record : encoded_.size();
  Snapshot found;
  parse_records(Bytes(encoded_).subspan(begin, end - begin),
                [&](Record&& record) { found = std::get<Snapshot>(std::move(record)); });
  return found;
}

std::vector<Record> TraceIndex::events_between(size_t begin, size_t end) const {
  const File file = open_chunk(events_path(outline_.directory));
  std::vector<Record> events;
  auto [position, offset] = std::pair<size_t, uint64_t>(*std::prev(frames_.upper_bound(begin)));
  while (position < end) {
    const auto frame = read_frame(file, offset);
    if (!frame) throw DamagedTrace("its records changed while they were read");
    parse_records(frame->contents, [&, &next = position](Record&& record) {
      if (!is_event(record)) return;
      if (next >= begin && next < end) events.push_back(std::move(record));
      ++next;
    });
    offset = frame->next_offset;
  }
  return events;
}

Excerpt TraceIndex::excerpt(size_t begin, size_t end) const {
  // Of each parameter the latest, and of the settings, which have no name.
  std::map<std::pair<ModuleId, std::string>, size_t> in_force;
  for (size_t index = 0; index < lasting_.size() && lasting_[index].first < begin; ++index) {
    const auto* parameter = std::get_if<Parameter>(&lasting_[index].second);
    in_force[parameter != nullptr ? std::pair(parameter->module, parameter->name)
                                  : std::pair(0U, std::string())] = index;
  }
  std::vector<Record> carried, events = events_between(begin, end);
  for (const size_t index : in_force | std::views::values) carried.push_back(lasting_[index].second);
  events.insert(events.begin(), carried.begin(), carried.end());

  Excerpt excerpt{.carried = carried.size()};
  ProcessTrace& trace = excerpt.trace;
  const RecordConsumer collect = collector_of(trace);
  std::tie(trace.directory, trace.properties, trace.schemas, trace.sites, trace.modules, trace.unread) =
      std::tie(outline_.directory, outline_.properties, outline_.schemas, outline_.sites, outline_.modules,
               outline_.unread);
  if (begin == 0) trace.notes = outline_.notes;

  std::map<SnapshotId, SnapshotId> numbers{{0, 0}};
  const TensorVisitor gather{[&](const Tensor& tensor) {
    for (SnapshotId id = tensor.snapshot; numbers.emplace(id, 0).second;) {
      const Snapshot stored = snapshot(id);
      // What is overwritten unseen in every call has bases back to the first.
      if (id != tensor.snapshot && is_overwritten_unseen(stored)) break;
      id = stored.base;
    }
  }};
  for (Record& event : events) std::visit(gather, event);
  for (auto& [id, number] : numbers | std::views::drop(1)) {
    number = static_cast<SnapshotId>(trace.snapshots.size());
    Snapshot stored = snapshot(id);
    stored.base = numbers.contains(stored.base) ? numbers[stored.base] : 0;
    collect(std::move(stored));
    for (const Piece& piece : std::ranges::equal_range(pieces_, id, {}, &Piece::snapshot))
      collect(Piece{number, piece.index, piece.hash});
    if (snapshots_[id].last_reader >= end) excerpt.read_later.push_back(number);
  }
  const TensorVisitor renumber{[&](Tensor& tensor) { tensor.snapshot = numbers[tensor.snapshot]; }};
  trace.events.reserve(events.size());
  for (Record& event : events) {
    std::visit(renumber, event);
    collect(std::move(event));
  }
  return excerpt;
}

}  // namespace layerdiff
