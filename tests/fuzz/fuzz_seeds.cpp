// fuzz_seeds CORPUS TRACE... turns small traces, and each of their payloads, into the fuzzer's first inputs.
#include <iostream>

#include "recorder/directory.h"
#include "recorder/frame.h"
#include "recorder/payload.h"
#include "tests/fuzz/input.h"

namespace layerdiff {
namespace {

namespace fs = std::filesystem;

void write_seed(const fs::path& corpus, bool is_trace, Codec codec, size_t size, Bytes rest) {
  if (size > UINT16_MAX) return;
  std::vector<std::byte> seed;
  append_object(Prefix{is_trace, codec, static_cast<uint16_t>(size)}, seed);
  append_bytes(rest, seed);
  const fs::path path = corpus / std::to_string(checksum(seed));
  if (!fs::exists(path)) File::create(path).append(seed);
}

void write_seeds(const fs::path& corpus, const fs::path& process) {
  const File events = File::open(events_path(process)), chunk = File::open(chunk_path(process, 1));
  std::vector<std::byte> trace;
  for (auto frame = read_frame(events, 0); frame; frame = read_frame(events, frame->next_offset)) {
    append_bytes(frame->contents, trace);
  }
  const size_t records = trace.size();
  trace.resize(records + chunk.size());
  chunk.read_at(0, std::span(trace).subspan(records));
  write_seed(corpus, true, Codec::kRaw, records, trace);
  for (auto frame = read_stored_frame(chunk, 0); frame;
       frame = read_stored_frame(chunk, frame->next_offset)) {
    write_seed(corpus, false, frame->codec, frame->contents_bytes, frame->payload);
  }
}

}  // namespace
}  // namespace layerdiff

int main(int argc, char** argv) try {
  for (int trace = 2; trace < argc; ++trace) {
    for (const auto& process : layerdiff::process_directories(argv[trace]))
      layerdiff::write_seeds(argv[1], process);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
