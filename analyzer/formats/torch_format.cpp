// What torch.save, torch.jit.save and C++'s torch::save write: a pickle that refers to storages beside it.
#include <algorithm>
#include <map>
#include <set>

#include "analyzer/formats/file_access.h"
#include "analyzer/formats/formats.h"
#include "analyzer/formats/pickle.h"
#include "common/one_of.h"
#include "recorder/error.h"

namespace layerdiff {
namespace {

using enum PickledObject::Kind;
using Id = PickledObject::Id;
using StorageReader = std::function<const std::string&(const std::string& key)>;

constexpr size_t kMaxDepth = 200;
constexpr size_t kMaxVisits = 8'000'000;
constexpr size_t kMaxTensors = 200'000;
constexpr size_t kMaxKeyBytes = 1024;
constexpr uint64_t kMaxLegacyPickleBytes = uint64_t{64} << 20;

std::string_view last_part(std::string_view dotted) { return dotted.substr(dotted.rfind('.') + 1); }

const PickledObject& item(const Pickle& pickle, const PickledObject& object, size_t index) {
  if (index >= object.items.size()) throw Error("its pickle describes a tensor incompletely");
  return pickle.objects[object.items[index]];
}

// A storage's persistent id is ("storage", its class, its key, its device, its length).
std::optional<DType> storage_dtype(const Pickle& pickle, const PickledObject& storage) {
  const std::string_view type = last_part(item(pickle, storage, 1).text);
  return type == "UntypedStorage" ? DType::kUInt8
                                  : dtype_from_torch_name(type.substr(0, type.rfind("Storage")));
}

// Walks the objects, and names each tensor by the keys and attributes that lead to it.
class TensorFinder {
 public:
  TensorFinder(const Pickle& pickle, StorageReader storage) : pickle_(pickle), storage_(std::move(storage)) {}

  TensorSet find() && {
    visit(pickle_.root, "");
    if (set_.tensors.empty() && !set_.notes.empty())
      throw Error("it holds no tensor, and its pickle asks for a call of " + set_.notes[0].names[0] +
                  ", which was not made");
    // torch::save calls a lone tensor "0".
    if (set_.tensors.size() == 1 && set_.tensors[0].name == "0") set_.tensors[0].name.clear();
    return std::move(set_);
  }

 private:
  void visit(Id id, const std::string& name) {
    if (++visits_ > kMaxVisits || path_.size() > kMaxDepth || set_.tensors.size() > kMaxTensors)
      throw Error("its objects nest over 200 deep, or it has over 200,000 tensors or 8 million references");
    if (!path_.insert(id).second) return;  // an object may refer to one that holds it
    const PickledObject& object = pickle_.objects[id];
    if (object.kind != kCall || !visit_known_call(object, name)) visit_members(object, name);
    path_.erase(id);
  }

  void visit_members(const PickledObject& object, const std::string& name) {
    if (object.kind == kPersistent) return;
    const auto child = [&](const std::string& key) {
      // So that a whole nn.Module has the names of its state_dict().
      if (is_one_of(key, {"_modules", "_parameters", "_buffers"})) return name;
      return ((name.empty() ? name : name + ".") + key.substr(0, kMaxKeyBytes)).substr(0, kMaxKeyBytes);
    };
    for (size_t i = 0; i < object.items.size(); ++i) visit(object.items[i], child(std::to_string(i)));
    for (size_t i = 0; i + 1 < object.entries.size(); i += 2) {
      const PickledObject& key = pickle_.objects[object.entries[i]];
      const int64_t number = key.kind == kInteger ? key.integer : static_cast<int64_t>(i / 2);
      visit(object.entries[i + 1], child(key.kind == kText ? key.text : std::to_string(number)));
    }
    // A dict that is also an object, as Transformers' outputs are, repeats its entries as attributes.
    if (object.state != 0 && object.entries.empty()) visit(object.state, name);
  }

