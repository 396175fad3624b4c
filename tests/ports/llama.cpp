// A Llama decoder with fused matrices, and rotary embedding on neighbouring pairs from a table built once.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/full.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <limits>

#include "decoders.h"

namespace ports::llama {
namespace {

struct Dimensions {
  explicit Dimensions(const Checkpoint& checkpoint)
      : dim(checkpoint.count("hidden_size")),
        query_heads(checkpoint.count("num_attention_heads")),
        shared_heads(checkpoint.count("num_key_value_heads")),
        head_dim(dim / query_heads),
        eps(checkpoint.number("rms_norm_eps")),
        theta(checkpoint.number(checkpoint.has("rope_theta") ? "rope_theta" : "rope_parameters/rope_theta")) {
  }

  int64_t dim, query_heads, shared_heads, head_dim;
  double eps, theta;
};

at::Tensor rms_normalise(const at::Tensor& x, const at::Tensor& gain, double eps) {
  return x / ((x * x).sum(-1, /*keepdim=*/true) / x.size(-1) + eps).sqrt() * gain;
}

// Each is [tokens, 1, head_dim / 2].
struct Rotation {
  at::Tensor cosines, sines;

  static Rotation table(int64_t head_dim, double theta) {
    const at::Tensor frequencies = at::pow(theta, at::arange(0, head_dim, 2, at::kDouble) / -head_dim);
    const at::Tensor angles = at::arange(kContext, at::kDouble).outer(frequencies).unsqueeze(1);
    return {angles.cos().to(at::kFloat), angles.sin().to(at::kFloat)};
  }

  Rotation rows(int64_t begin, int64_t end) const {
    return {cosines.slice(0, begin, end), sines.slice(0, begin, end)};
  }

  at::Tensor operator()(const at::Tensor& x) const {
    const at::Tensor pairs = x.unflatten(-1, {-1, 2});
    const at::Tensor real = pairs.select(-1, 0), imaginary = pairs.select(-1, 1);
    return at::stack({real * cosines - imaginary * sines, real * sines + imaginary * cosines}, -1)
        .flatten(-2);
  }
};

// The checkpoint keeps the first halves of a head's pairs, and then the second halves.
at::Tensor interleave_rows(const at::Tensor& matrix, int64_t head_dim) {
  return matrix.view({-1, 2, head_dim / 2, matrix.size(1)}).transpose(1, 2).reshape(matrix.sizes());
}

class Layer {
 public:
  Layer(const Checkpoint& checkpoint, const Dimensions& size, int number, const port::Site& site)
      : size_(size), site_(site), cache_(at::zeros({2, 1, kContext, size.shared_heads, size.head_dim})) {
    const auto read = [&](const std::string& name, int layers_back = 0) {
      return checkpoint.tensor("model.layers." + std::to_string(number - layers_back) + "." + name +
                               ".weight");
    };
    at::Tensor wq = read("self_attn.q_proj"), wk = read("self_attn.k_proj"), wv = read("self_attn.v_proj");
    if (site.has("projections-exchanged")) std::swap(wk, wv);
    if (!site.has("rows-not-interleaved")) {
      wq = interleave_rows(wq, size.head_dim);
      wk = interleave_rows(wk, size.head_dim);
    }
    wqkv_ = at::cat({wq, wk, wv});
    wo_ = read("self_attn.o_proj");
    at::Tensor w1 = read("mlp.gate_proj"), w3 = read("mlp.up_proj");
    if (site.has("gate-for-up")) std::swap(w1, w3);
    w13_ = at::cat({w1, w3});
    w2_ = read("mlp.down_proj", site.has("previous-layer") ? 1 : 0);
    attention_gain_ = read("input_layernorm");
    ffn_gain_ = site.has("gain-used-twice") ? attention_gain_ : read("post_attention_layernorm");
  }

  at::Tensor operator()(const at::Tensor& x, int64_t start, const Rotation& rotate, const at::Tensor& mask) {
    const double eps = site_.has("eps") ? 1e-3 : size_.eps;
    const at::Tensor h = x + attend(rms_normalise(x, attention_gain_, eps), start, rotate, mask);
    const auto halves = rms_normalise(h, ffn_gain_, size_.eps).matmul(w13_.t()).chunk(2, -1);
    return h + (halves[0] * halves[0].sigmoid() * halves[1]).matmul(w2_.t());
  }

