// GPT-2 as free functions over plain structs: one sequence, no batch dimension, and a cache allocated once.
#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <limits>

#include "decoders.h"

namespace ports::gpt2 {
namespace {

struct Affine {
  at::Tensor scale, shift;
};

struct Stage {
  port::Site site;
  Affine before_mixing, project_in, project_out, before_widening, widen, narrow;
  at::Tensor past_keys, past_values;  // [heads, kContext, head size]
};

struct Engine {
  int64_t width, heads;
  double epsilon;
  at::Tensor vocabulary, positions, future;
  std::vector<Stage> stages;
  Affine last_norm;
  int64_t filled = 0;
};

Affine read_norm(const Checkpoint& checkpoint, const std::string& name) {
  return {checkpoint.tensor(name + ".weight"), checkpoint.tensor(name + ".bias")};
}

// The checkpoint's matrices are [in, out], and at::linear wants [out, in].
Affine read_dense(const Checkpoint& checkpoint, const std::string& name) {
  return {checkpoint.tensor(name + ".weight").t().contiguous(), checkpoint.tensor(name + ".bias")};
}

Stage read_stage(const Checkpoint& checkpoint, const Engine& engine, int index, const port::Site& site) {
  const std::string prefix = "transformer.h." + std::to_string(index) + ".";
  const std::vector<int64_t> cache{engine.heads, kContext, engine.width / engine.heads};
  Stage stage{.site = site,
              .before_mixing = read_norm(checkpoint, prefix + "ln_1"),
              .project_in = read_dense(checkpoint, prefix + "attn.c_attn"),
              .project_out = site.has("untransposed") ? read_norm(checkpoint, prefix + "attn.c_proj")
                                                      : read_dense(checkpoint, prefix + "attn.c_proj"),
              .before_widening = read_norm(checkpoint, prefix + "ln_2"),
              .widen = read_dense(checkpoint, prefix + "mlp.c_fc"),
              .narrow = read_dense(checkpoint, prefix + "mlp.c_proj"),
              .past_keys = at::zeros(cache),
              .past_values = at::zeros(cache)};
  if (site.has("bias-not-loaded")) stage.widen.shift = at::zeros(stage.widen.shift.sizes());
  if (site.has("norms-exchanged")) std::swap(stage.before_mixing, stage.before_widening);
  return stage;
}

Engine read_engine(const Checkpoint& checkpoint, const port::Site& site) {
  Engine engine{.width = checkpoint.count("n_embd"),
                .heads = checkpoint.count("n_head"),
                .epsilon = checkpoint.number("layer_norm_epsilon"),
                .vocabulary = checkpoint.tensor("transformer.wte.weight"),
                .positions = checkpoint.tensor("transformer.wpe.weight"),
                .future = at::ones({kContext, kContext}, at::kBool).triu(1),
                .last_norm = read_norm(checkpoint, "transformer.ln_f")};
  for (int index = 0; index < checkpoint.count("n_layer"); ++index) {
    engine.stages.push_back(read_stage(checkpoint, engine, index, site / index));
  }
  return engine;
}

at::Tensor standardise(const Engine& engine, const Affine& norm, const at::Tensor& x) {
  return at::layer_norm(x, {engine.width}, norm.scale, norm.shift, engine.epsilon);
}

at::Tensor dense(const Affine& layer, const at::Tensor& x) { return at::linear(x, layer.scale, layer.shift); }

at::Tensor mix_tokens(const Engine& engine, Stage& stage, const at::Tensor& x) {
  const port::Site& site = stage.site;
  const int64_t fresh = x.size(0), head_size = engine.width / engine.heads;
  const bool decoding = engine.filled > 0;

  std::vector<at::Tensor> parts = dense(stage.project_in, x).chunk(3, 1);
  for (at::Tensor& part : parts) {
    part = site.has("split-by-view") ? part.reshape({engine.heads, fresh, head_size})
                                     : part.reshape({fresh, engine.heads, head_size}).permute({1, 0, 2});
  }
  if (site.has("keys-for-values")) std::swap(parts[1], parts[2]);

  const int64_t slot = engine.filled - (decoding && site.has("cache-slot") ? 1 : 0);
  stage.past_keys.narrow(1, slot, fresh).copy_(parts[1]);
  stage.past_values.narrow(1, slot, fresh).copy_(parts[2]);
  const int64_t seen = decoding && site.has("cache-length") ? engine.filled : engine.filled + fresh;

  at::Tensor affinity = parts[0].bmm(stage.past_keys.narrow(1, 0, seen).transpose(1, 2));
  affinity = affinity / std::sqrt(static_cast<double>(site.has("scale-by-width") ? engine.width : head_size));
  if (fresh > 1 && !site.has("no-mask")) {
    const int64_t row = engine.filled + (site.has("mask-diagonal") ? 1 : 0);
    affinity.masked_fill_(engine.future.narrow(0, row, fresh).narrow(1, 0, seen),
                          -std::numeric_limits<float>::infinity());
  }
  at::Tensor mixed =
      affinity.softmax(site.has("softmax-dim") ? 1 : 2).bmm(stage.past_values.narrow(1, 0, seen));
  if (!site.has("merge-by-view")) mixed = mixed.permute({1, 0, 2});
  return dense(stage.project_out, mixed.reshape({fresh, engine.width}));
}

void run_stage(const Engine& engine, Stage& stage, at::Tensor& stream) {
  stream += mix_tokens(engine, stage, standardise(engine, stage.before_mixing, stream));
  const at::Tensor standard = standardise(engine, stage.before_widening, stream);
  if (stage.site.has("residual-after-norm")) stream = standard;
  const at::Tensor wide =
      at::gelu(dense(stage.widen, standard), stage.site.has("exact-gelu") ? "none" : "tanh");
  stream += dense(stage.narrow, wide);
}

at::Tensor embed(const Engine& engine, const Tokens& tokens, int64_t position) {
  return engine.vocabulary.index_select(0, at::tensor(tokens, at::kLong)) +
         engine.positions.narrow(0, position, std::ssize(tokens));
}

at::Tensor score_next(const Engine& engine, const at::Tensor& stream) {
  return engine.vocabulary.mv(standardise(engine, engine.last_norm, stream[-1]));
}

void generate(Engine& engine, const port::Site& site, Tokens pending, int count, const OnToken& emit) {
  engine.filled = 0;
  for (int made = 0; made < count; ++made) {
    at::Tensor stream = embed(engine, pending, site.has("position-restarts") ? 0 : engine.filled);
    for (Stage& stage : engine.stages) run_stage(engine, stage, stream);
    engine.filled += std::ssize(pending);
    const at::Tensor scores = score_next(engine, stream);
    const auto best = scores.argmax().item<int64_t>();
    emit(best, scores[best].item<float>());
    pending = {best};
  }
}

}  // namespace
}  // namespace ports::gpt2

void ports::complete_with_gpt2(const Checkpoint& checkpoint, const port::Site& site, const Tokens& prompt,
                               int count, const OnToken& emit) {
  gpt2::Engine engine = gpt2::read_engine(checkpoint, site);
  gpt2::generate(engine, site, Tokens(4, 0), 1, [](int64_t, float) {});  // warm-up
  gpt2::generate(engine, site, prompt, count, emit);
}
