#include "tests/unit/built_program.h"

namespace layerdiff {
namespace {

struct Judged : Aligned {
  Judged(const Model& reference_model, const Model& candidate_model)
      : Aligned(reference_model, candidate_model) {
    assessment.judge_links();
  }

  Names with_status(Status status) const {
    Names modules;
    for (size_t link = 0; link < alignment.links.size(); ++link) {
      if (assessment.judgement(link).status == status) modules.push_back(module_of(alignment.links[link]));
    }
    return modules;
  }

  size_t link_at(const std::string& module) const {
    return std::ranges::find(alignment.links, module, [&](const Link& link) { return module_of(link); }) -
           alignment.links.begin();
  }
  const Judgement& at(const std::string& module) const { return assessment.judgement(link_at(module)); }

  SmallEngine engine;
  LazyEngine lazy{&engine};
  Assessment assessment{Bench{pair, alignment, lazy}};
};

// The result of `name` is recorded as `factor` times its input.
Model scaled_by(const std::string& name, double factor) {
  return {[=](Model& model, const Tensor& x) {
    const Tensor hidden = model.linear("in", x, seeded(1));
    model.give(times(model.values(hidden), factor));
    return model.linear("out", model.binary("odd", name, hidden, 1.0), seeded(2));
  }};
}

TEST(Judge, ReplaysNothingWhereTheBitsAreEqual) {
  const Judged judged({Perceptron()}, {Perceptron()});
  EXPECT_EQ(judged.with_status(Status::kAgrees).size(), judged.alignment.links.size());
  EXPECT_EQ(judged.engine.names_run, Names());
}

TEST(Judge, TakesOtherStepsWithTheSameMeaningForRounding) {
  const Judged judged({with_silu}, {with_silu_written_out});
  EXPECT_GT(judged.assessment.metrics(judged.link_at("act")).value_or(Metrics()).max_abs, 0);
  EXPECT_EQ(judged.with_status(Status::kAgrees).size(), judged.alignment.links.size());
  EXPECT_EQ(std::ranges::count(judged.engine.names_run, "aten::silu"), 1);
}

TEST(Judge, CutsARegionAtTheLinksBeforeIt) {
  const Judged judged({with_silu}, {with_silu_written_out});
  const Regions regions = judged.assessment.regions(judged.link_at("act"));
  EXPECT_EQ(regions.reference.steps, std::vector{1});
  EXPECT_EQ(regions.candidate.steps, (std::vector{1, 2}));
  EXPECT_EQ(regions.frontier_links(), LinkSet{judged.link_at("in")});
}

TEST(Judge, BlamesTheSourceOfAnErrorAndNotThoseThatInheritIt) {
  const Judged judged({Perceptron()}, {Perceptron{.slopes = {0.2, 0.1}}});
  EXPECT_EQ(judged.with_status(Status::kDiffers), Names{"act0"});
  EXPECT_GT(judged.assessment.metrics(judged.link_at("fc2")).value_or(Metrics()).deviation, 0.01);
}

TEST(Judge, SeesASmallMistakeBehindALargeOne) {
  const Judged judged({Perceptron()}, {Perceptron{.slopes = {0.5, 0.1001}}});
  EXPECT_EQ(judged.with_status(Status::kDiffers), (Names{"act0", "act1"}));
}

TEST(Judge, DropsADifferenceThatALaterLayerUndoes) {
  const Judged judged({Perceptron()}, {Perceptron{.scales = {3, 1.0 / 3, 1}}});
  EXPECT_EQ(judged.with_status(Status::kDiffers), Names());
  EXPECT_EQ(judged.with_status(Status::kDropped), (Names{"fc0", "act0"}));
  EXPECT_EQ(judged.assessment.healed_count(), 1U);
}

TEST(Judge, KeepsADifferenceThatIsOnlyPartlyUndone) {
  EXPECT_NE(Judged({Perceptron()}, {Perceptron{.scales = {3, 0.333, 1}}}).with_status(Status::kDiffers),
            Names());
}

TEST(Judge, HoldsAKernelToItsAllowance) {
  const double allowed = kKernelEpsilons * kFloat32Epsilon;
  EXPECT_EQ(Judged(scaled_by("aten::mul", 1), scaled_by("aten::mul", 1 + allowed / 2)).at("odd").status,
            Status::kAgrees);
  const Judged judged(scaled_by("aten::mul", 1), scaled_by("aten::mul", 1 + allowed * 2));
  EXPECT_EQ(judged.with_status(Status::kDiffers), Names{"odd"});
  EXPECT_TRUE(judged.at("odd").kernel_at_fault);
}

TEST(Judge, NeverRunsAnOperatorThatMayHaveSideEffects) {
  const Judged judged(scaled_by("custom::scale", 2), scaled_by("custom::scale", 3));
  EXPECT_EQ(judged.with_status(Status::kDiffers), Names{"odd"});
  EXPECT_TRUE(judged.at("odd").by_growth);
  EXPECT_EQ(judged.at("odd").obstacle.value_or(Obstacle()).kind, Obstacle::kImpure);
  EXPECT_EQ(std::ranges::count(judged.engine.names_run, "custom::scale"), 0);
}

TEST(Judge, TakesATieThatRoundingDecidesForNoFault) {
  const auto best_of = [](size_t winner) {
    return Model([=](Model& model, const Tensor& x) {
      const Tensor scores = model.linear("fc", x, seeded(1));
      const Array tied = mapped(model.values(scores), [](double) { return 1.0; });
      doubles(tied)[winner] += kFloat32Epsilon;
      const Tensor zeros = model.binary("zero", "aten::mul", scores, 0.0);
      model.give(tied);
      return model.unary("best", "aten::argmax", model.binary("one", "aten::add", zeros, 1.0));
    });
  };
  const Judged judged(best_of(1), best_of(2));
  EXPECT_EQ(judged.with_status(Status::kDiffers), Names());
  EXPECT_TRUE(judged.at("best").flipped);
}

TEST(Allowance, AddsStepsInQuadratureAndFollowsTheDtype) {
  const Program program(Model(Perceptron()).trace);
  const Precision single = precision_of(DType::kFloat32), brain = precision_of(DType::kBFloat16);
  const Region one{.steps = {0}}, four{.steps = {0, 1, 2, 3}};
  EXPECT_EQ(kernel_allowance(program, one, single), 256 * 0x1p-23);
  EXPECT_EQ(kernel_allowance(program, four, single), 512 * 0x1p-23);
  EXPECT_EQ(kernel_allowance(program, one, brain), 4 * 0x1p-7);
  EXPECT_EQ(kernel_allowance(program, four, precision_of(DType::kFloat8E5M2)), 0.25);
}

}  // namespace
}  // namespace layerdiff
