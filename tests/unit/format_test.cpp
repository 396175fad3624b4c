#include <random>

#include "common/options.h"
#include "recorder/error.h"
#include "recorder/wire.h"
#include "recorder/writer.h"
#include "tests/unit/random_bytes.h"
#include "tests/unit/scratch.h"

namespace layerdiff {
namespace {

TEST(Wire, LaterTagsAndTrailingFieldsAreSkipped) {
  std::vector<std::byte> stream{std::byte{99}, std::byte{1}, std::byte{7}};
  append_record(Note{"a"}, stream);
  stream[4] = static_cast<std::byte>(static_cast<int>(stream[4]) + 1);
  stream.push_back(std::byte{42});
  append_record(Note{"b"}, stream);
  std::string notes;
  parse_records(stream, [&](Record&& record) { notes += std::get<Note>(record).text; });
  EXPECT_EQ(notes, "ab");
}

TEST(Wire, AnOperatorHasItsTrackingOnlyWhereAutogradSawIt) {
  Operator tracked;
  tracked.tracking = {{7, 5}};
  std::vector<std::byte> plain, stream;
  append_record(Operator(), plain);
  append_record(tracked, stream);
  EXPECT_EQ(stream.size(), plain.size() + 2);
  stream.insert(stream.end(), plain.begin(), plain.end());
  std::vector<Tracking> found;
  parse_records(stream, [&](Record&& record) { found.push_back(std::get<Operator>(record).tracking); });
  EXPECT_EQ(found, (std::vector<Tracking>{{7, 5}, {}}));
}

TEST(Wire, DeepNestingIsRefused) {
  Operator op;
  Value* value = &op.arguments.emplace_back();
  for (int depth = 0; depth < 40; ++depth) {
    value->kind = ValueKind::kList;
    value = &value->items.emplace_back();
  }
  std::vector<std::byte> stream;
  append_record(op, stream);
  EXPECT_THROW(parse_records(stream, [](Record&&) {}), DamagedTrace);
}

TEST_F(TraceTest, ATinyQueueLosesNothingAndEqualContentsAreStoredOnce) {
  std::mt19937 random(3);
  {
    TraceWriter writer(trace(), "id", {.max_queued_bytes = 1});
    for (int round = 0; round < 50; ++round) {
      const auto contents = random_bytes(random, 5000, 0);
      for (int copy = 0; copy < 2; ++copy) writer.store(content_hash(contents), contents, DType::kUInt8);
      writer.add(Note{std::to_string(round)});
    }
  }
  const ProcessTrace process = read_back();
  EXPECT_EQ(process.incomplete, "");
  EXPECT_EQ(process.notes.size(), 50U);
  EXPECT_EQ(process.blobs.size(), 50U);
  EXPECT_EQ(std::filesystem::file_size(chunk_path(process.directory, 1)), 50U * (5000 + 24));
}

TEST_F(TraceTest, ATensorOutsideItsStorageEndsTheTrace) {
  {
    TraceWriter writer(trace(), "id", {});
    writer.add(Snapshot{.bytes = 16});
    writer.add(RawAccess{.tensor = {1, Geometry::contiguous(DType::kFloat32, {4})}});
    writer.add(RawAccess{.tensor = {1, Geometry::contiguous(DType::kFloat32, {5})}});
  }
  const ProcessTrace process = read_back();
  EXPECT_EQ(process.events.size(), 1U);
  EXPECT_NE(process.incomplete.find("tensor geometry"), std::string::npos);
}

TEST_F(TraceTest, OnlyOneRecordingMayUseADirectory) {
  const TraceWriter first(trace(), "one", {}), sibling(trace(), "one", {});
  EXPECT_THROW(TraceWriter(trace(), "other", {}), Error);
  EXPECT_EQ(process_directories(trace()).size(), 2U);
  EXPECT_EQ(std::filesystem::status(trace()).permissions(), std::filesystem::perms::owner_all);
}

TEST(Options, ReadAsPeopleTypeThem) {
  for (const char* size : {"1.5G", "1.5 GB", "1.5GiB", " 1536m ", "1610612736"}) {
    EXPECT_EQ(RecordingOptions("", "", size).limits().max_trace_bytes, 1610612736U) << size;
  }
  const RecordingOptions options("layer1.*, fc", "0, 3-4,9-\r", "");
  EXPECT_TRUE(options.selects_module("layer1.0.conv") && options.selects_module("fc"));
  EXPECT_FALSE(options.selects_module("layer10.0"));
  std::string selected;
  for (int run = 0; run < 11; ++run) selected += options.selects_run(run) ? 'x' : '.';
  EXPECT_EQ(selected, "x..xx....xx");
  EXPECT_THROW(RecordingOptions("", "-1", ""), Error);
  EXPECT_THROW(RecordingOptions("", "", "1,5G"), Error);
}

}  // namespace
}  // namespace layerdiff
