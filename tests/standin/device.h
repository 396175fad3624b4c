// A device on PrivateUse1 that stands in for a GPU's asynchrony. It is no GPU.
//
// Its memory exists three times. Tensors point into addresses that the host cannot touch. A kernel computes
// at once in the memory that is "ahead", and a stream's thread later writes its results to the memory in
// which they have "landed". Only that one can be copied to the host.
#pragma once

#include <c10/core/Allocator.h>

#include <functional>

namespace standin {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
constexpr int kStreams = 3;

// The first `tasks` of a stream.
struct Mark {
  int stream = 0;
  uint64_t tasks = 0;
};

int& current_stream();
void enqueue(int stream, std::function<void()> task);
Mark end_of(int stream);
// Throws once the process has begun to exit, as CUDA does.
bool is_reached(Mark mark);
void make_wait(int stream, Mark mark);
// Counted, and it ends a pause.
void wait_on_host(int stream);

c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* address);
void* ahead(const void* address);
void* landed(const void* address);

}  // namespace standin
