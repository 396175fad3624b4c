// Ports that share neither names nor operators with their references. They know nothing of layerdiff.
#include <c10/core/InferenceMode.h>

#include <iomanip>
#include <iostream>
#include <sstream>

#include "decoders.h"

namespace ports {
namespace {

constexpr const char* kUsage = "usage: ports gpt2|llama CHECKPOINT_DIR ID,ID,... NEW_TOKENS [FAULT [LAYER]]";

// Prints each new token and its logit.
void complete(const std::vector<std::string>& words) {
  Tokens prompt;
  std::istringstream ids(words[2]);
  for (std::string id; std::getline(ids, id, ',');) prompt.push_back(std::stoll(id));
  std::vector<port::Fault> faults;
  if (words.size() > 4) faults.push_back({.kind = words[4], .where = words.size() > 5 ? words[5] : ""});

  const auto print = [](int64_t token, float logit) {
    std::cout << token << ' ' << std::setprecision(9) << logit << '\n';
  };
  const auto decoder = words[0] == "gpt2" ? complete_with_gpt2 : complete_with_llama;
  decoder(Checkpoint(words[1]), port::Site(faults), prompt, std::stoi(words[3]), print);
  port::require_planted(faults);
}

}  // namespace
}  // namespace ports

int main(int argc, char** argv) try {
  const c10::InferenceMode inference;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() >= 4 && (words[0] == "gpt2" || words[0] == "llama")) {
    ports::complete(words);
  } else {
    throw std::runtime_error(ports::kUsage);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