  bool visit_known_call(const PickledObject& call, const std::string& name) {
    const std::string_view function = call.text.starts_with("torch.") ? last_part(call.text) : "";
    if (function.starts_with("_rebuild_tensor")) {
      add_tensor(call, function, name);
    } else if (function.starts_with("_rebuild_from_type") &&
               last_part(item(pickle_, call, 0).text).starts_with("_rebuild_tensor")) {
      add_tensor(item(pickle_, call, 2), last_part(item(pickle_, call, 0).text), name);
    } else if ((function.starts_with("_rebuild_parameter") || call.text.starts_with("torch.jit._pickle.")) &&
               !call.items.empty()) {
      visit(call.items[0], name);
    } else if (function.starts_with("_rebuild")) {
      add_unreadable(name, "it is a sparse, quantized, nested or otherwise special tensor; save it dense");
    } else if (call.text.starts_with("numpy.") &&
               is_one_of(last_part(call.text), {"_reconstruct", "_frombuffer"})) {
      add_unreadable(name, "it is a pickled NumPy array; save it with numpy.save, or as a tensor");
    } else if (!call.entries.empty()) {
      visit_members({.kind = kDict, .entries = call.entries}, name);
    } else {
      note_unknown(call.text);
      return false;
    }
    return true;
  }

  void note_unknown(const std::string& function) {
    const bool is_plain_data =
        function.starts_with("collections.") || function.starts_with("numpy.") ||
        is_one_of(last_part(function), {"set", "frozenset", "encode", "Size", "device"});
    if (!is_plain_data && set_.notes.empty()) set_.notes.push_back({FileNote::kCallNotMade, 0, {function}});
  }

  void add_unreadable(const std::string& name, const std::string& reason) {
    set_.tensors.push_back(
        {.name = name, .read = [=]() -> TensorData { throw Error(reason); }, .is_readable = false});
  }

  Shape integers(const PickledObject& sequence) const {
    if (sequence.items.size() > kMaxDepth) throw Error("a tensor has more than 64 dimensions");
    Shape values;
    for (const Id id : sequence.items) values.push_back(pickle_.objects[id].integer);
    return values;
  }

  bool has_flag(const PickledObject& call, std::string_view flag) const {
    const PickledObject& last = pickle_.objects[call.items.back()];
    const bool is_type_tagged = last.text.starts_with("torch.jit._pickle.");  // as C++ writes a dict
    const std::vector<Id>& metadata = (is_type_tagged ? item(pickle_, last, 0) : last).entries;
    for (size_t i = 0; i + 1 < metadata.size(); i += 2) {
      if (pickle_.objects[metadata[i]].text == flag) return pickle_.objects[metadata[i + 1]].integer != 0;
    }
    return false;
  }

  // The arguments are the storage, offset, shape and strides; version 3 has the dtype as its seventh.
  void add_tensor(const PickledObject& call, std::string_view function, const std::string& name) {
    const PickledObject& storage = item(pickle_, call, 0);
    const std::optional<DType> dtype = function.ends_with("v3")
                                           ? dtype_from_torch_name(last_part(item(pickle_, call, 6).text))
                                           : storage_dtype(pickle_, storage);
    if (!dtype) return add_unreadable(name, "its dtype is not supported");
    Geometry geometry = checked_geometry(*dtype, integers(item(pickle_, call, 2)));
    geometry.offset = item(pickle_, call, 1).integer;
    geometry.strides = integers(item(pickle_, call, 3));
    const auto read = [geometry, read_storage = storage_,
                       key = item(pickle_, storage, 2).text.substr(0, kMaxKeyBytes),
                       conjugated = has_flag(call, "conj"), negated = has_flag(call, "neg")] {
      const Array array = make_array(geometry.dtype, geometry.shape);
      if (numel(array) == 0) return TensorData{array};
      const Bytes bytes = bytes_of(read_storage(key));
      if (!geometry.fits(bytes.size())) throw Error("it reaches outside its storage");
      gather(geometry, bytes.data() + geometry.span().begin, array.data.get());
      flip_signs(array, conjugated, negated);
      return TensorData{array};
    };
    set_.tensors.push_back({name, read, geometry, item(pickle_, storage, 3).text.substr(0, kMaxKeyBytes)});
  }

