#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "scenario.h"

void run_threads(const Arguments& arguments) {
  torch::jit::Module model = torch::jit::load(arguments.get("model"));
  std::vector<c10::IValue> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] {
        const torch::NoGradGuard no_grad;
        results[i] = model.forward({ramp({2, 3, 40, 40}, static_cast<double>(i))});
      });
    }
  }
  for (const c10::IValue& result : results) print_exactly(result);
}

// Does what a hook could trip over.
void run_rough_host(const Arguments&) {
  at::set_num_threads(1);  // OpenMP does not survive a fork
  torch::nn::Linear layer(4, 4);
  try {
    layer(ramp({1, 5}, 0));
  } catch (const c10::Error&) {
    std::cout << "threw\n";
  }
  void* unreadable = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::cout << torch::from_blob(unreadable, {32, 32}).t().sizes() << '\n';
  print_exactly(torch::eye(3).to_sparse().mul(2).to_dense());
  std::cout << torch::ones({2}, torch::kMeta).mul(2).sizes() << '\n' << std::flush;
  if (fork() == 0) {
    print_exactly(ramp({4}, 1));
    std::exit(0);
  }
  wait(nullptr);
  print_exactly(layer(ramp({1, 4}, 0)));
  std::exit(3);
}
