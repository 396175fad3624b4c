#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "device.h"

namespace standin {
namespace {

// A host that waits for a paused device in some way that it cannot see would otherwise hang.
constexpr auto kLongestPause = std::chrono::seconds(20);

struct Stream {
  std::deque<std::function<void()>> tasks;
  uint64_t finished = 0;
  std::minstd_rand delays;
  std::thread worker;
};

struct Streams {
  std::mutex mutex;
  std::condition_variable changed;
  std::array<Stream, kStreams> all;
  int longest_delay = 0;  // microseconds
  int host_waits = 0;
  bool is_paused = false, is_unloaded = false;

  void work(Stream& stream) {
    const at::DisableRecordFunctionGuard unobserved;
    const c10::InferenceMode no_autograd;
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_unloaded || !stream.tasks.empty(); });
      if (!changed.wait_for(lock, kLongestPause, [&] { return is_unloaded || !is_paused; })) end_pause();
      if (is_unloaded) return;
      std::function<void()> task = std::move(stream.tasks.front());
      const bool is_late = longest_delay > 0 && stream.delays() % 8 == 0;
      const std::chrono::microseconds delay(is_late ? stream.delays() % longest_delay : 0);
      lock.unlock();
      std::this_thread::sleep_for(delay);
      std::exchange(task, nullptr)();
      lock.lock();
      stream.tasks.pop_front();
      ++stream.finished;
      changed.notify_all();
    }
  }

  void wait_for(Mark mark) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return is_unloaded || all.at(mark.stream).finished >= mark.tasks; });
  }

  void end_pause() {
    ++host_waits;
    is_paused = false;
    changed.notify_all();
  }

  // What is pending never runs.
  void unload() {
    {
      const std::scoped_lock lock(mutex);
      is_unloaded = true;
    }
    changed.notify_all();
    for (Stream& stream : all) stream.worker.join();
  }
};

// It starts on first use and registers its exit handler then, as CUDA does.
Streams& streams() {
  static Streams* const started = [] {
    auto* made = new Streams;
    for (Stream& stream : made->all) stream.worker = std::thread(&Streams::work, made, std::ref(stream));
    std::ignore = std::atexit([] { streams().unload(); });
    return made;
  }();
  return *started;
}

}  // namespace

int& current_stream() {
  thread_local int stream = 0;
  return stream;
}

void enqueue(int stream, std::function<void()> task) {
  const std::scoped_lock lock(streams().mutex);
  streams().all.at(stream).tasks.push_back(std::move(task));
  streams().changed.notify_all();
}

Mark end_of(int stream) {
  const std::scoped_lock lock(streams().mutex);
  return {stream, streams().all.at(stream).finished + streams().all.at(stream).tasks.size()};
}

bool is_reached(Mark mark) {
  const std::scoped_lock lock(streams().mutex);
  TORCH_CHECK(!streams().is_unloaded, "driver shutting down");
  return streams().all.at(mark.stream).finished >= mark.tasks;
}

void make_wait(int stream, Mark mark) {
  enqueue(stream, [mark] { streams().wait_for(mark); });
}

void wait_on_host(int stream) {
  {
    const std::scoped_lock lock(streams().mutex);
    streams().end_pause();
  }
  streams().wait_for(end_of(stream));
}

// For the tests' own programs. Their waits do not pass through LibTorch, so all that do are the hook's.
extern "C" {

void standin_use_stream(int stream) { current_stream() = stream; }
void standin_wait_for_stream(int other) { make_wait(current_stream(), end_of(other)); }

void standin_synchronize() {
  for (int stream = 0; stream < kStreams; ++stream) streams().wait_for(end_of(stream));
}

void standin_stall(int milliseconds) {
  enqueue(current_stream(), [=] { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); });
}

void standin_delay(int seed, int longest_microseconds) {
  const std::scoped_lock lock(streams().mutex);
  streams().longest_delay = longest_microseconds;
  for (int stream = 0; stream < kStreams; ++stream)
    streams().all.at(stream).delays.seed(seed * kStreams + stream + 1);
}

void standin_pause(bool is_paused) {
  const std::scoped_lock lock(streams().mutex);
  streams().is_paused = is_paused;
  streams().changed.notify_all();
}

int standin_host_waits() {
  const std::scoped_lock lock(streams().mutex);
  return streams().host_waits;
}

}  // extern "C"

}  // namespace standin
