#include <gtest/gtest.h>

#include <cmath>

#include "analyzer/training/rules.h"
#include "recorder/training_steps.h"

namespace layerdiff {
namespace {

// Each letter is an event: f a forward operator, b a backward node, g and h a gradient in either of two
// storages, u an update and z a zeroing.
std::vector<size_t> step_ends_of(std::string_view events) {
  const auto tensor = [](SnapshotId storage) {
    return Tensor{storage, Geometry::contiguous(DType::kFloat32, {2})};
  };
  StepFinder finder([](SnapshotId id) { return id; });
  for (const char event : events) {
    if (event == 'f') finder.add(Operator{.written = {tensor(9)}, .tracking = {{1, 1}}});
    if (event == 'b') finder.add(Backward());
    if (event == 'g' || event == 'h') finder.add(Gradient{tensor(1), tensor(event == 'g' ? 2 : 3)});
    if (event == 'u' || event == 'z') finder.add(Operator{.written = {tensor(event == 'u' ? 1 : 2)}});
  }
  return finder.finish();
}

TEST(Training, AStepEndsAfterItsUpdate) {
  using Ends = std::vector<size_t>;
  EXPECT_EQ(step_ends_of("fff"), Ends());
  EXPECT_EQ(step_ends_of("fbguufbhuf"), (Ends{5, 9}));
  EXPECT_EQ(step_ends_of("fbgfbgufbgfbgu"), (Ends{7, 14}));
  EXPECT_EQ(step_ends_of("fbgufzbgu"), (Ends{4, 9}));
}

TEST(Training, AStepWithNoUpdateEndsWhereItsGradientIsDropped) {
  EXPECT_EQ(step_ends_of("fbgfbh"), (std::vector<size_t>{3, 6}));
  EXPECT_EQ(step_ends_of("fbgfzbg"), (std::vector<size_t>{3, 7}));
}

UpdateHistory heavy_ball(double rate, double momentum) {
  UpdateHistory history{{}, kFloat32Epsilon};
  std::vector<double> values{0.3, -0.2, 0.7, 0.1, -0.5}, velocity(values.size());
  for (size_t step = 0; step < 4; ++step) {
    UpdateHistory::Entry entry{values};
    for (size_t i = 0; i < values.size(); ++i) {
      entry.gradient.push_back(std::sin(static_cast<double>(1 + 3 * i + 7 * step * step)));
      velocity[i] = momentum * velocity[i] + entry.gradient[i];
      values[i] = rounded_to(DType::kFloat32, values[i] - rate * velocity[i]);
    }
    entry.after = values;
    history.steps.push_back(entry);
  }
  return history;
}

TEST(Training, OnlyTheSettingThatDiffersIsNamed) {
  const std::vector<double> numbers{0.1, 0.5, 0.01, 1e-8};
  const RuleDifference rules =
      closest_rules(fit_rules(heavy_ball(0.1, 0.9), numbers), fit_rules(heavy_ball(0.1, 0.5), numbers), 1)
          .value_or(RuleDifference());
  ASSERT_EQ(rules.settings.size(), 1U);
  EXPECT_EQ(std::tuple(rules.settings[0].name, rules.settings[0].reference, rules.settings[0].candidate),
            std::tuple(mistake::OptimizerSetting::kMomentum, 0.9, 0.5));
}

TEST(Training, NoRuleFitsWithOtherNumbers) {
  EXPECT_TRUE(fit_rules(heavy_ball(0.1, 0.7), {0.1, 0.5}).empty());
}

}  // namespace
}  // namespace layerdiff
