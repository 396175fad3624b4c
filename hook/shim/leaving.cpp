// Defines the libc functions that leave a program without running its exit handlers, so that what is still
// in memory reaches the trace first. Forked workers end this way, and launchers call exec.
#include <alloca.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>

#include "hook/shim/forwarding.h"

namespace layerdiff {
namespace {

// They are called from signal handlers and after vfork, where dlsym is unsafe, so they are found before main.
template <typename Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  Function* find() {
    if (function_ == nullptr) function_ = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return function_;
  }

  auto leave(intptr_t status, auto... arguments) {
    if (const Around around = if_attached()) {
      Word word = reinterpret_cast<Word>(status);  // NOLINT(performance-no-int-to-ptr)
      const int saved = errno;
      around(Interposed::kLeaving, &word, [](void*) -> Word { return nullptr; }, nullptr);
      errno = saved;
    }
    return find()(arguments...);
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

using Words = char* const*;
constinit Next<void(int)> next_exit("_exit"), next_quick_exit("quick_exit");
constinit Next<int(const char*, Words, Words)> next_execve("execve"), next_execvpe("execvpe");
constinit Next<int(const char*, Words)> next_execv("execv"), next_execvp("execvp");
constinit Next<int(int, Words, Words)> next_fexecve("fexecve");

[[gnu::constructor]] void find_all() {
  const int saved = errno;
  [](auto&... next) { (next.find(), ...); }(next_exit, next_quick_exit, next_execve, next_execvpe, next_execv,
                                            next_execvp, next_fexecve);
  errno = saved;
}

// Calls `execute` with the listed words as an array. `rest` is then just past the null that ends them.
int with_array(const char* first, va_list& rest, auto execute) {
  va_list counting;
  va_copy(counting, rest);
  size_t count = 0;
  for (const char* word = first; word != nullptr; word = va_arg(counting, const char*)) ++count;
  va_end(counting);
  auto** words = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (size_t i = 1; i <= count; ++i) words[i] = va_arg(rest, char*);
  return execute(words);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl50-cpp,
// readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void _exit(int status) {
  next_exit.leave(status, status);
  __builtin_unreachable();
}

void _Exit(int status) noexcept {
  next_exit.leave(status, status);
  __builtin_unreachable();
}

void quick_exit(int status) noexcept {
  next_quick_exit.leave(status, status);
  __builtin_unreachable();
}

int execve(const char* path, Words words, Words variables) noexcept {
  return next_execve.leave(0, path, words, variables);
}
int execvpe(const char* file, Words words, Words variables) noexcept {
  return next_execvpe.leave(0, file, words, variables);
}
int fexecve(int file, Words words, Words variables) noexcept {
  return next_fexecve.leave(0, file, words, variables);
}
int execv(const char* path, Words words) noexcept { return next_execv.leave(0, path, words); }
int execvp(const char* file, Words words) noexcept { return next_execvp.leave(0, file, words); }

#define LAYERDIFF_LISTED(name, call)                                               \
  int name(const char* path, const char* first, ...) noexcept {                    \
    va_list rest;                                                                  \
    va_start(rest, first);                                                         \
    const int result = with_array(first, rest, [&](Words words) { return call; }); \
    va_end(rest);                                                                  \
    return result;                                                                 \
  }
LAYERDIFF_LISTED(execl, next_execv.leave(0, path, words))
LAYERDIFF_LISTED(execlp, next_execvp.leave(0, path, words))
LAYERDIFF_LISTED(execle, next_execve.leave(0, path, words, va_arg(rest, Words)))

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier, cert-dcl50-cpp,
// readability-inconsistent-declaration-parameter-name)

}  // namespace layerdiff
