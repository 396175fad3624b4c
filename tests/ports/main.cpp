// Ports that share neither names nor operators with their references. They know nothing of layerdiff.
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <iomanip>
#include <iostream>
#include <sstream>

#include "classifiers.h"
#include "decoders.h"

namespace ports {
namespace {

constexpr const char* kUsage =
    "usage: ports gpt2|llama CHECKPOINT_DIR ID,ID,... NEW_TOKENS [FAULT [LAYER]]\n"
    "       ports script|optimised|nnc|onednn|aoti MODEL INPUT.safetensors CALLS";

void print(int64_t choice, float logit) {
  std::cout << choice << ' ' << std::setprecision(9) << logit << '\n';
}

// Prints each new token and its logit.
void complete(const std::vector<std::string>& words) {
  Tokens prompt;
  std::istringstream ids(words[2]);
  for (std::string id; std::getline(ids, id, ',');) prompt.push_back(std::stoll(id));
  std::vector<port::Fault> faults;
  if (words.size() > 4) faults.push_back({.kind = words[4], .where = words.size() > 5 ? words[5] : ""});

  const auto decoder = words[0] == "gpt2" ? complete_with_gpt2 : complete_with_llama;
  decoder(Checkpoint(words[1]), port::Site(faults), prompt, std::stoi(words[3]), print);
  port::require_planted(faults);
}

// Prints the best class and its logit, for each call.
void classify(const std::vector<std::string>& words) {
  const Classifier classifier = load_classifier(words[0], words[1]);
  const port::TensorFile file(words[2]);
  const at::Tensor batch = at::from_blob(file.at("batch").bytes.data(), file.at("batch").shape).clone();
  for (int calls = std::stoi(words[3]); calls > 0; --calls) {
    const auto [logit, label] = classifier(batch).max(1);
    print(label.item<int64_t>(), logit.item<float>());
  }
}

}  // namespace
}  // namespace ports

int main(int argc, char** argv) try {
  const c10::InferenceMode inference;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() >= 4 && (words[0] == "gpt2" || words[0] == "llama")) {
    ports::complete(words);
  } else if (words.size() == 4) {
    ports::classify(words);
  } else {
    throw std::runtime_error(ports::kUsage);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
