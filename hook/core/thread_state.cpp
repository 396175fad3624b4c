#include "hook/core/thread_state.h"

#include <pthread.h>

namespace layerdiff {

// Not a thread_local object: operators can run after those are destroyed.
ThreadState& this_thread() {
  thread_local ThreadState* state = nullptr;
  if (state != nullptr) return *state;
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void* dying) {
      state = nullptr;
      delete static_cast<ThreadState*>(dying);
    });
    return created;
  }();
  state = new ThreadState;
  pthread_setspecific(key, state);
  return *state;
}

}  // namespace layerdiff
