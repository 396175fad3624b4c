#include "recorder/file.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <utility>

#include "recorder/error.h"

namespace layerdiff {
namespace {

std::optional<std::pair<uint64_t, uint64_t>> identity_of(int descriptor) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

}  // namespace

void leave_descriptor_table() {
  if (::syscall(SYS_close_range, 0U, ~0U, CLOSE_RANGE_UNSHARE) != 0) return;
  // What a library prints on this thread must not land in a trace.
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) std::ignore = ::open("/dev/null", O_RDWR);
}

void fail(std::string_view action, const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  throw Error("cannot " + std::string(action) + " " + path.string() + ": " + reason);
}

File::File(std::filesystem::path path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0600)) {
  if (descriptor_ < 0) fail((flags & O_CREAT) != 0 ? "create" : "open", path_);
}

File File::create(const std::filesystem::path& path) {
  File file(path, O_WRONLY | O_CREAT | O_EXCL);
  file.created_ = identity_of(file.descriptor_);
  return file;
}

bool File::is_still_ours() const { return !created_ || created_ == identity_of(descriptor_); }

// O_NONBLOCK keeps a FIFO in a file's place from hanging the reader.
File File::temporary() {
  const std::string name = "layerdiff-" + std::to_string(std::random_device()());
  File file(std::filesystem::temp_directory_path() / name, O_RDWR | O_CREAT | O_EXCL);
  file.created_ = identity_of(file.descriptor_);
  std::filesystem::remove(file.path_);
  return file;
}

File File::open(const std::filesystem::path& path) { return {path, O_RDONLY | O_NONBLOCK}; }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      created_(std::move(other.created_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(created_, other.created_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0 && is_still_ours()) ::close(descriptor_);
}

void File::append(Bytes bytes) {
  if (!is_still_ours()) throw Error("the program closed the descriptor of " + path_.string());
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (written < 0) fail("write", path_);
    bytes = bytes.subspan(written);
  }
}

bool File::read_at(uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset)));
    if (got < 0) fail("read", path_);
    if (got == 0) return false;
    into = into.subspan(got);
    offset += got;
  }
  return true;
}

void File::lock() const { TEMP_FAILURE_RETRY(::flock(descriptor_, LOCK_EX)); }

uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail("inspect", path_);
  return status.st_size;
}

}  // namespace layerdiff
