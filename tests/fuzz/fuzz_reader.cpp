// Gives the reader what a forger could: any bytes at all, behind checksums that hold.
#include <unistd.h>

#include <cstdlib>

#include "analyzer/graph/program.h"
#include "analyzer/tensor/meter.h"
#include "recorder/directory.h"
#include "recorder/frame.h"
#include "recorder/payload.h"
#include "tests/fuzz/input.h"

namespace layerdiff {
namespace {

namespace fs = std::filesystem;
using Buffer = std::vector<std::byte>;

// Larger tensors are within the reader's limits, but would use up the fuzzer's time.
constexpr uint64_t kLargestRead = uint64_t{4} << 20;
constexpr uint64_t kMostRead = uint64_t{6} << 20;

void require(bool holds) {
  if (!holds) std::abort();
}

void check_codec(Codec codec, Bytes payload, size_t size) {
  Buffer contents(size), portable(size), stored;
  decompress(codec, payload, contents);
  decompress(codec, payload, portable, Instructions::kPortable);
  require(contents == portable);
  static Compressor compressor;
  constexpr std::array kDTypes{DType::kFloat8E5M2, DType::kFloat16, DType::kFloat32, DType::kFloat64};
  codec = compressor.append(contents, kDTypes[payload.size() % kDTypes.size()], stored);
  try {
    decompress(codec, stored, portable);
  } catch (const DamagedTrace&) {
    std::abort();
  }
  require(contents == portable);
}

// docs/format.md gives these offsets.
void forge_checksums(std::span<std::byte> frames) {
  while (frames.size() >= 24) {
    const auto size = Payload(frames.subspan(8)).take<uint32_t>();
    if (size > frames.size() - 24) return;
    const uint64_t sum = checksum(frames.subspan(24, size), checksum(frames.first(16)));
    std::memcpy(&frames[16], &sum, sizeof sum);
    frames = frames.subspan(24 + size);
  }
}

class ScratchTrace {
 public:
  ScratchTrace() { fs::create_directories(process); }
  ~ScratchTrace() {
    std::error_code ignored;
    fs::remove_all(process.parent_path(), ignored);
  }

  static void write(const fs::path& path, Bytes bytes) {
    fs::remove(path);
    File::create(path).append(bytes);
  }

  const fs::path process =
      fs::temp_directory_path() / ("layerdiff-fuzz-" + std::to_string(getpid())) / "process-1";
};

void read_everything(const Program& program) {
  Meter meter(program.store(), program.store());
  uint64_t total = 0;
  for (NodeId node = 0; node < program.node_count(); ++node) {
    const Tensor& tensor = program.tensor(node);
    program.writes(node);
    program.parameter(node);
    program.storage_hash(node);
    const uint64_t bytes = std::max(tensor.geometry.dense_bytes(), tensor.geometry.span().size());
    if (bytes > kLargestRead || total + bytes > kMostRead) continue;
    total += bytes;
    if (node > 0 && program.geometry(node - 1).span().size() <= kLargestRead) {
      meter.measure(program.tensor(node - 1), tensor);
    }
    try {
      read_widened(program.store(), tensor);
    } catch (const DamagedTrace&) {
      continue;
    }
    const auto against_itself = meter.measure(tensor, tensor);
    require(!against_itself || against_itself->metrics.identical);
  }
  program.store().find_damage();
}

void check_trace(Bytes records, Buffer chunk) {
  static const ScratchTrace scratch;
  static Compressor compressor;
  Buffer events;
  append_frame(compressor, records, DType::kUInt8, events);
  forge_checksums(chunk);
  ScratchTrace::write(events_path(scratch.process), events);
  ScratchTrace::write(chunk_path(scratch.process, 1), chunk);
  read_everything(Program(read_process(scratch.process)));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < sizeof(Prefix)) return -1;
  const Bytes input = std::as_bytes(std::span(data, size)), rest = input.subspan(sizeof(Prefix));
  const auto prefix = Payload(input).take<Prefix>();
  try {
    if (prefix.is_trace % 2 == 0) {
      check_codec(prefix.codec, rest, prefix.size);
    } else {
      const Bytes records = rest.first(std::min<size_t>(prefix.size, rest.size()));
      check_trace(records, {records.end(), rest.end()});
    }
  } catch (const Error&) {
    return 0;  // a refusal is a good answer
  }
  return 0;
}

}  // namespace layerdiff