  const Pickle& pickle_;
  StorageReader storage_;
  TensorSet set_;
  std::set<Id> path_;
  size_t visits_ = 0;
};

// Many tensors may be views of one storage. Only the last is kept, however many files are open.
StorageReader keeping_last(std::function<std::string(const std::string&)> read) {
  static std::pair<std::shared_ptr<void>, std::string> last_read;
  static std::string contents;
  return [reader = std::make_shared<decltype(read)>(std::move(read))](
             const std::string& key) -> const std::string& {
    if (last_read.first != reader || last_read.second != key) {
      contents = (*reader)(key);
      last_read = {reader, key};
    }
    return contents;
  };
}

}  // namespace

std::optional<DType> dtype_from_torch_name(std::string_view name) {
  static const std::map<std::string, std::string> kSpellings{{"byte", "uint8"},
                                                             {"char", "int8"},
                                                             {"short", "int16"},
                                                             {"int", "int32"},
                                                             {"long", "int64"},
                                                             {"half", "float16"},
                                                             {"float", "float32"},
                                                             {"double", "float64"},
                                                             {"complexhalf", "complex32"},
                                                             {"complexfloat", "complex64"},
                                                             {"complexdouble", "complex128"}};
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (const auto spelling = kSpellings.find(lower); spelling != kSpellings.end()) lower = spelling->second;
  return dtype_named(lower);
}

TensorSet open_torch_archive(const std::shared_ptr<ZipArchive>& archive, const std::string& pickle_member) {
  const std::string folder = pickle_member.substr(0, pickle_member.rfind('/') + 1);
  if (std::ranges::count(archive->members(), folder + "byteorder") > 0 &&
      archive->read(folder + "byteorder") == "big")
    throw Error("it was saved on a big-endian machine, which is not supported");
  const std::string bytes = archive->read(pickle_member);
  std::string_view rest = bytes;
  const auto read_storage = [=](const std::string& key) { return archive->read(folder + "data/" + key); };
  return TensorFinder(read_pickle(rest), keeping_last(read_storage)).find();
}

// Five pickles: a magic number, a version, the system, the object, and the storages' keys. Then each storage
// follows its length in elements.
TensorSet open_legacy_torch(const fs::path& path) {
  const std::string start = read_part(path, 0, kMaxLegacyPickleBytes);
  std::string_view rest = start;
  for (int skipped = 0; skipped < 3; ++skipped) read_pickle(rest);
  const Pickle pickle = read_pickle(rest), keys = read_pickle(rest);

  std::map<std::string, ByteRange> storages;
  for (const PickledObject& object : pickle.objects) {
    if (object.kind != kPersistent || item(pickle, object, 0).text != "storage") continue;
    const std::optional<DType> dtype = storage_dtype(pickle, object);
    if (!dtype) throw Error("it has a storage of a dtype that is not supported");
    storages[item(pickle, object, 2).text].end =
        checked_geometry(*dtype, {item(pickle, object, 4).integer}).dense_bytes();
  }
  uint64_t offset = start.size() - rest.size();
  for (const Id key : keys.objects[keys.root].items) {
    ByteRange& range = storages[keys.objects[key].text];
    offset += sizeof(uint64_t);
    range = {offset, offset + range.size()};
    offset = range.end;
  }
  if (offset > fs::file_size(path)) throw Error("it is cut short");
  const auto read_storage = [=](const std::string& key) {
    const auto found = storages.find(key);
    if (found == storages.end() || found->second.begin == 0) throw Error("its storage is missing");
    return read_part(path, found->second.begin, found->second.size());
  };
  return TensorFinder(pickle, keeping_last(read_storage)).find();
}

}  // namespace layerdiff
