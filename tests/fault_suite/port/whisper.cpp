// Whisper-tiny's encoder, for two seconds of audio.
#include "layers.h"
#include "networks.h"

namespace port {
namespace whisper {

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kMelBins = 80;
constexpr int64_t kPositions = 100;
constexpr int64_t kWidth = 384;
constexpr int64_t kHeads = 6;
constexpr int kDepth = 4;
constexpr double kEps = 1e-5;

struct Attention : nn::Module {
  explicit Attention(Site site)
      : site(std::move(site)),
        q_proj(register_module("q_proj", nn::Linear(kWidth, kWidth))),
        k_proj(register_module("k_proj", nn::Linear(nn::LinearOptions(kWidth, kWidth).bias(false)))),
        v_proj(register_module("v_proj", nn::Linear(kWidth, kWidth))),
        out_proj(register_module("out_proj", nn::Linear(kWidth, kWidth))) {}

  Tensor forward(const Tensor& x) {
    const auto query = split_heads(site, q_proj(x), kHeads);
    const auto key = split_heads(site, k_proj(x), kHeads);
    const auto value = split_heads(site, v_proj(x), kHeads);
    const auto attended =
        torch::scaled_dot_product_attention(query, key, value, /*attn_mask=*/{}, /*dropout_p=*/0.0,
                                            site.has("causal"), site.value("scale", 0.125));
    return out_proj(merge_heads(site, attended));
  }

  Site site;
  nn::Linear q_proj, k_proj, v_proj, out_proj;
};

struct Layer : nn::Module {
  explicit Layer(const Site& site)
      : site(site),
        attention(register_module("self_attn", std::make_shared<Attention>(site / "self_attn"))),
        attention_norm(register_module("self_attn_layer_norm",
                                       make_layer_norm(site / "self_attn_layer_norm", kWidth, kEps))),
        fc1(register_module("fc1", nn::Linear(kWidth, 4 * kWidth))),
        fc2(register_module("fc2", nn::Linear(4 * kWidth, kWidth))),
        final_norm(
            register_module("final_layer_norm", make_layer_norm(site / "final_layer_norm", kWidth, kEps))) {}

  Tensor forward(const Tensor& x) {
    const auto attended = x + attention->forward(attention_norm(x));
    return add_residual(site, fc2(apply_gelu(site / "activation_fn", fc1(final_norm(attended)))), attended);
  }

  Site site;
  std::shared_ptr<Attention> attention;
  nn::LayerNorm attention_norm;
  nn::Linear fc1, fc2;
  nn::LayerNorm final_norm;
};

struct Encoder : Network {
  explicit Encoder(const Site& site)
      : site(site),
        conv1(register_module("conv1", nn::Conv1d(nn::Conv1dOptions(kMelBins, kWidth, 3).padding(1)))),
        conv2(
            register_module("conv2", nn::Conv1d(nn::Conv1dOptions(kWidth, kWidth, 3).stride(2).padding(1)))),
        positions(register_module("embed_positions", nn::Embedding(kPositions, kWidth))),
        layers(register_module("layers", nn::ModuleList())),
        norm(register_module("layer_norm", make_layer_norm(site / "layer_norm", kWidth, kEps))) {
    for (int index = 0; index < kDepth; ++index)
      layers->push_back(std::make_shared<Layer>(site / "layers" / index));
  }

  Tensor forward(const std::vector<Tensor>& inputs) override {
    auto x = torch::gelu(conv2(torch::gelu(conv1(inputs.at(0)))));
    x = site.has("view-for-permute") ? x.view({x.size(0), -1, kWidth}) : x.transpose(1, 2);
    x = x + positions->weight;
    for (const auto& layer : *layers) x = layer->as<Layer>()->forward(x);
    return (site / "layer_norm").has("skipped") ? x : norm(x);
  }

  Site site;
  nn::Conv1d conv1, conv2;
  nn::Embedding positions;
  nn::ModuleList layers;
  nn::LayerNorm norm;
};

}  // namespace whisper

std::shared_ptr<Network> make_whisper_encoder(const Site& root) {
  return std::make_shared<whisper::Encoder>(root);
}

}  // namespace port
