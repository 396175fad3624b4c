#include "recorder/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "recorder/error.h"
#include "recorder/file.h"
#include "recorder/tensor_store.h"
#include "tests/unit/scratch.h"

namespace layerdiff {
namespace {

using WriterTest = TraceTest;

std::vector<float> contents_for(uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(seed % 4 == 0 ? kPieceBytes / sizeof(float) : 1 + random() % 30000);
  for (float& value : values) value = static_cast<float>(random() % 1000);
  return values;
}

TEST_F(WriterTest, SeveralThreadsOnBothSidesOfASmallBufferKeepEverythingInOrder) {
  constexpr uint32_t kTensors = 60;
  {
    TraceWriter writer(trace(), "id", {.max_queued_bytes = 4 * kPieceBytes, .threads = 3});
    const std::jthread other([&] {
      for (int note = 0; note < 2000; ++note) {
        writer.add(Note{std::to_string(note)});
        if (note % 500 == 0) writer.flush();
      }
    });
    for (uint32_t id = 1; id <= kTensors; ++id) {
      const std::vector<float> values = contents_for(id);
      const Bytes bytes = std::as_bytes(std::span(values));
      writer.add(Snapshot{id, bytes.size(), "cpu"});
      writer.store(content_hash(bytes), bytes, DType::kFloat32);
      writer.add(Piece{id, 0, content_hash(bytes)});
    }
  }
  const ProcessTrace process = read_back();
  ASSERT_EQ(process.incomplete, "");
  ASSERT_EQ(process.notes.size(), 2000);
  for (size_t note = 0; note < process.notes.size(); ++note)
    ASSERT_EQ(process.notes[note], std::to_string(note));
  TensorStore store(process);
  for (uint32_t id = 1; id <= kTensors; ++id) {
    const std::vector<float> expected = contents_for(id);
    std::vector<float> found(expected.size());
    store.read({id, Geometry::contiguous(DType::kFloat32, {std::ssize(found)})},
               reinterpret_cast<std::byte*>(found.data()));
    ASSERT_EQ(found, expected);
  }
}

TEST_F(WriterTest, AFullTraceReleasesThoseWhoWait) {
  TraceWriter writer(trace(), "id", {.max_trace_bytes = kPieceBytes, .max_queued_bytes = 1, .threads = 3});
  for (uint32_t seed = 0; seed < 40; seed += 4) {
    const std::vector<float> values = contents_for(seed);
    writer.store(Hash{seed, 1}, std::as_bytes(std::span(values)), DType::kFloat32);
  }
  writer.flush();
  EXPECT_FALSE(writer.is_open());
  writer.finish();
  EXPECT_NE(read_back().incomplete.find("size cap"), std::string::npos);
}

TEST_F(WriterTest, AFlushedTraceIsUnfinishedUntilItEndsInHaste) {
  TraceWriter writer(trace(), "id", {});
  writer.add(Note{"first"});
  writer.flush();
  EXPECT_EQ(read_back().notes.size(), 1);
  EXPECT_NE(read_back().incomplete, "");
  writer.add(Note{"second"});
  writer.finish_in_haste("");
  EXPECT_EQ(read_back().notes.size(), 2);
  EXPECT_EQ(read_back().incomplete, "");
}

TEST_F(WriterTest, ADescriptorThatTheHostReusedIsNeitherWrittenNorClosed) {
  std::filesystem::create_directories(trace());
  const int own = ::open((trace() / "own").c_str(), O_WRONLY | O_CREAT, 0600);
  const int next = ::dup(own);
  ::close(next);
  {
    File file = File::create(trace() / "ours");
    ::dup2(own, next);
    EXPECT_THROW(file.append(std::as_bytes(std::span("text"))), Error);
  }
  EXPECT_EQ(std::filesystem::file_size(trace() / "own"), 0);
  EXPECT_EQ(::close(next), 0);
  ::close(own);
}

TEST(RecentHashesTest, ItForgetsOnlyWhatWasNotSeenAgain) {
  RecentHashes hashes(16);
  const Hash weight{7, 0};
  EXPECT_TRUE(hashes.insert(weight));
  for (uint64_t other = 1; other < 1000; ++other) {
    EXPECT_TRUE(hashes.insert({other, 1}));
    EXPECT_FALSE(hashes.insert(weight));
  }
  EXPECT_TRUE(hashes.insert({1, 1}));
}

}  // namespace
}  // namespace layerdiff
