#include "recorder/reader.h"

#include <algorithm>
#include <utility>

#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/frame.h"
#include "recorder/memory.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

constexpr uint64_t kMaxStorageBytes = uint64_t{1} << 40;
constexpr int kMaxModuleDepth = 256;

void require(bool holds, const char* what) {
  if (!holds) throw DamagedTrace(std::string("a record has an invalid ") + what);
}

// Checks each record against those before it, and files it.
class Collector {
 public:
  explicit Collector(ProcessTrace& trace) : trace_(trace) {}

  void operator()(Property&& property) { trace_.properties[property.key] = std::move(property.value); }
  void operator()(Schema&& schema) { trace_.schemas.push_back(std::move(schema)); }
  void operator()(Blob&& blob) { trace_.blobs.push_back(blob); }
  void operator()(Note&& note) { trace_.notes.push_back(std::move(note.text)); }
  void operator()(Unread&& unread) { trace_.unread.emplace(unread.call, std::move(unread)); }
  void operator()(End&& end) { trace_.incomplete = std::move(end.stopped_early); }
  void operator()(Settings&& settings) { trace_.events.emplace_back(std::move(settings)); }

  void operator()(Site&& site) {
    require(site.caller < trace_.sites.size(), "caller");
    trace_.sites.push_back(std::move(site));
  }

  void operator()(Module&& module) {
    require(module.parent < trace_.modules.size(), "parent module");
    module_depths_.push_back(module_depths_[module.parent] + 1);
    if (module_depths_.back() > kMaxModuleDepth) throw DamagedTrace("modules are nested too deeply");
    trace_.modules.push_back(std::move(module));
  }

  void operator()(Snapshot&& snapshot) {
    require(snapshot.bytes <= kMaxStorageBytes, "storage size");
    require(snapshot.base < trace_.snapshots.size(), "base snapshot");
    require(snapshot.base == 0 || trace_.snapshots[snapshot.base].bytes == snapshot.bytes, "base snapshot");
    require(!snapshot.patched ||
                (snapshot.patch.fits(snapshot.bytes) && snapshot.patch.dense_bytes() <= kPieceBytes),
            "patch");
    trace_.snapshots.push_back({std::move(snapshot), {}});
  }

  void operator()(Piece&& piece) {
    require(piece.snapshot > 0 && piece.snapshot < trace_.snapshots.size(), "snapshot");
    trace_.snapshots[piece.snapshot].pieces.emplace(piece.index, piece.hash);
  }

  void operator()(Parameter&& parameter) {
    require(parameter.module > 0 && parameter.module < trace_.modules.size(), "module");
    check(parameter.tensor);
    trace_.events.emplace_back(std::move(parameter));
  }

  void operator()(Digest&& digest) {
    check(digest.tensor);
    trace_.digests.emplace(digest.tensor.snapshot, std::move(digest));
  }

  void operator()(Quantization&& it) {
    check(it.tensor);
    const Shape& shape = it.tensor.geometry.shape;
    require(it.axis >= -1 && it.axis < std::ssize(shape) && it.lowest < it.highest &&
                std::ssize(it.scales) == (it.axis < 0 ? 1 : shape[it.axis]) &&
                it.zero_points.size() == it.scales.size(),
            "quantization");
    trace_.quantized.emplace(it.tensor.snapshot, std::move(it));
  }

  void operator()(Operator&& op) {
    check(op);
    trace_.events.emplace_back(std::move(op));
  }

  void operator()(Derivative&& derivative) {
    check(derivative.op);
    trace_.events.emplace_back(std::move(derivative));
  }

  void operator()(Backward&& backward) {
    check(backward.gradients);
    trace_.events.emplace_back(std::move(backward));
  }

  void operator()(Gradient&& gradient) {
    check(gradient.parameter, gradient.gradient);
    require(gradient.parameter.geometry.shape == gradient.gradient.geometry.shape, "gradient");
    trace_.events.emplace_back(std::move(gradient));
  }

  void operator()(Enter&& enter) {
    require(enter.scope.module > 0, "module");
    check(enter.scope, enter.inputs);
    trace_.events.emplace_back(std::move(enter));
  }

  void operator()(Leave&& leave) {
    check(leave.outputs);
    trace_.events.emplace_back(std::move(leave));
  }

  void operator()(RawAccess&& access) {
    check(access.scope, access.tensor);
    trace_.events.emplace_back(std::move(access));
  }

