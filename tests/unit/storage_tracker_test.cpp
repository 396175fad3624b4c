#include "hook/core/storage_tracker.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "recorder/tensor_store.h"
#include "tests/unit/scratch.h"

namespace layerdiff {
namespace {

constexpr int64_t kRows = 700, kColumns = 1000;  // three pieces, the last one short

// Stands in for LibTorch. Its "device" is host memory that is only ever reached through copy_from_device.
struct FakeAccess final : StorageAccess {
  void hold_weakly(const void*) override { ++held; }
  bool expired(const void*) override { return false; }
  void release(const void*) override { --held; }
  Text device_name(const LiveStorage&) override { return to_text("cuda:0"); }
  bool copy_from_device(const LiveStorage&, ByteRange range, std::byte* into) override {
    std::memcpy(into, reinterpret_cast<const std::byte*>(memory.data()) + range.begin, range.size());
    copied += range.size();
    return true;
  }

  LiveTensor view(bool on_device, int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    const void* address = on_device ? static_cast<const void*>(this) : memory.data();
    return {nullptr,
            {this, static_cast<const std::byte*>(address), memory.size() * sizeof(float),
             static_cast<int8_t>(on_device)},
            {DType::kFloat32, {rows, columns}, {kColumns, 1}, row * kColumns + column}};
  }

  std::vector<float> values(const Geometry& geometry) const {
    std::vector<float> dense(geometry.numel());
    gather(geometry, reinterpret_cast<const std::byte*>(&memory[geometry.offset]),
           reinterpret_cast<std::byte*>(dense.data()));
    return dense;
  }

  std::vector<float> memory = std::vector<float>(kRows * kColumns);
  uint64_t copied = 0;
  int held = 0;
};

class TrackerTest : public TraceTest, public testing::WithParamInterface<bool> {};

TEST_P(TrackerTest, EveryReadGivesTheValuesOfItsMoment) {
  std::mt19937 random(4);
  FakeAccess access;
  std::vector<std::pair<Tensor, std::vector<float>>> expected;
  {
    TraceWriter writer(trace(), "id", {});
    StorageTracker tracker(access, writer);
    for (int round = 0; round < 120; ++round) {
      const auto between = [&](int64_t low, int64_t high) {
        return std::uniform_int_distribution(low, high)(random);
      };
      const int64_t row = between(0, kRows - 1), column = between(0, kColumns - 1);
      const int64_t columns = round % 2 == 0 ? 1 : between(1, kColumns - column);
      const LiveTensor tensor = access.view(GetParam(), row, between(1, kRows - row), column, columns);
      if (const int64_t action = between(0, 3); action < 2) {
        const std::vector<float> written(tensor.geometry.numel(), static_cast<float>(round));
        scatter(tensor.geometry, reinterpret_cast<const std::byte*>(written.data()),
                reinterpret_cast<std::byte*>(&access.memory[tensor.geometry.offset]));
        const bool capture = round % 7 != 0;
        const Tensor recorded = tracker.wrote(tensor, tensor.geometry, capture, 0);
        if (capture) expected.emplace_back(tracker.read(tensor, {0, false}), written);
        EXPECT_EQ(recorded.snapshot, tracker.refer(tensor).snapshot);
      } else {
        expected.emplace_back(tracker.read(tensor, {0, false}), access.values(tensor.geometry));
      }
    }
  }
  EXPECT_EQ(access.held, 0);
  const ProcessTrace process = read_back();
  EXPECT_TRUE(std::ranges::any_of(process.snapshots, &Snapshot::patched));
  TensorStore store(process);
  for (const auto& [tensor, values] : expected) {
    std::vector<float> restored(values.size());
    store.read(tensor, reinterpret_cast<std::byte*>(restored.data()));
    ASSERT_EQ(restored, values);
  }
}

TEST_P(TrackerTest, OneElementWrittenBetweenRunsIsNoticed) {
  FakeAccess access;
  TraceWriter writer(trace(), "id", {});
  StorageTracker tracker(access, writer);
  const LiveTensor input = access.view(GetParam(), 0, kRows, 0, kColumns);
  const Tensor first = tracker.read(input, {0, false});
  EXPECT_EQ(tracker.read(input, {1, false}), first);
  access.memory[300007] = 1;
  EXPECT_NE(tracker.read(input, {2, false}), first);
}

INSTANTIATE_TEST_SUITE_P(HostAndDevice, TrackerTest, testing::Bool());

TEST_F(TraceTest, AWeightCrossesTheBusOnce) {
  FakeAccess access;
  TraceWriter writer(trace(), "id", {});
  StorageTracker tracker(access, writer);
  const LiveTensor weight = access.view(true, 0, kRows, 0, kColumns);
  for (int64_t run = 0; run < 3; ++run) tracker.read(weight, {run, true});
  EXPECT_EQ(access.copied, weight.storage.bytes);
}

}  // namespace
}  // namespace layerdiff
