#include "hook/core/storage_tracker.h"

#include <algorithm>
#include <future>
#include <random>

#include "recorder/tensor_store.h"
#include "tests/unit/scratch.h"

namespace layerdiff {
namespace {

constexpr int64_t kRows = 700, kColumns = 1000;  // three pieces, the last one short

struct VectorMemory final : HostMemory {
  explicit VectorMemory(uint64_t size) : bytes(size) {}
  std::byte* data() const override { return bytes.data(); }
  mutable std::vector<std::byte> bytes;
};

// Stands in for LibTorch. Its "device" is host memory that is only ever reached through start_copy. As on a
// stream, a copy takes the values of its moment, and they land later: while `running`, after a few polls.
struct FakeAccess final : StorageAccess {
  struct Copy final : DeviceCopy {
    bool has_landed() const override {
      if (owner->broken) throw std::runtime_error("device-side assert");
      if (!owner->running || --polls_left > 0) return false;
      std::ranges::copy(values, into);
      owner->landed += values.size();
      return true;
    }

    FakeAccess* owner = nullptr;
    std::vector<std::byte> values;
    std::byte* into = nullptr;
    mutable int polls_left = 0;
  };

  void hold_weakly(const void*) override { ++held; }
  bool expired(const void*) override { return false; }
  void release(const void*) override { --held; }
  Text device_name(const LiveStorage&) override { return to_text("cuda:0"); }
  std::unique_ptr<HostMemory> dense_value(const LiveStorage&) override { return nullptr; }
  std::optional<LiveQuantization> quantization(const LiveStorage&) override { return std::nullopt; }

  std::unique_ptr<HostMemory> allocate_pinned(const LiveStorage&, uint64_t bytes) override {
    pinned += bytes;
    auto allocated = std::make_unique<VectorMemory>(bytes);
    pool = allocated.get();
    return allocated;
  }

  std::unique_ptr<DeviceCopy> start_copy(const LiveStorage&, const Geometry& region, std::byte* into,
                                         const DeviceCopy* after) override {
    EXPECT_EQ(after, latest);
    auto copy = std::make_unique<Copy>();
    copy->owner = this;
    copy->values.resize(region.dense_bytes());
    gather(region, reinterpret_cast<const std::byte*>(memory.data()) + region.span().begin,
           copy->values.data());
    std::fill_n(into, copy->values.size(), std::byte{0xff});
    copy->into = into;
    copy->polls_left = ++copy_count % 3;
    copied += copy->values.size();
    latest = copy.get();
    return copy;
  }

  void order_after(const DeviceCopy& copy) override { EXPECT_EQ(&copy, latest); }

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
  std::atomic<bool> running{true}, broken{false};
  std::atomic<uint64_t> copied{0}, landed{0};
  uint64_t pinned = 0;
  const HostMemory* pool = nullptr;
  const DeviceCopy* latest = nullptr;
  int copy_count = 0;
  int held = 0;
};

constexpr uint64_t kPoolBytes = 4 * kPieceBytes;

struct Recorder {
  Recorder(FakeAccess& access, const std::filesystem::path& trace,
           std::chrono::milliseconds patience = std::chrono::minutes(1))
      : writer(trace, "id", {}),
        staging(access, writer, kPoolBytes, patience),
        tracker(access, writer, staging) {}

  // As a module's output, so that the trace says which snapshot it came to.
  void note(const Tensor& tensor) { staging.add(Leave{1, Outcome::kReturned, {{"", tensor}}}); }

