#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "scenario.h"

namespace {

c10::IValue call_model(torch::jit::Module& model, double phase) {
  const torch::NoGradGuard no_grad;
  return model.forward({ramp({2, 3, 40, 40}, phase)});
}

int status_of(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

void end_by(const std::string& way) {
  std::cout << std::flush;
  if (way == "exit") std::exit(4);
  if (way == "exit-from-thread") std::jthread([] { std::exit(4); }).join();
  if (way == "_exit") _exit(0);
  if (way == "failed-_exit") _exit(4);
  if (way == "quick_exit") std::quick_exit(0);
  if (way == "pthread_exit") pthread_exit(nullptr);
  if (way == "abort") std::abort();
  if (way == "segv") std::ignore = std::raise(SIGSEGV);
  if (way == "kill") std::ignore = std::raise(SIGKILL);
  if (way == "exec") {
    execl("/nonexistent", "nonexistent", nullptr);
    execlp("echo", "echo", "became", "echo", nullptr);
  }
  if (way == "_exit-from-handler") {
    std::ignore = std::signal(SIGTERM, [](int) { _exit(0); });
    std::ignore = std::raise(SIGTERM);
  }
}

}  // namespace

TORCH_LIBRARY(scenario, library) {
  library.def("end_by(Tensor x, str way) -> Tensor", [](const torch::Tensor& x, const std::string& way) {
    end_by(way);
    return x;
  });
}

void run_threads(const Arguments& arguments) {
  torch::jit::Module model = torch::jit::load(arguments.get("model"));
  std::vector<c10::IValue> results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] { results[i] = call_model(model, static_cast<double>(i)); });
    }
  }
  for (const c10::IValue& result : results) print_exactly(result);
}

// Does what a hook could trip over.
void run_rough_host(const Arguments& arguments) {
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
  const torch::Tensor far_away = torch::tensor({int64_t{1} << 40}).view({1, 1});
  std::cout << torch::_sparse_coo_tensor_unsafe(far_away, torch::ones(1), {3})._nnz() << '\n';
  std::cout << torch::ones({2}, torch::kMeta).mul(2).sizes() << '\n' << std::flush;
  if (!arguments.has("no-fork") && fork() == 0) {
    print_exactly(ramp({4}, 1));
    std::exit(0);
  }
  wait(nullptr);
  print_exactly(layer(ramp({1, 4}, 0)));
  std::exit(3);
}

// The children use no lock of LibTorch's that the busy threads could have held at the fork.
void run_forks(const Arguments&) {
  at::set_num_threads(1);
  const auto work = [](double phase) { return ramp({64}, phase).sum().item<float>(); };
  work(0);
  std::vector<std::jthread> busy(3);
  std::atomic<int> started{0};
  for (std::jthread& thread : busy) {
    thread = std::jthread([&](const std::stop_token& stop) {
      for (int step = 0; !stop.stop_requested(); ++step) {
        work(step);
        if (step == 0) ++started;
      }
    });
  }
  while (started < std::ssize(busy)) std::this_thread::yield();
  for (int round = 0; round < 12; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      std::cout << work(round) << '\n' << std::flush;
      if (round % 2 == 0) _exit(0);
      execl("/bin/true", "true", nullptr);
    }
    std::cout << status_of(child) << '\n' << std::flush;
  }
}

// Calls the model, and then ends in the given way, after the call or `inside` a later operator.
void run_ending(const Arguments& arguments) {
  at::set_num_threads(1);  // or OpenMP's threads would outlive pthread_exit
  torch::jit::Module model = torch::jit::load(arguments.get("model"));
  const c10::IValue result = call_model(model, 0);
  print_exactly(result);
  if (!arguments.has("inside")) return end_by(arguments.get("by"));
  torch::jit::Stack stack{result, arguments.get("by")};
  c10::Dispatcher::singleton().findSchemaOrThrow("scenario::end_by", "").callBoxed(stack);
}

// As a daemon does: closes every descriptor, and gets the same numbers again for files of its own.
void run_daemon(const Arguments& arguments) {
  torch::jit::Module model = torch::jit::load(arguments.get("model"));
  print_exactly(call_model(model, 0));
  closefrom(STDERR_FILENO + 1);
  for (int file = 0; file < 8; ++file) {
    const std::string path = arguments.get("files") + "/own-" + std::to_string(file);
    std::cout << open(path.c_str(), O_WRONLY | O_CREAT, 0600) << '\n';
  }
  print_exactly(call_model(model, 1));
}

// Pages that are never written take no memory.
void run_huge_tensor(const Arguments&) {
  constexpr int64_t kElements = (int64_t{1} << 30) + (1 << 19);
  auto* memory = static_cast<float*>(mmap(nullptr, kElements * sizeof(float), PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  madvise(memory, kElements * sizeof(float), MADV_HUGEPAGE);
  memory[kElements - 2] = 7;
  const torch::Tensor huge = torch::from_blob(memory, {kElements}, [](void*) {});
  print_exactly(huge.sum());
  print_exactly(huge.narrow(0, kElements - 4, 4).neg());
}

void run_training(const Arguments&) {
  const torch::AutoGradMode gradients(true);
  torch::nn::Sequential model(torch::nn::Linear(4, 8), torch::nn::BatchNorm1d(8), torch::nn::Dropout(),
                              torch::nn::Linear(8, 1));
  torch::optim::Adam optimiser(model->parameters());
  for (int step = 0; step < 3; ++step) {
    optimiser.zero_grad();
    const torch::Tensor loss = model->forward(ramp({5, 4}, step)).square().mean();
    loss.backward();
    optimiser.step();
    print_exactly(loss);
  }
}

// For the benchmark.
void run_tiny_operators(const Arguments& arguments) {
  const torch::Tensor step = torch::rand({16});
  for (int call = 0; call < std::stoi(arguments.get("calls")); ++call) {
    torch::Tensor x = torch::rand({1, 16});
    for (int op = 1; op < 1000; ++op) x = x + step;
  }
}
