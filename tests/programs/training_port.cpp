// The port of tests/training/jobs.py. Its arguments are the settings of a Job, and some further mistakes.
#include <fstream>

#include "scenario.h"

namespace training_port {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

// Its backward is `factor` times too large, or with a factor of 0 that of a sigmoid.
struct OwnTanh : torch::autograd::Function<OwnTanh> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& x, double factor) {
    Tensor y = x.tanh();
    context->save_for_backward({y});
    context->saved_data["factor"] = factor;
    return y;
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const Tensor y = context->get_saved_variables()[0];
    const double factor = context->saved_data["factor"].toDouble();
    return {gradients[0] * (factor == 0 ? y * (1 - y) : (1 - y * y) * factor), Tensor()};
  }
};

struct Trainee : nn::Module {
  explicit Trainee(const Arguments& given) : arguments(given) {}
  virtual Tensor forward(Tensor x) = 0;

  double number(const std::string& key, double otherwise = 0) const {
    return arguments.has(key) ? std::stod(arguments.get(key)) : otherwise;
  }

  template <typename Layer>
  Layer add(const std::string& name, Layer layer) {
    for (const auto& parameter : layer->named_parameters())
      all.emplace_back(name + "." + parameter.key(), parameter.value());
    return arguments.get("unregistered") == name ? layer : Layer(register_module(name, layer));
  }

  Tensor run(const std::string& name, auto& layer, const Tensor& x) const {
    const torch::AutoGradMode mode(torch::GradMode::is_enabled() && arguments.get("no_grad") != name);
    const Tensor y = layer(x);
    return arguments.get("detach") == name ? y.detach() : y;
  }

  Tensor squashed(const Tensor& x) const {
    return arguments.has("own_tanh") ? OwnTanh::apply(x, number("own_tanh")) : x.tanh();
  }

  const Arguments& arguments;
  std::vector<std::pair<std::string, Tensor>> all;
};

struct Cnn : Trainee {
  using Trainee::Trainee;
  nn::Conv2d conv = add("conv", nn::Conv2d(nn::Conv2dOptions(2, 6, 3).padding(1)));
  nn::BatchNorm2d norm =
      add("norm", nn::BatchNorm2d(nn::BatchNorm2dOptions(6).momentum(number("norm_momentum", 0.1))));
  nn::Linear hidden = add("hidden", nn::Linear(96, 16)), head = add("head", nn::Linear(16, 5));

  Tensor forward(Tensor x) override {
    x = torch::max_pool2d(run("norm", norm, run("conv", conv, x)).relu(), 2);
    return run("head", head, squashed(run("hidden", hidden, x.flatten(1))));
  }
};

struct Transformer : Trainee {
  using Trainee::Trainee;
  nn::Embedding embedding = add("embedding", nn::Embedding(20, 16));
  nn::LayerNorm norm = add("norm", nn::LayerNorm(nn::LayerNormOptions({16})));
  nn::Linear qkv = add("qkv", nn::Linear(16, 48)), out = add("out", nn::Linear(16, 16));
  nn::Linear hidden = add("hidden", nn::Linear(16, 16)), head = add("head", nn::Linear(16, 5));

  Tensor forward(Tensor x) override {
    x = run("embedding", embedding, x);
    const Tensor heads =
        run("qkv", qkv, run("norm", norm, x)).view({x.size(0), -1, 3, 2, 8}).permute({2, 0, 3, 1, 4});
    const Tensor weights = (heads[0].matmul(heads[1].transpose(-1, -2)) / std::sqrt(8.0)).softmax(-1);
    x = x + run("out", out, weights.matmul(heads[2]).transpose(1, 2).flatten(2));
    return run("head", head, squashed(run("hidden", hidden, x.mean(1))));
  }
};

