// ViT-B/16 with its ImageNet head, attention written out by hand.
#include "layers.h"
#include "networks.h"

namespace port {
namespace vit {

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kWidth = 768;
constexpr int64_t kHeads = 12;
constexpr int64_t kPatch = 16;
constexpr int64_t kTokens = 197;
constexpr int kDepth = 12;
constexpr double kEps = 1e-12;

struct PatchEmbeddings : nn::Module {
  explicit PatchEmbeddings(Site site)
      : site(std::move(site)),
        projection(
            register_module("projection", nn::Conv2d(nn::Conv2dOptions(3, kWidth, kPatch).stride(kPatch)))) {}

  Tensor forward(const Tensor& image) {
    const auto patches = projection(image);
    if (site.has("view-for-permute")) return patches.reshape({image.size(0), -1, kWidth});
    return patches.flatten(2).transpose(1, 2);
  }

  Site site;
  nn::Conv2d projection;
};

struct Embeddings : nn::Module {
  explicit Embeddings(const Site& site)
      : cls_token(register_parameter("cls_token", torch::zeros({1, 1, kWidth}))),
        positions(register_parameter("position_embeddings", torch::zeros({1, kTokens, kWidth}))),
        patches(register_module("patch_embeddings",
                                std::make_shared<PatchEmbeddings>(site / "patch_embeddings"))) {}

  Tensor forward(const Tensor& image) {
    const auto tokens = patches->forward(image);
    return torch::cat({cls_token.expand({image.size(0), -1, -1}), tokens}, 1) + positions;
  }

  Tensor cls_token;
  Tensor positions;
  std::shared_ptr<PatchEmbeddings> patches;
};

struct Attention : nn::Module {
  explicit Attention(Site site)
      : site(std::move(site)),
        q_proj(register_module("q_proj", nn::Linear(kWidth, kWidth))),
        k_proj(register_module("k_proj", nn::Linear(kWidth, kWidth))),
        v_proj(register_module("v_proj", nn::Linear(kWidth, kWidth))),
        o_proj(register_module("o_proj", nn::Linear(kWidth, kWidth))) {}

  Tensor forward(const Tensor& x) {
    const auto query = split_heads(site, q_proj(x), kHeads);
    const auto key = split_heads(site, k_proj(x), kHeads);
    const auto value = split_heads(site, v_proj(x), kHeads);
    const auto scores = torch::matmul(query, key.transpose(-2, -1)) * site.value("scale", 0.125);
    const auto weights = torch::softmax(scores, site.value("dim", -1));
    return o_proj(merge_heads(site, torch::matmul(weights, value)));
  }

  Site site;
  nn::Linear q_proj, k_proj, v_proj, o_proj;
};

struct Mlp : nn::Module {
  explicit Mlp(Site site)
      : site(std::move(site)),
        fc1(register_module("fc1", nn::Linear(kWidth, 4 * kWidth))),
        fc2(register_module("fc2", nn::Linear(4 * kWidth, kWidth))) {}

  Tensor forward(const Tensor& x) { return fc2(apply_gelu(site / "activation_fn", fc1(x))); }

  Site site;
  nn::Linear fc1, fc2;
};

struct Layer : nn::Module {
  explicit Layer(const Site& site)
      : site(site),
        attention(register_module("attention", std::make_shared<Attention>(site / "attention"))),
        before(register_module("layernorm_before", make_layer_norm(site / "layernorm_before", kWidth, kEps))),
        after(register_module("layernorm_after", make_layer_norm(site / "layernorm_after", kWidth, kEps))),
        mlp(register_module("mlp", std::make_shared<Mlp>(site / "mlp"))) {}

  Tensor forward(const Tensor& x) {
    const auto attended = attention->forward(before(x)) + x;
    return add_residual(site, mlp->forward(after(attended)), attended);
  }

  Site site;
  std::shared_ptr<Attention> attention;
  nn::LayerNorm before, after;
  std::shared_ptr<Mlp> mlp;
};

struct Backbone : nn::Module {
  explicit Backbone(const Site& site)
      : embeddings(register_module("embeddings", std::make_shared<Embeddings>(site / "embeddings"))),
        layers(register_module("layers", nn::ModuleList())),
        layernorm(register_module("layernorm", make_layer_norm(site / "layernorm", kWidth, kEps))) {
    for (int index = 0; index < kDepth; ++index)
      layers->push_back(std::make_shared<Layer>(site / "layers" / index));
  }

  Tensor forward(const Tensor& image) {
    auto x = embeddings->forward(image);
    for (const auto& layer : *layers) x = layer->as<Layer>()->forward(x);
    return layernorm(x);
  }

  std::shared_ptr<Embeddings> embeddings;
  nn::ModuleList layers;
  nn::LayerNorm layernorm;
};

struct Classifier : Network {
  explicit Classifier(const Site& site)
      : vit(register_module("vit", std::make_shared<Backbone>(site / "vit"))),
        classifier(register_module("classifier", nn::Linear(kWidth, 1000))) {}

  Tensor forward(const std::vector<Tensor>& inputs) override {
    return classifier(vit->forward(inputs.at(0)).select(1, 0));
  }

  std::shared_ptr<Backbone> vit;
  nn::Linear classifier;
};

}  // namespace vit

std::shared_ptr<Network> make_vit(const Site& root) { return std::make_shared<vit::Classifier>(root); }

}  // namespace port
