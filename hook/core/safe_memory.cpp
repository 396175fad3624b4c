#include "hook/core/safe_memory.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace layerdiff {
namespace {

constexpr uintptr_t kPage = 4096;
constexpr size_t kLongestString = 1024;

iovec remote(uintptr_t address, size_t size) {
  return {reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
}

ssize_t read_pieces(std::span<const iovec> pieces, void* into, size_t size) {
  const iovec local{into, size};
  return ::process_vm_readv(::getpid(), &local, 1, pieces.data(), pieces.size(), 0);
}

}  // namespace

bool read_memory(uintptr_t address, std::span<std::byte> into) {
  return read_pieces(std::array{remote(address, into.size())}, into.data(), into.size()) == std::ssize(into);
}

std::optional<uintptr_t> read_word(uintptr_t address) {
  uintptr_t word = 0;
  if (!read_memory(address, std::as_writable_bytes(std::span(&word, 1)))) return std::nullopt;
  return word;
}

std::optional<std::string> read_c_string(uintptr_t address) {
  // Split at the page's end, since a string may be the last thing in a mapping.
  const size_t head = std::min(kLongestString, kPage - address % kPage);
  std::array<char, kLongestString> text{};
  const ssize_t got =
      read_pieces(std::array{remote(address, head), remote(address + head, text.size() - head)}, text.data(),
                  text.size());
  if (got <= 0 || std::memchr(text.data(), 0, got) == nullptr) return std::nullopt;
  return text.data();
}

// The kernel reads a signal mask before it refuses the request. This works where process_vm_readv is
// forbidden.
bool is_readable(std::span<const std::byte> memory) {
  constexpr int kNoSuchRequest = -1, kMaskBytes = 8;
  const auto begin = reinterpret_cast<uintptr_t>(memory.data());
  for (uintptr_t page = begin - begin % kPage; page < begin + memory.size(); page += kPage) {
    if (::syscall(SYS_rt_sigprocmask, kNoSuchRequest, page, nullptr, kMaskBytes) == 0 || errno != EINVAL)
      return false;
  }
  return true;
}

}  // namespace layerdiff
