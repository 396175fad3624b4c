#include "analyzer/formats/zip_archive.h"

#include <zip.h>

#include <deque>

#include "analyzer/formats/file_access.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

// A directory may hold more archives than a process may have open.
constexpr size_t kKeptOpen = 8;
constexpr uint64_t kBestDeflateRatio = 1032;

}  // namespace

ZipArchive::ZipArchive(fs::path path) : path_(std::move(path)) {
  zip* archive = opened();
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    if (const char* name = zip_get_name(archive, index, 0)) members_.emplace_back(name);
  }
}

zip* ZipArchive::opened() {
  static std::deque<std::shared_ptr<zip>> recent;
  if (const auto handle = handle_.lock()) return handle.get();
  int code = 0;
  zip* archive = zip_open(path_.c_str(), ZIP_RDONLY, &code);
  if (archive == nullptr) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw Error("it is a zip archive that is damaged or cut short (" + reason + ")");
  }
  if (recent.size() == kKeptOpen) recent.pop_front();
  handle_ = recent.emplace_back(archive, zip_discard);
  return archive;
}

std::string ZipArchive::read(const std::string& member) {
  zip* archive = opened();
  zip_stat_t entry;
  if (zip_stat(archive, member.c_str(), 0, &entry) != 0) throw Error("it lacks " + member);
  if (entry.size / kBestDeflateRatio > fs::file_size(path_))
    throw Error(member + " claims more bytes than the archive can hold");
  require_memory(entry.size);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, entry.index, 0),
                                                               zip_fclose);
  if (file == nullptr) throw Error("cannot read " + member + ": " + zip_strerror(archive));
  // Reading past the end is what makes libzip verify the checksum. torch.save can be told to write 0 for it.
  std::string bytes(entry.size + 1, '\0');
  const zip_int64_t count = zip_fread(file.get(), bytes.data(), entry.size);
  if (static_cast<uint64_t>(count) != entry.size ||
      (entry.crc != 0 && zip_fread(file.get(), &bytes.back(), 1) != 0))
    throw Error(member + " is damaged: " + zip_file_strerror(file.get()));
  bytes.pop_back();
  return bytes;
}

}  // namespace layerdiff
