#include "analyzer/formats/tensor_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/trace_tensors.h"
#include "common/one_of.h"
#include "recorder/directory.h"
#include "recorder/error.h"
#include "recorder/sketch_file.h"

namespace layerdiff {
namespace {

constexpr size_t kMaxDirectoryEntries = 100'000;
constexpr size_t kStartBytes = 64;

enum class Format : uint8_t { kNpy, kZip, kLegacyTorch, kSafetensors, kText };

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return extension;
}

bool has_binary_extension(const fs::path& path) {
  return is_one_of(extension_of(path), {".npy", ".npz", ".safetensors", ".pt", ".pth"});
}

bool has_tensor_extension(const fs::path& path) {
  return has_binary_extension(path) ||
         is_one_of(extension_of(path), {".txt", ".csv", ".tsv", ".dat", ".bin", ".raw"});
}

// By the contents, since an extension such as .bin or .pt is given to all of them.
Format format_of(std::string_view start) {
  if (start.starts_with(kNpyMagic)) return Format::kNpy;
  if (start.starts_with(kZipMagic)) return Format::kZip;
  if (start.find(kLegacyTorchMagic) <= 11 || start.starts_with(kLegacyTorchMagicAsText))
    return Format::kLegacyTorch;
  return start.size() > 8 && start[7] == '\0' && start[8] == '{' ? Format::kSafetensors : Format::kText;
}

TensorSet open_zip(const fs::path& path) {
  const auto archive = std::make_shared<ZipArchive>(path);
  const auto marks_program = [](const std::string& member) {
    return member.ends_with("/archive_format") || member.ends_with("serialized_exported_program.json") ||
           member.find("data/aotinductor/") != std::string::npos;
  };
  if (std::ranges::any_of(archive->members(), marks_program)) {
    throw Error(
        "it is a .pt2 archive, which holds a program and not its results; record a run of it with "
        "`layerdiff run`, or save its tensors with torch.save");
  }
  const auto pickle = std::ranges::find_if(archive->members(), [](const std::string& member) {
    return member.ends_with("/data.pkl") && std::ranges::count(member, '/') == 1;
  });
  return pickle != archive->members().end() ? open_torch_archive(archive, *pickle) : open_npz(archive);
}

TensorSet open_by_format(const fs::path& path) {
  if (!fs::is_regular_file(path)) throw Error("it is no ordinary file");
  const std::string start = read_part(path, 0, kStartBytes);
  if (start.empty()) throw Error("it is empty");
  switch (format_of(start)) {
    case Format::kNpy:
      return open_npy(path);
    case Format::kZip:
      return open_zip(path);
    case Format::kLegacyTorch:
      return open_legacy_torch(path);
    case Format::kSafetensors:
      return open_safetensors(path);
    case Format::kText:
      break;
  }
  if (start.starts_with('\x80'))
    throw Error("it is a plain pickle, which is never loaded; write it with torch.save");
  if (start.starts_with("version https://git-lfs")) throw Error("it is a Git LFS pointer; run git lfs pull");
  if (has_binary_extension(path)) throw Error("it does not begin as a " + extension_of(path) + " file does");
  return {{{"", [=] { return read_text(path); }}}};
}

auto naming_failures(const std::string& subject, const auto& action) {
  try {
    return action();
  } catch (const Error& failure) {
    throw Error("cannot read " + subject + ": " + failure.what());
  }
}

// `relative` is the path within the directory that was given.
void add_file(const fs::path& path, fs::path relative, TensorSet& set) {
  TensorSet opened = naming_failures(path, [&] { return open_by_format(path); });
  if (has_tensor_extension(path) || is_one_of(extension_of(path), {".ckpt", ".out", ".log"}))
    relative.replace_extension();
  std::string stem = relative;
  std::ranges::replace(stem, '/', '.');
  if (opened.tensors.empty()) opened.notes.push_back({FileNote::kNoTensor});
  for (const FileNote& note : opened.notes) set.notes.emplace_back(note).path = path;
  for (StoredTensor& tensor : opened.tensors) {
    tensor.is_unnamed = tensor.name.empty();
    const std::string subject = tensor.is_unnamed ? path.string() : tensor.name + " in " + path.string();
    tensor.read = [subject, read = std::move(tensor.read)] {
      TensorData data = naming_failures(subject, read);
      for (FileNote& note : data.notes) note.path = subject;
      return data;
    };
    tensor.alias = tensor.is_unnamed ? stem : stem + "." + tensor.name;
    if (tensor.is_unnamed) tensor.name = stem;
    set.tensors.push_back(std::move(tensor));
  }
}

// A dump is often named just after its layer, as in "layer1.0.conv1".
bool is_tensor_file(const fs::path& path) {
  if (has_tensor_extension(path)) return true;
  const std::string start = read_part(path, 0, kStartBytes);
  const size_t first = start.find_first_not_of(" \t\r\n([+-.");
  return format_of(start) != Format::kText || start.starts_with("tensor(") ||
         start.starts_with("Columns 1") ||
         (first != std::string::npos && (std::isdigit(static_cast<unsigned char>(start[first])) != 0 ||
                                         is_one_of(start.substr(first, 3), {"nan", "inf"})));
}

Names files_below(const fs::path& directory) {
  Names files;
  size_t count = 0;
  for (fs::recursive_directory_iterator entry(directory), end; entry != end; ++entry) {
    if (++count > kMaxDirectoryEntries)
      throw Error(directory.string() + " holds more than 100,000 files, which is the limit");
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name == "__MACOSX" || (entry->is_directory() && holds_trace(*entry))) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file() || (!entry->is_directory() && has_tensor_extension(*entry))) {
      files.push_back(entry->path().lexically_relative(directory));
    }
  }
  std::ranges::sort(files, in_natural_order);
  return files;
}