std::unique_ptr<optim::Optimizer> optimiser_for(const Trainee& net, const std::vector<Tensor>& weights) {
  const std::string rule = net.arguments.get("rule");
  const double lr = net.number("lr"), decay = net.number("weight_decay"), momentum = net.number("momentum"),
               eps = net.number("eps", 1e-8);
  const auto adam = [&](auto options) {
    return options.betas({net.number("beta1", 0.9), net.number("beta2", 0.999)})
        .eps(eps)
        .weight_decay(decay)
        .amsgrad(net.arguments.has("amsgrad"));
  };
  if (rule == "Adam") return std::make_unique<optim::Adam>(weights, adam(optim::AdamOptions(lr)));
  if (rule == "AdamW") return std::make_unique<optim::AdamW>(weights, adam(optim::AdamWOptions(lr)));
  if (rule == "Adagrad")
    return std::make_unique<optim::Adagrad>(weights, optim::AdagradOptions(lr).eps(eps).weight_decay(decay));
  if (rule == "RMSprop") {
    return std::make_unique<optim::RMSprop>(weights, optim::RMSpropOptions(lr)
                                                         .alpha(net.number("alpha", 0.99))
                                                         .eps(eps)
                                                         .momentum(momentum)
                                                         .weight_decay(decay)
                                                         .centered(net.arguments.has("centered")));
  }
  return std::make_unique<optim::SGD>(weights, optim::SGDOptions(lr)
                                                   .momentum(momentum)
                                                   .dampening(net.number("dampening"))
                                                   .weight_decay(decay)
                                                   .nesterov(net.arguments.has("nesterov")));
}

// SGD with momentum, or Adam.
class OwnOptimiser {
 public:
  void step(const Trainee& net, const std::vector<Tensor>& weights, float lr) {
    const torch::NoGradGuard no_grad;
    const auto beta1 = static_cast<float>(net.number("beta1", 0.9)),
               beta2 = static_cast<float>(net.number("beta2", 0.999));
    ++steps_;
    for (size_t i = 0; i < weights.size(); ++i) {
      const Tensor& gradient = weights[i].grad();
      if (i == moments_.size())
        moments_.emplace_back(torch::zeros_like(gradient), torch::zeros_like(gradient));
      auto& [first, second] = moments_[i];
      if (net.arguments.get("rule") == "SGD") {
        first = net.number("momentum") * first + gradient;
        weights[i].sub_(lr * first);
        continue;
      }
      first = beta1 * first + (1 - beta1) * gradient;
      second = beta2 * second + (1 - beta2) * gradient * gradient;
      weights[i].sub_(lr * (first / (1 - std::pow(beta1, steps_))) /
                      ((second / (1 - std::pow(beta2, steps_))).sqrt() + net.number("eps", 1e-8)));
    }
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> moments_;
  int steps_ = 0;
};

void train(Trainee& net, const c10::impl::GenericDict& start) {
  const Arguments& arguments = net.arguments;
  for (const auto& [name, weight] : net.all) weight.copy_(start.at(name).toTensor());
  std::vector<Tensor> weights;
  for (const auto& parameter : net.named_parameters()) {
    if (parameter.key() == arguments.get("frozen")) parameter.value().requires_grad_(false);
    if (parameter.key() != arguments.get("left_out")) weights.push_back(parameter.value());
  }
  const auto optimiser = optimiser_for(net, weights);
  OwnOptimiser own;
  const Tensor inputs = start.at("inputs").toTensor(), labels = start.at("labels").toTensor();
  auto options = nn::functional::CrossEntropyFuncOptions().label_smoothing(net.number("label_smoothing"));
  if (arguments.get("reduction") == "sum") options.reduction(torch::kSum);

  for (int64_t step = 0; step < static_cast<int64_t>(net.number("steps")); ++step) {
    const torch::AutoGradMode with_gradients(true);
    const double lr = net.number("lr") * std::pow(net.number("gamma", 1),
                                                  (step + static_cast<int64_t>(net.number("ahead"))) / 2);
    optimiser->param_groups()[0].options().set_lr(lr);
    if (!arguments.has("no_zero_grad")) optimiser->zero_grad();
    nn::functional::cross_entropy(net.forward(inputs[step]), labels[step], options).backward();
    if (arguments.has("clip_norm")) nn::utils::clip_grad_norm_(weights, net.number("clip_norm"));
    if (arguments.has("clip_value")) nn::utils::clip_grad_value_(weights, net.number("clip_value"));
    if (arguments.has("by_hand")) {
      own.step(net, weights, static_cast<float>(lr));
    } else if (!arguments.has("no_step")) {
      optimiser->step();
    }
  }
  for (const auto& [name, weight] : net.all) print_exactly(weight);
}

}  // namespace
}  // namespace training_port

void run_training_port(const Arguments& arguments) {
  using namespace training_port;
  std::ifstream file(arguments.get("start"), std::ios::binary);
  const auto start = torch::pickle_load({std::istreambuf_iterator<char>(file), {}}).toGenericDict();
  const auto net = arguments.get("model") == "cnn"
                       ? std::shared_ptr<Trainee>(std::make_shared<Cnn>(arguments))
                       : std::make_shared<Transformer>(arguments);
  train(*net, start);
}
