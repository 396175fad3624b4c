// The port of recurrent.py.
#include "layers.h"
#include "networks.h"

namespace port {
namespace recurrent {

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kVocabulary = 200;
constexpr int64_t kWidth = 64;
constexpr int64_t kTags = 20;

nn::Sequential make_head(const Site& site) {
  const auto slope = nn::LeakyReLUOptions().negative_slope((site / 1).value("slope", 0.1));
  return nn::Sequential(nn::Linear(kWidth, kWidth), nn::LeakyReLU(slope), nn::Linear(kWidth, kTags));
}

struct Tagger : Network {
  explicit Tagger(const Site& site)
      : site(site),
        embedding(register_module("embedding", nn::Embedding(kVocabulary, kWidth))),
        dropout(add_dropout(*this, site, 0.2)),
        lstm(register_module("lstm", nn::LSTM(nn::LSTMOptions(kWidth, kWidth)
                                                  .num_layers(2)
                                                  .batch_first(!(site / "lstm").has("time-first"))))),
        gru(register_module(
            "gru", nn::GRU(nn::GRUOptions(kWidth, kWidth).batch_first(!(site / "gru").has("time-first"))))),
        norm(register_module("norm", make_layer_norm(site / "norm", kWidth, 1e-5))),
        head(register_module("head", make_head(site / "head"))) {}

  Tensor forward(const std::vector<Tensor>& inputs) override {
    const auto& ids = inputs.at(0);
    auto x = embedding(ids);
    if (ids.eq(0).any().item<bool>()) x = x * ids.ne(0).unsqueeze(-1);
    x = std::get<0>(lstm(dropout(x)));
    x = site.has("repeat") ? x.repeat({1, 2, 1}) : x.repeat_interleave(2, 1);
    x = std::get<0>(gru(x));
    if ((site / "gru").has("extra-relu")) x = torch::relu(x);
    return head->forward(norm(x));
  }

  Site site;
  nn::Embedding embedding;
  nn::Dropout dropout;
  nn::LSTM lstm;
  nn::GRU gru;
  nn::LayerNorm norm;
  nn::Sequential head;
};

}  // namespace recurrent

std::shared_ptr<Network> make_recurrent(const Site& root) {
  return std::make_shared<recurrent::Tagger>(root);
}

}  // namespace port