TensorSet open_directory(const fs::path& directory) {
  TensorSet set;
  Names skipped;
  for (const std::string& file : files_below(directory)) {
    if (is_tensor_file(directory / file)) {
      add_file(directory / file, file, set);
    } else {
      skipped.push_back(file);
    }
  }
  std::map<std::string, int> uses;
  for (const StoredTensor& tensor : set.tensors) ++uses[tensor.name];
  for (StoredTensor& tensor : set.tensors) {
    if (uses[tensor.name] > 1) tensor.name = tensor.alias;
    tensor.is_unnamed = false;
  }
  if (!skipped.empty()) set.notes.push_back({FileNote::kSkippedFiles, 0, skipped, directory});
  return set;
}

}  // namespace

Names TensorSet::names() const {
  Names names(tensors.size());
  std::ranges::transform(tensors, names.begin(), &StoredTensor::name);
  return names;
}

Names TensorSet::distinct_names() const {
  Names distinct = names();
  std::unordered_map<std::string, int> uses;
  for (std::string& name : distinct) {
    while (++uses[name] > 1) name += fmt::format("#{}", uses[name]);
  }
  return distinct;
}

bool holds_tensor_files(const fs::path& path) {
  if (!fs::is_directory(path)) return fs::exists(path) && !is_sketch(path);
  if (holds_trace(path)) return holds_only_added_arrays(path);
  // Any other directory is better explained as the trace that it fails to be.
  return std::ranges::any_of(files_below(path),
                             [&](const std::string& file) { return is_tensor_file(path / file); });
}

TensorSet open_tensors(const fs::path& path) {
  TensorSet set;
  if (holds_trace(path) || !holds_tensor_files(path)) {
    set = open_trace(path);
  } else if (fs::is_directory(path)) {
    set = open_directory(path);
  } else {
    add_file(path, path.filename(), set);
  }
  if (set.tensors.empty())
    throw Error(set.notes.empty() ? path.string() + " holds no tensor"
                                  : set.notes[0].path + ": it holds no tensor");
  return set;
}

}  // namespace layerdiff
