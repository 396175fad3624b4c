#include "recorder/sketch_file.h"

#include <array>

#include "recorder/error.h"
#include "recorder/frame.h"
#include "recorder/memory.h"
#include "recorder/payload.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

namespace fs = std::filesystem;

using Mark = std::array<char, 8>;
constexpr Mark kMark{'L', 'D', 'S', 'K', 'E', 'T', 'C', 'H'};

struct SketchHeader {
  Mark mark = kMark;
  uint32_t version = kSketchVersion;
};

struct SketchTrailer {
  Hash hash;  // of all before it
  Mark mark = kMark;
};

template <typename T>
bool read_object(const File& file, uint64_t offset, T& object) {
  return file.read_at(offset, std::as_writable_bytes(std::span(&object, 1)));
}

// Returns where the frames end.
uint64_t check_whole(const File& file, const fs::path& path) {
  SketchHeader header;
  SketchTrailer trailer;
  if (file.size() < sizeof header + sizeof trailer) throw DamagedTrace("it is cut short");
  if (file.size() > allowed_memory() / 3)
    throw Error(path.string() + " is larger than a third of the memory that is allowed");
  std::vector<std::byte> body(file.size() - sizeof trailer);
  if (!read_object(file, body.size(), trailer) || trailer.mark != kMark)
    throw DamagedTrace("it is cut short, or its end was changed");
  if (!read_object(file, 0, header) || !file.read_at(0, body) || content_hash(body) != trailer.hash)
    throw DamagedTrace("its checksum does not match");
  if (header.version > kSketchVersion) {
    throw Error(path.string() + " has sketch format " + std::to_string(header.version) +
                " and this layerdiff reads up to " + std::to_string(kSketchVersion) + "; upgrade layerdiff");
  }
  return body.size();
}

std::vector<ProcessTrace> read_processes(const File& file, uint64_t end, const fs::path& path) {
  std::vector<ProcessTrace> processes;
  RecordConsumer collect;
  uint64_t memory = allowed_memory() / 3;
  for (uint64_t offset = sizeof(SketchHeader); offset < end;) {
    std::optional<Frame> frame = read_frame(file, offset);
    if (!frame || (processes.empty() && frame->number != 1)) throw DamagedTrace("a frame is out of place");
    offset = frame->next_offset;
    if (frame->number == 1) {
      ProcessTrace& process = processes.emplace_back();
      process.directory = path / std::to_string(processes.size());
      process.is_sketch = true;
      collect = collector_of(process);
    }
    if (frame->number > 0) {
      memory -= parse_records(frame->contents, collect, memory);
    } else if (frame->contents.size() <= memory) {
      memory -= frame->contents.size();
      const Hash hash = content_hash(frame->contents);
      processes.back().contents[hash] = std::move(frame->contents);
    } else {
      throw Error("the tensors of " + path.string() +
                  " need more than a third of the memory that is allowed");
    }
  }
  if (processes.empty()) throw DamagedTrace("it holds no process");
  for (const ProcessTrace& process : processes) {
    if (!process.blobs.empty()) throw DamagedTrace("a record refers to another file");
  }
  return processes;
}

}  // namespace

bool is_sketch(const fs::path& path) {
  std::error_code unreadable;
  if (!fs::is_regular_file(path, unreadable)) return false;
  const File file = File::open(path);
  Mark first{}, last{};
  return read_object(file, 0, first) &&
         (first == kMark || (read_object(file, file.size() - sizeof last, last) && last == kMark));
}

std::vector<ProcessTrace> read_sketch(const fs::path& path) try {
  const File file = File::open(path);
  return read_processes(file, check_whole(file, path), path);
} catch (const DamagedTrace& damage) {
  throw Error("the sketch " + path.string() + " is damaged: " + damage.what() +
              "; copy it again as a binary file, or make it again with layerdiff sketch");
}

SketchWriter::SketchWriter() { append_object(SketchHeader(), file_); }

void SketchWriter::add_process(const fs::path& directory, const std::vector<Digest>& digests, Bytes frames) {
  std::vector<std::byte> records;
  uint32_t count = 0;
  const auto flush = [&] {
    append_frame(compressor_, records, DType::kUInt8, file_, ++count);
    records.clear();
  };
  const auto add = [&](const Record& record) {
    if (records.size() >= kPieceBytes) flush();
    if (!std::holds_alternative<Blob>(record)) append_record(record, records);
  };
  for_each_frame(directory, [&](uint64_t, Bytes frame) { parse_records(frame, add); });
  for (const Digest& digest : digests) add(digest);
  flush();
  file_.insert(file_.end(), frames.begin(), frames.end());
}

std::vector<std::byte> SketchWriter::frame_of(Bytes contents, DType dtype) {
  std::vector<std::byte> frame;
  append_frame(compressor_, contents, dtype, frame);
  return frame;
}

std::vector<std::byte> SketchWriter::finish() && {
  append_object(SketchTrailer{content_hash(file_)}, file_);
  return std::move(file_);
}

}  // namespace layerdiff
