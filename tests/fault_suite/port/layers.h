// Steps that several networks share, each with the mistakes that can be made in it.
#pragma once

#include <torch/torch.h>

#include "faults.h"

namespace port {

inline torch::nn::LayerNorm make_layer_norm(const Site& site, int64_t width, double eps) {
  return torch::nn::LayerNorm(torch::nn::LayerNormOptions({width}).eps(site.value("eps", eps)));
}

// eval() does not reach a module that its parent never registered.
inline torch::nn::Dropout add_dropout(torch::nn::Module& parent, const Site& parent_site, double rate) {
  torch::nn::Dropout dropout(rate);
  if (!(parent_site / "dropout").has("unregistered")) parent.register_module("dropout", dropout);
  return dropout;
}

inline torch::Tensor apply_relu(const Site& site, const torch::Tensor& x) {
  if (site.has("skipped")) return x;
  return site.has("silu") ? torch::silu(x) : torch::relu(x);
}

inline torch::Tensor apply_gelu(const Site& site, const torch::Tensor& x) {
  if (site.has("skipped")) return x;
  if (site.has("relu")) return torch::relu(x);
  return torch::gelu(x, site.has("tanh-gelu") ? "tanh" : "none");
}

inline torch::Tensor add_residual(const Site& site, const torch::Tensor& branch, const torch::Tensor& skip) {
  return site.has("no-residual") ? branch : branch + skip;
}

// [batch, tokens, width] to [batch, heads, tokens, width / heads]
inline torch::Tensor split_heads(const Site& site, const torch::Tensor& x, int64_t heads) {
  if (site.has("split-by-view")) return x.view({x.size(0), heads, x.size(1), -1});
  return x.view({x.size(0), x.size(1), heads, -1}).permute({0, 2, 1, 3});
}

inline torch::Tensor merge_heads(const Site& site, const torch::Tensor& x) {
  const auto token_major = site.has("merge-by-view") ? x : x.permute({0, 2, 1, 3});
  return token_major.reshape({x.size(0), x.size(2), -1});
}

}  // namespace port
