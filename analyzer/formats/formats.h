// The tensor files that other programs read and write. Failures throw Error, and the caller adds the path.
#pragma once

#include "analyzer/formats/tensor_set.h"
#include "analyzer/formats/zip_archive.h"

namespace layerdiff {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::string_view kZipMagic = "PK\x03\x04";
// After the two bytes that name the pickle protocol.
constexpr std::string_view kLegacyTorchMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8";
constexpr std::string_view kLegacyTorchMagicAsText = "L119547037146038801333356L";  // before protocol 2

// A tensor that the file gives no name has an empty one.
TensorSet open_npy(const fs::path& path);
TensorSet open_npz(const std::shared_ptr<ZipArchive>& archive);
TensorSet open_safetensors(const fs::path& path);
TensorSet open_torch_archive(const std::shared_ptr<ZipArchive>& archive, const std::string& pickle_member);
TensorSet open_legacy_torch(const fs::path& path);
TensorData read_text(const fs::path& path);

struct NamedArray {
  std::string name;
  Array array;
};

// The array itself, or for a dtype that NumPy lacks, the same values as float32 or complex64.
Array in_numpy_dtype(const Array& array);

void write_npy(const fs::path& path, const Array& array);
void write_safetensors(const fs::path& path, std::span<const NamedArray> tensors);
void write_text(const fs::path& path, const Array& array);

// From c10::ScalarType's spelling, such as "Long", or torch.dtype's, such as "int64".
std::optional<DType> dtype_from_torch_name(std::string_view name);

// The layouts of text, whose errors give the line. First numbers on lines, as from numpy.savetxt, an ofstream
// or a spreadsheet.
TensorData parse_table(std::string_view text);

// Nested brackets, as from print(tensor), print(array) or print(list).
bool is_python_printout(std::string_view text);
TensorData parse_python_printout(std::string_view text);

// From std::cout << tensor.
bool is_libtorch_printout(std::string_view text);
TensorData parse_libtorch_printout(std::string_view text);

}  // namespace layerdiff
