#include "tests/unit/built_program.h"

namespace layerdiff {
namespace {

Names linked_modules(const Aligned& aligned) {
  Names modules;
  for (const Link& link : aligned.alignment.links) {
    if (link.primary) modules.push_back(aligned.module_of(link));
  }
  return modules;
}

std::vector<StepId> counterparts(const Aligned& aligned) {
  std::vector<StepId> steps(aligned.reference.steps.size());
  for (StepId id = 0; id < std::ssize(steps); ++id) steps[id] = aligned.alignment.matching.candidate_of(id);
  return steps;
}

Tensor two_heads(Model& model, const Tensor& x, bool in_reverse) {
  const Tensor first = in_reverse ? model.linear("1", x, seeded(2)) : model.linear("a", x, seeded(1));
  const Tensor second = in_reverse ? model.linear("2", x, seeded(1)) : model.linear("b", x, seeded(2));
  return model.binary("", "aten::mul", first, second);
}

Tensor fused_heads(Model& model, const Tensor& x) {
  const Geometry top = Geometry::contiguous(DType::kFloat64, {kWidth, kWidth});
  Geometry bottom = top;
  bottom.offset = top.numel();
  const Array weight = assemble({{seeded(1), top}, {seeded(2), bottom}},
                                Geometry::contiguous(top.dtype, {2 * kWidth, kWidth}));
  Tensor left = model.linear("both", x, weight);
  left.geometry.shape.back() = kWidth;
  Tensor right = left;
  right.geometry.offset = kWidth;
  return model.binary("", "aten::mul", left, right);
}

const Model::Forward kTwoHeads = [](Model& model, const Tensor& x) { return two_heads(model, x, false); };

TEST(Align, LinksTheInputEveryLayerAndTheOutput) {
  const Aligned aligned({Perceptron()}, {Perceptron()});
  EXPECT_EQ(linked_modules(aligned), (Names{"<input>", "fc0", "act0", "fc1", "act1", "fc2"}));
  EXPECT_EQ(aligned.alignment.links.front().role, LinkRole::kInput);
  EXPECT_EQ(aligned.alignment.links.back().role, LinkRole::kOutput);
}

TEST(Align, NeedsNoNamesInCommon) {
  EXPECT_EQ(counterparts({{Perceptron()}, {Perceptron{"port_"}}}), (std::vector{0, 1, 2, 3, 4}));
}

TEST(Align, GivesALayerWithWrongWeightsThePlaceThatTheOthersLeave) {
  const Perceptron port{.prefix = "port_", .scales = {1, 3, 1}};
  EXPECT_EQ(counterparts({{Perceptron()}, {port}}), (std::vector{0, 1, 2, 3, 4}));
}

TEST(Align, FollowsBranchesThatRunInAnotherOrder) {
  const Model port([](Model& model, const Tensor& x) { return two_heads(model, x, true); });
  EXPECT_EQ(counterparts({kTwoHeads, port}), (std::vector{1, 0, 2}));
}

TEST(Align, FindsTwoLayersInsideAFusedOne) {
  const Aligned aligned(kTwoHeads, {fused_heads});
  EXPECT_EQ(counterparts(aligned), (std::vector{0, 0, 1}));
  ASSERT_EQ(aligned.alignment.matching.shares_of(1).size(), 1U);
  EXPECT_EQ(aligned.alignment.matching.shares_of(1)[0].candidate_features, feature_range(kWidth, kWidth));
  for (const Link& link : aligned.alignment.links)
    EXPECT_EQ(aligned.pair.deviation(link.reference, link.candidate), 0) << aligned.module_of(link);
}

TEST(Align, LinksTheResultOfAFunctionThatIsWrittenOut) {
  const Aligned aligned({with_silu}, {with_silu_written_out});
  EXPECT_EQ(counterparts(aligned), (std::vector{0, kNone, 3}));
  const auto link = std::ranges::find(aligned.alignment.links, aligned.reference.result(1), &Link::reference);
  ASSERT_NE(link, aligned.alignment.links.end());
  EXPECT_EQ(link->candidate, aligned.candidate.result(2));
}

TEST(Align, PairsRunsByTheirInputsAndLeavesWarmUpOut) {
  const Shape shape{4, kWidth};
  const Aligned aligned(
      {Perceptron(), {seeded(7, shape), seeded(8, shape)}},
      {Perceptron(), {make_zeros(DType::kFloat64, shape), seeded(8, shape), seeded(7, shape)}});
  std::vector<int64_t> candidate_runs;
  candidate_runs.reserve(aligned.runs.first.size());
  for (const RunPair& run_pair : aligned.runs.first)
    candidate_runs.push_back(aligned.candidate.steps[run_pair.candidate_entry].run());
  EXPECT_EQ(candidate_runs, (std::vector<int64_t>{2, 1}));
  EXPECT_EQ(aligned.runs.unpaired_runs, 1U);
}

TEST(Align, LeavesBothGraphsAsTheyWereBuilt) {
  const Model port(fused_heads);
  Aligned aligned(kTwoHeads, port);
  const Program untouched(port.trace);
  for (SnapshotId id = 1; id < port.trace.snapshots.size(); ++id)
    EXPECT_EQ(aligned.candidate.nodes_on(id), untouched.nodes_on(id));
  const Alignment again = align(aligned.pair, aligned.weights, aligned.runs.first);
  const auto ends = [](const Link& link) { return std::pair(link.reference, link.candidate); };
  EXPECT_TRUE(std::ranges::equal(again.links, aligned.alignment.links, {}, ends, ends));
}

TEST(Weights, ThatNoModuleDeclaresAreFoundByTheirContents) {
  const auto gained = [](bool is_declared) {
    return Model([=](Model& model, const Tensor& x) {
      const Array gain = seeded(5, {kWidth});
      const Tensor hidden = model.linear("fc", x, seeded(1));
      return model.binary("norm", "aten::mul", hidden,
                          is_declared ? model.parameter("norm", gain) : model.stored(gain));
    });
  };
  const Program reference(gained(true).trace);
  Program candidate(gained(false).trace);
  Pair pair(reference, candidate);
  const auto uses = WeightPairs(pair).undeclared_uses();
  EXPECT_EQ(uses, (std::vector{std::pair(1, candidate.steps[1].operands[1].node)}));
  EXPECT_FALSE(candidate.steps[1].has_weights());
  declare_weights(candidate, uses);
  EXPECT_TRUE(candidate.steps[1].has_weights());
}

}  // namespace
}  // namespace layerdiff
