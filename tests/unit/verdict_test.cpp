#include "analyzer/render/phrases.h"
#include "tests/unit/built_program.h"

namespace layerdiff {
namespace {

Report report_on(const Model& reference, const Model& candidate, const CompareOptions& options = {}) {
  SmallEngine engine;
  LazyEngine lazy(&engine);
  Program port(candidate.trace);
  return compare_programs(Program(reference.trace), port, lazy, options);
}

template <typename Doubt>
bool has_only(const Report& report) {
  return report.doubts.size() == 1 && std::holds_alternative<Doubt>(report.doubts[0]);
}

const Perceptron kWrongSlope{.slopes = {0.1, 0.25}};

TEST(Verdict, AMatchNeedsAnObligationAndNoneOpenAndAFindingOutweighsAll) {
  Report report;
  EXPECT_EQ(report.verdict(), Verdict::kInconclusive);
  report.obligations.agree = 1;
  report.warnings.emplace_back();
  report.notes.emplace_back(remark::Healed{1});
  EXPECT_EQ(report.verdict(), Verdict::kMatch);
  report.leave_open(remark::NoOutput{});
  EXPECT_EQ(report.verdict(), Verdict::kInconclusive);
  report.findings.emplace_back();
  EXPECT_EQ(report.verdict(), Verdict::kDiverged);
}

TEST(Verdict, ACorrectRewriteMatchesWithEveryOutputCompared) {
  const Report report = report_on({with_silu}, {with_silu_written_out});
  EXPECT_EQ(report.verdict(), Verdict::kMatch);
  EXPECT_EQ(report.compared_count(), 4U);
  EXPECT_EQ(report.layers.size(), 4U);
}

TEST(Verdict, AMistakeIsOneProvedFindingHoweverManyRunsShowIt) {
  const std::vector inputs{seeded(7, {4, kWidth}), seeded(8, {4, kWidth})};
  const Report report = report_on({Perceptron(), inputs}, {kWrongSlope, inputs});
  EXPECT_EQ(report.verdict(), Verdict::kDiverged);
  ASSERT_EQ(report.findings.size(), 1U);
  const Finding& finding = report.findings[0];
  EXPECT_EQ(finding.place.module, "act1");
  EXPECT_EQ(finding.runs, (std::vector<int64_t>{0, 1}));
  EXPECT_EQ(finding.explanation.cause, Cause::kArgument);
  EXPECT_EQ(finding.explanation.proof.value_or(Proof()).kind, Proof::kReproduced);
  EXPECT_EQ(wording_of(finding).message, "negative_slope is 0.25 here and 0.1 in the reference");
}

TEST(Verdict, TwoMistakesAreTwoFindings) {
  const Report report = report_on({Perceptron()}, {Perceptron{.slopes = {0.1, 0.25}, .scales = {1.5, 1, 1}}});
  ASSERT_EQ(report.findings.size(), 2U);
  const WeightRelation& weight =
      std::get<mistake::Weights>(report.findings[0].explanation.what).weights.at(0);
  EXPECT_EQ(weight.weight.name, "fc0.weight");
  EXPECT_EQ(weight.kind, WeightRelation::kScaled);
  EXPECT_NEAR(weight.figure, 1.5, 1e-6);
  EXPECT_EQ(report.findings[1].place.module, "act1");
}

TEST(Verdict, AWrongInputIsBlamedAndTheModelIsCleared) {
  const Array input = seeded(0, {4, kWidth});
  const Report report = report_on({Perceptron(), {input}}, {Perceptron(), {times(input, 255)}});
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].place.module, kInputModule);
  EXPECT_EQ(report.findings[0].explanation.cause, Cause::kInputScale);
  EXPECT_TRUE(std::holds_alternative<remark::ModelIsSound>(report.notes.at(0)));
}

TEST(Verdict, AnAllowedCauseIsAWarning) {
  const Report report = report_on({Perceptron()}, {kWrongSlope}, {.allowed_causes = {Cause::kArgument}});
  EXPECT_EQ(report.verdict(), Verdict::kMatch);
  EXPECT_EQ(report.warnings.size(), 1U);
}

TEST(Verdict, ATruncatedTraceIsNoMatch) {
  Model port{Perceptron()};
  port.trace.incomplete = "it was killed";
  const Report report = report_on({Perceptron()}, port);
  EXPECT_EQ(report.verdict(), Verdict::kInconclusive);
  EXPECT_TRUE(has_only<remark::Truncated>(report));
}

TEST(Verdict, AnOutputWithoutValuesIsNoMatch) {
  Model port{Perceptron()};
  port.trace.snapshots.back().pieces.clear();
  const Report report = report_on({Perceptron()}, port);
  EXPECT_EQ(report.verdict(), Verdict::kInconclusive);
  EXPECT_TRUE(has_only<remark::OpenValue>(report));
}

