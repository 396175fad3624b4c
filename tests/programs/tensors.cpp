#include <iostream>

#include "scenario.h"

// Writes one row of a 4 MiB cache at each step, in each of the usual ways.
void run_cache(const Arguments& arguments) {
  torch::Tensor cache = torch::randn({16, 1024, 64}).to(arguments.device());
  for (int64_t step = 0; step < 30; ++step) {
    const torch::Tensor row = ramp({16, 1, 64}, static_cast<double>(step)).to(arguments.device());
    if (step % 3 == 0) cache.narrow(1, step, 1).copy_(row);
    if (step % 3 == 1) cache.index_copy_(1, torch::tensor({step}).to(arguments.device()), row);
    if (step % 3 == 2) cache.index_put_({torch::indexing::Slice(), torch::tensor({step})}, row);
    print_exactly(cache.narrow(1, 0, step + 1).sum(at::IntArrayRef{0, 1}));
  }
}

// One input tensor, refilled behind LibTorch's back before each call. Only one element changes.
void run_camera(const Arguments& arguments) {
  torch::jit::Module model = torch::jit::load(arguments.get("model"));
  const torch::Tensor first = ramp({2, 3, 40, 40}, 0);
  std::vector<float> buffer(first.data_ptr<float>(), first.data_ptr<float>() + first.numel());
  const torch::Tensor frame =
      arguments.has("owned") ? first.clone() : torch::from_blob(buffer.data(), first.sizes());
  for (int call = 0; call < 3; ++call) {
    static_cast<float*>(frame.data_ptr())[1001] = static_cast<float>(10 * call);
    print_exactly(model.forward({frame}));
  }
}

// Copies a result out through the untyped data_ptr(), which is inline and so cannot be seen.
void run_copy_out(const Arguments& arguments) {
  torch::Tensor result =
      torch::jit::load(arguments.get("model")).forward({ramp({2, 3, 40, 40}, 0)}).toTensor();
  if (arguments.has("contiguous")) result = result.contiguous();
  const auto* first = static_cast<const float*>(result.data_ptr());
  std::cout << std::vector<float>(first, first + result.numel())[1] << '\n';
}