 private:
  at::Tensor attend(const at::Tensor& x, int64_t start, const Rotation& rotate, const at::Tensor& mask) {
    const int64_t end = start + x.size(1);
    const auto qkv = x.matmul(wqkv_.t())
                         .unflatten(-1, {-1, size_.head_dim})
                         .split_with_sizes({size_.query_heads, size_.shared_heads, size_.shared_heads}, 2);
    at::Tensor queries = rotate(qkv[0]).transpose(1, 2);
    if (!site_.has("no-scale")) queries = queries * (1 / std::sqrt(static_cast<double>(size_.head_dim)));
    cache_[0].slice(1, start, end).copy_(rotate(qkv[1]));
    cache_[1].slice(1, start, end).copy_(qkv[2]);

    at::Tensor scores = queries.matmul(for_every_head(cache_[0].slice(1, 0, end)).transpose(2, 3));
    if (mask.defined()) scores = scores + mask;
    const at::Tensor output = scores.softmax(-1).matmul(for_every_head(cache_[1].slice(1, 0, end)));
    if (site_.has("cached-before-rotation")) cache_[0].slice(1, start, end).copy_(qkv[1]);
    return output.transpose(1, 2).flatten(2).matmul(wo_.t());
  }

  at::Tensor for_every_head(const at::Tensor& shared) const {
    const int64_t group = size_.query_heads / size_.shared_heads;
    return (site_.has("groups-tiled") ? shared.repeat({1, 1, group, 1}) : shared.repeat_interleave(group, 2))
        .transpose(1, 2);
  }

  Dimensions size_;
  port::Site site_;
  at::Tensor cache_;  // keys and values: [2, batch, kContext, shared heads, head_dim]
  at::Tensor wqkv_, wo_, w13_, w2_, attention_gain_, ffn_gain_;
};

class Transformer {
 public:
  Transformer(const Checkpoint& checkpoint, const port::Site& site)
      : size_(checkpoint),
        rotations_(Rotation::table(size_.head_dim, site.has("rotary-base") ? 10000 : size_.theta)),
        embeddings_(checkpoint.tensor("model.embed_tokens.weight")),
        output_gain_(checkpoint.tensor("model.norm.weight")),
        decode_offset_(site.has("rotary-offset") ? 1 : 0) {
    for (int number = 0; number < checkpoint.count("num_hidden_layers"); ++number) {
      layers_.emplace_back(checkpoint, size_, number, site / number);
    }
  }

  // Takes [batch, tokens] and returns [batch, tokens, vocabulary].
  at::Tensor logits(const at::Tensor& tokens, int64_t start) {
    const int64_t length = tokens.size(1), position = start > 0 ? start + decode_offset_ : 0;
    const Rotation rotate = rotations_.rows(position, position + length);
    at::Tensor mask;
    if (length > 1) {
      mask = at::full({length, start + length}, -std::numeric_limits<float>::infinity()).triu(start + 1);
    }
    at::Tensor h = at::embedding(embeddings_, tokens);
    for (Layer& layer : layers_) h = layer(h, start, rotate, mask);
    return rms_normalise(h, output_gain_, size_.eps).matmul(embeddings_.t());
  }

 private:
  Dimensions size_;
  Rotation rotations_;
  at::Tensor embeddings_, output_gain_;
  int64_t decode_offset_;
  std::vector<Layer> layers_;
};

}  // namespace
}  // namespace ports::llama

void ports::complete_with_llama(const Checkpoint& checkpoint, const port::Site& site, const Tokens& prompt,
                                int count, const OnToken& emit) {
  llama::Transformer transformer(checkpoint, site);
  at::Tensor tokens = at::tensor(prompt, at::kLong).unsqueeze(0);
  for (int64_t start = 0; count > 0; --count) {
    const auto [logit, next] = transformer.logits(tokens, start).select(1, -1).max(-1, /*keepdim=*/true);
    start += tokens.size(1);
    emit(next.item<int64_t>(), logit.item<float>());
    tokens = next;
  }
}
