// tests/format1/README.md says what these traces hold.
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>

#include "analyzer/graph/load.h"
#include "recorder/codec.h"
#include "recorder/directory.h"
#include "recorder/frame.h"
#include "recorder/wire.h"

namespace layerdiff {
namespace {

const std::filesystem::path kTraces = std::filesystem::path(LAYERDIFF_CHECKOUT) / "tests/format1";

double ramp(int index, int step, int period) {
  const int half = period / 2;
  return index * step % period - half;
}

std::map<std::string, std::vector<double>> expected_outputs() {
  std::map<std::string, std::vector<double>> outputs{{"cache", std::vector<double>(size_t{32} * 32)}};
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 24; ++column) {
      double sum = ramp(column, 1, 5);
      for (int i = 0; i < 32; ++i) sum += ramp(row * 32 + i, 7, 13) / 4 * ramp(column * 32 + i, 5, 11) / 8;
      const double active = std::max(sum, 0.0);
      outputs["fc"].push_back(sum);
      outputs["act"].push_back(active);
      outputs["narrow"].push_back(active);
      outputs["wide"].push_back(3 * active);
      outputs["whole"].push_back(std::trunc(3 * active));
      outputs["cache"][row * 32 + 8 + column] = 2 * std::trunc(3 * active);
    }
  }
  outputs[""] = outputs["cache"];
  return outputs;
}

TEST(ReleasedFormats, OpenWholeWithTheRightValues) {
  for (const char* side : {"reference", "port", "../format2/reference"}) {
    const auto programs = load_programs(kTraces / side);
    const Program& program = *programs.at(0);
    EXPECT_EQ(program.trace.incomplete, "");
    std::map<std::string, std::vector<double>> outputs;
    for (const ModuleCall& call : program.calls) {
      const Array values = to_doubles(program.values(call.outputs.at(0).node));
      outputs[program.module_name(call.module)].assign(doubles(values).begin(), doubles(values).end());
    }
    EXPECT_EQ(outputs, expected_outputs()) << side;
    // Reading checks each piece against its hash.
    for (NodeId node = 0; node < program.node_count(); ++node) {
      if (program.has_values(node)) program.values(node);
    }
  }
}

TEST(Format1, TheTracesHoldEveryRecordAndCodecOfThatFormat) {
  std::set<size_t> tags;
  std::set<int> codecs;
  for (const char* side : {"reference", "port"}) {
    const auto process = process_directories(kTraces / side).at(0);
    const File events = File::open(events_path(process));
    for (auto frame = read_frame(events, 0); frame; frame = read_frame(events, frame->next_offset)) {
      parse_records(frame->contents, [&](Record&& record) { tags.insert(record.index()); });
    }
    for (const Blob& blob : read_process(process).blobs) {
      std::ifstream chunk(chunk_path(process, blob.chunk));
      codecs.insert(chunk.seekg(static_cast<std::streamoff>(blob.offset) + 3).get());
    }
  }
  EXPECT_EQ(tags.size(), 15U);
  EXPECT_EQ(codecs, (std::set{0, 1, 2, 3, 4}));
}

}  // namespace
}  // namespace layerdiff