  TraceWriter writer;
  Staging staging;
  StorageTracker tracker;
};

std::vector<Tensor> noted_tensors(const ProcessTrace& process) {
  std::vector<Tensor> tensors;
  tensors.reserve(process.events.size());
  for (const Event& event : process.events) tensors.push_back(std::get<Leave>(event).outputs.at(0).tensor);
  return tensors;
}

std::vector<float> stored_values(TensorStore& store, const Tensor& tensor) {
  std::vector<float> values(tensor.geometry.numel());
  store.read(tensor, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

class TrackerTest : public TraceTest, public testing::WithParamInterface<bool> {};

TEST_P(TrackerTest, EveryReadGivesTheValuesOfItsMoment) {
  std::mt19937 random(4);
  FakeAccess access;
  std::vector<std::pair<Tensor, std::vector<float>>> expected;
  {
    Recorder recorder(access, trace());
    StorageTracker& tracker = recorder.tracker;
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
  for (const auto& [tensor, values] : expected) ASSERT_EQ(stored_values(store, tensor), values);
}

TEST_P(TrackerTest, OneElementWrittenBetweenRunsIsNoticed) {
  FakeAccess access;
  {
    Recorder recorder(access, trace());
    const LiveTensor input = access.view(GetParam(), 0, kRows, 0, kColumns);
    for (int64_t run = 0; run < 5; ++run) {
      if (run == 3) access.memory[300007] = 1;
      recorder.note(recorder.tracker.read(input, {run, false}));
    }
  }
  const ProcessTrace process = read_back();
  const std::vector<Tensor> reads = noted_tensors(process);
  ASSERT_EQ(reads.size(), 5);
  EXPECT_EQ(reads[1], reads[0]);
  EXPECT_EQ(reads[2], reads[0]);
  EXPECT_EQ(reads[4], reads[3]);
  const Snapshot& changed = process.snapshots[reads[3].snapshot];
  EXPECT_EQ(std::pair(changed.origin, changed.base),
            std::pair(SnapshotOrigin::kHostWrite, reads[0].snapshot));
  TensorStore store(process);
  EXPECT_EQ(stored_values(store, reads[2])[300007], 0);
  EXPECT_EQ(stored_values(store, reads[3]), access.memory);
}

TEST_P(TrackerTest, WhatACollectiveWritesIsTakenOnlyOnceItIsThere) {
  FakeAccess access;
  {
    Recorder recorder(access, trace());
    const LiveTensor tensor = access.view(GetParam(), 0, kRows, 0, kColumns);
    auto work = std::make_shared<int>();
    recorder.note(recorder.tracker.wrote(tensor, tensor.geometry, false, 0));
    recorder.tracker.expect_values(tensor.storage, work, false);
    recorder.note(recorder.tracker.read(tensor, {0, false, false}));
    access.memory[300007] = 1;
    work.reset();
    recorder.note(recorder.tracker.read(tensor, {0, false, false}));
  }
  const ProcessTrace process = read_back();
  TensorStore store(process);
  for (const Tensor& tensor : noted_tensors(process)) EXPECT_EQ(stored_values(store, tensor), access.memory);
}

INSTANTIATE_TEST_SUITE_P(HostAndDevice, TrackerTest, testing::Bool());

using StagingTest = TraceTest;

TEST_F(StagingTest, AWeightCrossesTheBusOnce) {
  FakeAccess access;
  Recorder recorder(access, trace());
  const LiveTensor weight = access.view(true, 0, kRows, 0, kColumns);
  for (int64_t run = 0; run < 3; ++run) recorder.tracker.read(weight, {run, true});
  EXPECT_EQ(access.copied, weight.storage.bytes);
}

TEST_F(StagingTest, AKernelThatNoOperatorAnnouncedIsNoticedInsideARun) {
  FakeAccess access;
  {
    Recorder recorder(access, trace());
    recorder.tracker.expect_unseen_kernels();
    const LiveTensor tensor = access.view(true, 0, kRows, 0, kColumns);
    recorder.tracker.wrote(tensor, tensor.geometry, true, 0);
    access.memory[5] = 1;
    recorder.note(recorder.tracker.read(tensor, {0, false}));
  }
  const ProcessTrace process = read_back();
  TensorStore store(process);
  EXPECT_EQ(stored_values(store, noted_tensors(process).at(0)), access.memory);
}

TEST_F(StagingTest, TheProgramWaitsOnlyWhenThePoolIsFull) {
  FakeAccess access;
  access.running = false;
  const LiveTensor tensor = access.view(true, 0, kRows, 0, kColumns);
  {
    Recorder recorder(access, trace());
    const auto overwrite = [&](float value) {
      std::ranges::fill(access.memory, value);
      recorder.note(recorder.tracker.wrote(tensor, tensor.geometry, true, 0));
    };
    overwrite(0);
    EXPECT_EQ(std::pair(access.copied.load(), access.landed.load()),
              std::pair(tensor.storage.bytes, uint64_t{0}));
    auto program = std::async(std::launch::async, [&] {
      for (const float value : {1.0F, 2.0F, 3.0F}) overwrite(value);
    });
    EXPECT_EQ(program.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
    EXPECT_LE(access.copied, kPoolBytes);
    access.running = true;
  }
  EXPECT_EQ(access.pinned, kPoolBytes);
  const ProcessTrace process = read_back();
  TensorStore store(process);
  const std::vector<Tensor> written = noted_tensors(process);
  ASSERT_EQ(written.size(), 4);
  for (size_t i = 0; i < written.size(); ++i) {
    EXPECT_EQ(stored_values(store, written[i]), std::vector(access.memory.size(), static_cast<float>(i)));
  }
}

TEST_F(StagingTest, ADeviceThatStallsOrFailsEndsTheRecordingAndNotTheProgram) {
  for (const bool broken : {false, true}) {
    std::filesystem::remove_all(trace());
    FakeAccess access;
    access.running = false;
    access.broken = broken;
    {
      Recorder recorder(access, trace(), std::chrono::milliseconds(broken ? 60000 : 20));
      const LiveTensor tensor = access.view(true, 0, kRows, 0, kColumns);
      for (int round = 0; round < 4; ++round)
        recorder.note(recorder.tracker.wrote(tensor, tensor.geometry, true, 0));
    }
    delete access.pool;  // left to the device on purpose
    const ProcessTrace process = read_back();
    EXPECT_TRUE(process.events.empty());
    EXPECT_NE(process.incomplete.find(broken ? "device-side assert" : "did not finish"), std::string::npos);
  }
}

}  // namespace
}  // namespace layerdiff
