// host MODEL [WAY...] runs a model on sines of the shapes [2,3,8] to [2,6,8], and prints every bit of the
// results.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <fstream>
#include <set>
#include <thread>

const OrtApiBase* api_base();

namespace {

constexpr int kCalls = 4;
std::set<std::string, std::less<>> ways;

Ort::Session open_session(const Ort::Env& environment, const char* path) {
  if (!ways.contains("memory"))
    return {environment, path,
            ways.contains("no-options") ? Ort::SessionOptions(nullptr) : Ort::SessionOptions()};
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  return {environment, bytes.data(), bytes.size(), Ort::SessionOptions()};
}

std::vector<float> call(Ort::Session& session, int number) {
  const std::vector<int64_t> shape{2, 3 + number, 8};
  std::vector<float> values(shape[0] * shape[1] * shape[2]);
  for (size_t at = 0; at < values.size(); ++at)
    values[at] = static_cast<float>(std::sin(static_cast<double>(at + number)));
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto wrapped = [&] {
    return Ort::Value::CreateTensor(memory, values.data(), values.size(), shape.data(), shape.size());
  };
  const char *input = "x", *output = "y";
  std::vector<Ort::Value> results;
  if (ways.contains("binding") || ways.contains("in-place")) {
    Ort::IoBinding binding(session);
    binding.BindInput(input, wrapped());
    ways.contains("in-place") ? binding.BindOutput(output, wrapped()) : binding.BindOutput(output, memory);
    session.Run(Ort::RunOptions(), binding);
    results = binding.GetOutputValues();
  } else {
    const Ort::Value given = wrapped();
    results = session.Run(Ort::RunOptions(), &input, &given, 1, &output, 1);
  }
  const auto* first = results[0].GetTensorData<float>();
  return {first, first + results[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

}  // namespace

int main(int count, char** words) try {
  ways.insert(words + 2, words + count);
  Ort::InitApi(api_base()->GetApi(ORT_API_VERSION));
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  Ort::Session shared = open_session(environment, words[1]);
  if (int status = 0; ways.contains("fork") && ::fork() > 0) {
    ::wait(&status);
    return status;
  }
  std::vector<std::vector<float>> results(kCalls);
  std::vector<std::jthread> threads;
  for (int number = 0; number < kCalls; ++number) {
    const auto work = [&, number] {
      Ort::Session own =
          ways.contains("sessions") ? open_session(environment, words[1]) : Ort::Session(nullptr);
      results[number] = call(own ? own : shared, number);
    };
    ways.contains("threads") ? void(threads.emplace_back(work)) : work();
  }
  threads.clear();
  for (const std::vector<float>& result : results) {
    for (const float value : result) std::printf("%a ", value);
  }
  std::fflush(stdout);
  if (ways.contains("_exit") || ways.contains("fork")) ::_exit(0);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 3;
}

// For a program that has this as its plugin.
extern "C" [[gnu::visibility("default")]] int host_main(int count, char** words)
    __attribute__((alias("main")));
