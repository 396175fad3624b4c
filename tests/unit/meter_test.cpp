#include "analyzer/tensor/meter.h"

#include <bit>
#include <cmath>
#include <random>

#include "analyzer/tensor/sums.h"
#include "recorder/parallel.h"
#include "tests/unit/built_trace.h"

namespace layerdiff {
namespace {

std::vector<float> normal_floats(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Numbers numbers(const std::vector<float>& values) {
  return {DType::kFloat32, std::as_bytes(std::span(values)).data()};
}

// Fails every expectation.
const Measurement kUnmeasured{.outside_tolerance = -1};

// Stands for a device, and tells how much work was done.
struct CountingEngine final : Engine {
  std::vector<Array> run(std::string_view, std::string_view, std::span<const Argument>) override {
    return {};
  }
  std::vector<Array> pull_back(std::string_view, std::string_view, std::span<const Argument>,
                               std::span<const Array>) override {
    return {};
  }
  Tally tally(const Array& reference, const Array& candidate, double) override {
    elements += numel(reference);
    return tally_of({reference.dtype, reference.data.get()}, {candidate.dtype, candidate.data.get()},
                    numel(reference));
  }
  int64_t elements = 0;
};

TEST(Sums, AreTheSameOnAnyProcessorAndAgreeWithTheirDefinition) {
  for (unsigned round = 0; round < 60; ++round) {
    const int64_t count = 1 + round * 211;
    std::vector<float> a = normal_floats(count, round), b = normal_floats(count, round + 100);
    if (round % 3 == 1) a[count / 2] = b[count / 2] = -1e9;
    if (round % 4 == 1) b[count / 3] = NAN;
    const Tally tally = tally_of(numbers(a), numbers(b), count);
    const Tally portable = tally_of(numbers(a), numbers(b), count, Instructions::kPortable);
    using Bits = std::array<uint64_t, sizeof(Tally) / 8>;
    ASSERT_EQ(std::bit_cast<Bits>(tally), std::bit_cast<Bits>(portable));
    ASSERT_EQ(moments_of(numbers(b), count).squares,
              moments_of(numbers(b), count, Instructions::kPortable).squares);

    double differences = 0, references = 0, largest = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (std::isnan(b[i]) || a[i] < kMaskedBelow) continue;
      const double difference = std::abs(double{a[i]} - b[i]);
      differences += difference * difference;
      references += double{a[i]} * a[i];
      largest = std::max(largest, difference);
    }
    ASSERT_NEAR(tally.all.difference_squared, differences, 1e-8);
    ASSERT_NEAR(tally.unmasked.reference_squared, references, 1e-8);
    ASSERT_EQ(std::abs(double{a[tally.all.worst]} - b[tally.all.worst]), largest);
    ASSERT_EQ(tally.candidate_nan, round % 4 == 1);
  }
}

TEST_F(StoreTest, TheWorstElementIsFoundInAnyPieceAndLayoutAndNoPairIsMeasuredTwice) {
  const std::vector<float> a = normal_floats(size_t{700} * 1000, 1);
  std::vector<float> b = a;
  b[3] += 1;
  b[600'123] += 2;
  Tensor reference = builder.add_floats(a), candidate = builder.add_floats(b);
  const Tensor copy = builder.add_floats(b);
  const TensorStore& store = open();
  CountingEngine device;
  for (Engine* engine : std::initializer_list<Engine*>{nullptr, &device}) {
    Meter meter(store, store, {engine, Tolerance{0.5, 0}});
    reference.geometry = candidate.geometry = Geometry::contiguous(DType::kFloat32, {700, 1000});
    const Measurement plain = meter.measure_all({{reference, candidate}}).at(0).value_or(kUnmeasured);
    EXPECT_EQ(plain.metrics.worst.index, (Shape{600, 123}));
    EXPECT_EQ(plain.metrics.worst.candidate, b[600'123]);
    EXPECT_EQ(plain.outside_tolerance, 2);
    EXPECT_DOUBLE_EQ(plain.metrics.rel_l2,
                     measure(read_array(store, reference), read_array(store, candidate)).rel_l2);
    EXPECT_EQ(meter.measure(reference, copy).value_or(kUnmeasured).metrics.worst.index, (Shape{600, 123}));
    reference.geometry = candidate.geometry = {DType::kFloat32, {1000, 700}, {1, 1000}};
    EXPECT_EQ(meter.measure(reference, candidate).value_or(kUnmeasured).metrics.worst.index,
              (Shape{123, 600}));
    EXPECT_GT(
        meter.measure(reference, {reference.snapshot, copy.geometry}).value_or(kUnmeasured).metrics.rel_l2,
        1);
  }
  EXPECT_EQ(device.elements, 2 * std::ssize(a));
}

TEST_F(StoreTest, EqualContentsAreDecompressedOnlyToCountTheirInfinities) {
  std::vector<float> values = normal_floats(300'000, 2);
  const Tensor finite = builder.add_floats(values);
  values.back() = -INFINITY;
  const Tensor masked = builder.add_floats(values);
  const TensorStore& store = open();
  Meter meter(store, store);
  const Metrics unread = meter.measure(finite, finite).value_or(kUnmeasured).metrics,
                read = meter.measure(masked, masked).value_or(kUnmeasured).metrics;
  EXPECT_TRUE(unread.identical && read.identical);
  EXPECT_EQ(unread.tally.all.reference_squared, 0);
  EXPECT_EQ(read.tally.candidate_inf, 1);
}

TEST_F(StoreTest, EqualWeightsAreWidenedOnceForEachPrecision) {
  const Tensor weight = builder.add_floats({257, 0.5}), same = builder.add_floats({257, 0.5});
  const TensorStore& store = open();
  const Array exact = read_widened_weight(store, weight, DType::kFloat32);
  EXPECT_EQ(doubles(exact)[0], 257);
  EXPECT_EQ(read_widened_weight(store, same, DType::kFloat32).data, exact.data);
  EXPECT_EQ(doubles(read_widened_weight(store, same, DType::kBFloat16))[0], 256);
}

TEST(Noise, IsUniformAroundOneAndRepeats) {
  const Array ones = make_array(DType::kFloat64, {400'000});
  std::ranges::fill(doubles(ones), 1);
  const Array noisy = with_noise(ones, 1e-3, 5);
  const Metrics metrics = measure(ones, noisy);
  EXPECT_NEAR(metrics.max_abs, 5e-4, 1e-6);
  EXPECT_NEAR(metrics.rel_l2, 1e-3 / std::sqrt(12), 1e-6);
  EXPECT_NEAR(moments(noisy).sum, 400'000, 1);
  EXPECT_TRUE(measure(noisy, with_noise(ones, 1e-3, 5)).identical);
  EXPECT_FALSE(measure(noisy, with_noise(ones, 1e-3, 6)).identical);
}

TEST(Parallel, NestedTasksAllRunAndAFailureReachesTheCaller) {
  std::vector<int> runs(size_t{50} * 50);
  parallel_for(50, [&](size_t row) { parallel_for(50, [&](size_t column) { ++runs[row * 50 + column]; }); });
  EXPECT_EQ(runs, std::vector(runs.size(), 1));
  EXPECT_THROW(parallel_for(100, [&](size_t index) { runs.at(index * 30) = 0; }), std::out_of_range);
}

}  // namespace
}  // namespace layerdiff