TEST(Verdict, AToleranceReplacesTheJudge) {
  const auto within = [](double atol) {
    return report_on({Perceptron()}, {kWrongSlope}, {.tolerance = Tolerance{atol, 0}});
  };
  EXPECT_EQ(within(100).verdict(), Verdict::kMatch);
  const Report report = within(1e-4);
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].place.module, "act1");
  EXPECT_FALSE(report.findings[0].explanation.proof.has_value());
}

// Blocks of two branches. Each may scale one layer and undo that in the next, or get either step wrong.
Model::Forward tangled(unsigned seed) {
  return [=](Model& model, Tensor x) {
    std::mt19937 random(seed);
    const auto one_in = [&](unsigned count) { return seed != 0 && random() % count == 0; };
    for (unsigned block = 0; block < 4; ++block) {
      std::vector<Tensor> branches;
      for (unsigned branch = 2 * block; branch < 2 * block + 2; ++branch) {
        const std::string name = "branch" + std::to_string(branch);
        const double scale = one_in(2) ? 3 : 1, slope = one_in(12) ? 0.2 : 0.1,
                     undone = one_in(12) ? 2 : scale;
        const Tensor hidden = model.linear(name + ".up", x, times(seeded(2 * branch + 1), scale));
        branches.push_back(model.linear(name + ".down", model.leaky_relu(name + ".act", hidden, slope),
                                        times(seeded(2 * branch + 2), 1 / undone)));
      }
      x = model.binary("", "aten::add", branches[0], branches[1]);
    }
    return x;
  };
}

TEST(Verdict, TheOrderInWhichLinksAreJudgedChangesNothing) {
  const std::vector inputs{seeded(7, {4, kWidth}), seeded(8, {4, kWidth})};
  const Model reference(tangled(0), inputs);
  std::set<Verdict> verdicts;
  std::mt19937 random(1);
  size_t shuffled = 0;
  const auto shuffle = [&](std::vector<size_t>& links) {
    std::ranges::shuffle(links, random);
    shuffled += links.size();
  };
  for (unsigned seed = 1; seed <= 12; ++seed) {
    const Model port(tangled(seed), inputs);
    const Report report = report_on(reference, port);
    verdicts.insert(report.verdict());
    for (int round = 0; round < 3; ++round)
      EXPECT_EQ(to_json(report_on(reference, port, {.order = shuffle})), to_json(report)) << "seed " << seed;
  }
  EXPECT_EQ(verdicts, (std::set{Verdict::kMatch, Verdict::kDiverged}));
  EXPECT_GT(shuffled, 1000U);
}

TEST(Verdict, EachRunAndEachOutputIsAnObligation) {
  const std::vector inputs{seeded(7, {4, kWidth}), seeded(8, {4, kWidth})};
  const auto counts = [](const Report& report) {
    return std::array{report.obligations.agree, report.obligations.differ, report.obligations.open};
  };
  using Counts = std::array<size_t, 3>;
  EXPECT_EQ(counts(report_on({Perceptron(), inputs}, {Perceptron(), inputs})), (Counts{4, 0, 0}));
  EXPECT_EQ(counts(report_on({Perceptron(), inputs}, {kWrongSlope, inputs})), (Counts{2, 2, 0}));
  EXPECT_EQ(counts(report_on({Perceptron(), inputs}, {Perceptron(), {inputs[1]}})), (Counts{2, 0, 1}));
}

TEST(Doubts, EachSaysWhatToDoNext) {
  using namespace remark;
  std::vector<Any> doubts{Failure{},
                          Damage{},
                          Truncated{},
                          MissingRank{},
                          FewerProcesses{},
                          Fork{},
                          UnpairedModel{},
                          Missing{},
                          NoOutput{},
                          Lacking{},
                          More{},
                          OnTensor{OnTensor::kOtherCount},
                          OnTensor{OnTensor::kTooSmall},
                          OnTensor{OnTensor::kNotCompared}};
  for (int reason = OpenValue::kNoCounterpart; reason <= OpenValue::kJump; ++reason)
    doubts.emplace_back(OpenValue{static_cast<OpenValue::Reason>(reason)});
  for (const Any& doubt : doubts)
    EXPECT_TRUE(sentences_of({doubt}, true).at(0).starts_with(sentence_of(doubt) + "; "))
        << sentence_of(doubt);
}

TEST(Causes, EachHasItsId) {
  EXPECT_EQ(kCauseIds.size(), static_cast<size_t>(Cause::kRandom) + 1);
  EXPECT_EQ(id_of(Cause::kWeights), "weights");
  EXPECT_EQ(id_of(Cause::kUnknown), "unknown");
}

}  // namespace
}  // namespace layerdiff