 private:
  void check(const Scope& scope) const {
    require(scope.module < trace_.modules.size() && scope.site < trace_.sites.size() && scope.run >= kNoRun,
            "scope");
  }

  void check(const Operator& op) const {
    require(op.schema > 0 && op.schema < trace_.schemas.size(), "operator");
    require(op.arguments.size() == trace_.schemas[op.schema].arguments.size(), "argument count");
    check(op.scope, op.arguments, op.results, op.written);
  }

  void check(const Tensor& tensor) const {
    require(tensor.snapshot > 0 && tensor.snapshot < trace_.snapshots.size(), "snapshot");
    require(tensor.geometry.fits(trace_.snapshots[tensor.snapshot].bytes), "tensor geometry");
  }

  void check(const NamedTensor& named) const { check(named.tensor); }

  void check(const Value& value) const {
    require(value.kind <= ValueKind::kOpaque, "kind of value");
    if (value.kind == ValueKind::kTensor) check(value.tensor);
    check(value.items);
  }

  template <typename T>
  void check(const std::vector<T>& items) const {
    for (const T& item : items) check(item);
  }

  void check(const auto& first, const auto& second, const auto&... rest) const {
    check(first);
    check(second, rest...);
  }

  ProcessTrace& trace_;
  std::vector<int> module_depths_{0};
};

void read_records(ProcessTrace& trace) {
  const RecordConsumer collect = collector_of(trace);
  uint64_t memory = allowed_memory() / 3;
  for_each_frame(trace.directory, [&](uint64_t, Bytes records) {
    try {
      memory -= parse_records(records, collect, memory);
    } catch (const DamagedTrace&) {
      throw;
    } catch (const Error& limit) {
      throw Error("cannot open " + trace.directory.string() + ": " + limit.what() +
                  "; record fewer runs with --runs");
    }
  });
}

}  // namespace

RecordConsumer collector_of(ProcessTrace& trace) {
  return
      [collector = Collector(trace)](Record&& record) mutable { std::visit(collector, std::move(record)); };
}

void index_blobs(ProcessTrace& trace) {
  std::ranges::stable_sort(trace.blobs, {}, &Blob::hash);
  trace.blobs.erase(std::ranges::unique(trace.blobs, {}, &Blob::hash).begin(), trace.blobs.end());
  // This tells of an interrupted copy even when no tensor is read.
  std::map<uint32_t, uint64_t> last_frames;
  for (const Blob& blob : trace.blobs)
    last_frames[blob.chunk] = std::max(last_frames[blob.chunk], blob.offset);
  for (const auto& [chunk, offset] : last_frames) {
    const auto path = chunk_path(trace.directory, chunk);
    if (is_cut_short(open_chunk(path), offset))
      throw DamagedTrace(path.filename().string() + " is cut short");
  }
}

void for_each_frame(const std::filesystem::path& directory,
                    const std::function<void(uint64_t, Bytes)>& visit) {
  const File file = open_chunk(events_path(directory));
  uint64_t offset = 0;
  for (uint32_t count = 1; const auto frame = read_frame(file, offset); ++count) {
    if (count != frame->number && frame->number != 0)
      throw DamagedTrace("frame " + std::to_string(count) + " of its records is missing");
    visit(std::exchange(offset, frame->next_offset), frame->contents);
  }
}

const Blob* ProcessTrace::blob(const Hash& hash) const {
  const auto found = std::ranges::lower_bound(blobs, hash, {}, &Blob::hash);
  return found != blobs.end() && found->hash == hash ? &*found : nullptr;
}

std::string ProcessTrace::property(const std::string& key) const {
  const auto found = properties.find(key);
  return found == properties.end() ? std::string() : found->second;
}

ProcessTrace read_process(const std::filesystem::path& directory) {
  ProcessTrace trace;
  trace.directory = directory;
  trace.incomplete = kUnfinished;
  for (const auto stage : {read_records, index_blobs}) {
    try {
      stage(trace);
    } catch (const DamagedTrace& damage) {
      if (!trace.damaged) trace.incomplete = directory.string() + " is damaged: " + damage.what();
      trace.damaged = true;
    }
  }
  for (const auto& [key, running] : trace.properties) {
    if (key.starts_with("running.") && !running.empty() && !trace.incomplete.empty() && !trace.damaged) {
      trace.incomplete += "; " + running + " was running";
    }
  }
  return trace;
}

}  // namespace layerdiff
