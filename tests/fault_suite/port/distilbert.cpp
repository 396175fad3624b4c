// DistilBERT. The reference calls scaled_dot_product_attention; this port writes attention out by hand.
#include <limits>

#include "layers.h"
#include "networks.h"

namespace port {
namespace distilbert {

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kVocabulary = 30522;
constexpr int64_t kPositions = 512;
constexpr int64_t kWidth = 768;
constexpr int64_t kHeads = 12;
constexpr int kDepth = 6;
constexpr double kEps = 1e-12;
constexpr double kDropout = 0.1;
constexpr double kMasked = -std::numeric_limits<double>::infinity();

struct Embeddings : nn::Module {
  explicit Embeddings(const Site& site)
      : site(site),
        words(register_module("word_embeddings", nn::Embedding(kVocabulary, kWidth))),
        positions(register_module("position_embeddings", nn::Embedding(kPositions, kWidth))),
        norm(register_module("LayerNorm", make_layer_norm(site / "LayerNorm", kWidth, kEps))),
        dropout(add_dropout(*this, site, kDropout)) {}

  Tensor forward(const Tensor& ids) {
    const auto embedded = words(ids);
    const auto first = site.value<int64_t>("position-offset", 0);
    const auto position_ids =
        torch::arange(first, first + ids.size(1), ids.options().dtype(torch::kLong)).unsqueeze(0);
    return dropout(norm(embedded + positions(position_ids)));
  }

  Site site;
  nn::Embedding words, positions;
  nn::LayerNorm norm;
  nn::Dropout dropout;
};

struct Attention : nn::Module {
  explicit Attention(Site site)
      : site(std::move(site)),
        q_lin(register_module("q_lin", nn::Linear(kWidth, kWidth))),
        k_lin(register_module("k_lin", nn::Linear(kWidth, kWidth))),
        v_lin(register_module("v_lin", nn::Linear(kWidth, kWidth))),
        out_lin(register_module("out_lin", nn::Linear(kWidth, kWidth))) {}

  Tensor forward(const Tensor& x, const Tensor& mask) {
    const auto query = split_heads(site, q_lin(x), kHeads);
    const auto key = split_heads(site, k_lin(x), kHeads);
    const auto value = split_heads(site, v_lin(x), kHeads);
    auto scores = torch::matmul(query * site.value("scale", 0.125), key.transpose(2, 3));
    const auto padding = mask.eq(0).view({mask.size(0), 1, 1, -1});
    // 0 * -inf is NaN, so the additive form spoils every token that is not padding.
    scores = site.has("mask-times-infinity") ? scores + padding.to(scores.dtype()) * kMasked
                                             : scores.masked_fill(padding, kMasked);
    return out_lin(merge_heads(site, torch::matmul(scores.softmax(-1), value)));
  }

  Site site;
  nn::Linear q_lin, k_lin, v_lin, out_lin;
};

struct FeedForward : nn::Module {
  explicit FeedForward(const Site& site)
      : site(site),
        lin1(register_module("lin1", nn::Linear(kWidth, 4 * kWidth))),
        lin2(register_module("lin2", nn::Linear(4 * kWidth, kWidth))),
        dropout(add_dropout(*this, site, kDropout)) {}

  Tensor forward(const Tensor& x) { return dropout(lin2(apply_gelu(site / "activation", lin1(x)))); }

  Site site;
  nn::Linear lin1, lin2;
  nn::Dropout dropout;
};

struct Block : nn::Module {
  explicit Block(const Site& site)
      : site(site),
        attention(register_module("attention", std::make_shared<Attention>(site / "attention"))),
        attention_norm(
            register_module("sa_layer_norm", make_layer_norm(site / "sa_layer_norm", kWidth, kEps))),
        ffn(register_module("ffn", std::make_shared<FeedForward>(site / "ffn"))),
        output_norm(register_module("output_layer_norm",
                                    make_layer_norm(site / "output_layer_norm", kWidth, kEps))) {}

  Tensor forward(const Tensor& x, const Tensor& mask) {
    const auto attended = attention_norm(attention->forward(x, mask) + x);
    return output_norm(add_residual(site, ffn->forward(attended), attended));
  }

  Site site;
  std::shared_ptr<Attention> attention;
  nn::LayerNorm attention_norm;
  std::shared_ptr<FeedForward> ffn;
  nn::LayerNorm output_norm;
};

struct Transformer : nn::Module {
  explicit Transformer(const Site& site) : blocks(register_module("layer", nn::ModuleList())) {
    for (int index = 0; index < kDepth; ++index)
      blocks->push_back(std::make_shared<Block>(site / "layer" / index));
  }

  Tensor forward(Tensor x, const Tensor& mask) {
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x, mask);
    return x;
  }

  nn::ModuleList blocks;
};

struct DistilBert : Network {
  explicit DistilBert(const Site& site)
      : embeddings(register_module("embeddings", std::make_shared<Embeddings>(site / "embeddings"))),
        transformer(register_module("transformer", std::make_shared<Transformer>(site / "transformer"))) {}

  Tensor forward(const std::vector<Tensor>& inputs) override {
    return transformer->forward(embeddings->forward(inputs.at(0)), inputs.at(1));
  }

  std::shared_ptr<Embeddings> embeddings;
  std::shared_ptr<Transformer> transformer;
};

}  // namespace distilbert

std::shared_ptr<Network> make_distilbert(const Site& root) {
  return std::make_shared<distilbert::DistilBert>(root);
}

}  // namespace port
