#include <fstream>

#include "recorder/error.h"
#include "recorder/wire.h"
#include "tests/unit/built_trace.h"
#include "tests/unit/random_bytes.h"

namespace layerdiff {
namespace {

namespace fs = std::filesystem;
using Buffer = std::vector<std::byte>;

// A permuted, stepped slice, anywhere in the storage. No element is in it twice.
Geometry random_view(std::mt19937& random, DType dtype, uint64_t storage_bytes) {
  const auto capacity = static_cast<int64_t>(storage_bytes / info(dtype).size);
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int64_t stride = 1, dims = random() % 5; dims > 0; --dims) {
    stride *= random() % 3 == 0 ? 1 + random() % 40 : 1;
    const int64_t size = 1 + random() % 20;
    if (size * stride > capacity) break;
    axes.emplace_back(size, stride);
    stride *= size;
  }
  std::ranges::shuffle(axes, random);
  Geometry view{dtype};
  for (const auto& [size, stride] : axes) {
    view.shape.push_back(size);
    view.strides.push_back(stride);
  }
  view.offset = random() % (capacity - view.span().end / info(dtype).size + 1);
  return view;
}

// By the definition of a geometry, and with none of the code under test.
std::vector<size_t> byte_positions(const Geometry& view) {
  std::vector<size_t> positions;
  for (int64_t element = 0; element < view.numel(); ++element) {
    int64_t position = view.offset, rest = element;
    for (size_t dim = view.shape.size(); dim-- > 0; rest /= view.shape[dim]) {
      position += rest % view.shape[dim] * view.strides[dim];
    }
    for (size_t byte = 0; byte < info(view.dtype).size; ++byte)
      positions.push_back(position * info(view.dtype).size + byte);
  }
  return positions;
}

Buffer read(const TensorStore& store, const Tensor& tensor) {
  Buffer values(tensor.geometry.dense_bytes());
  store.read(tensor, values.data());
  return values;
}

TEST_F(StoreTest, AnyViewAfterAnyWritesReadsBackAndOnlyEqualOnesShareAFingerprint) {
  std::mt19937 random(4);
  std::vector<std::pair<Tensor, Buffer>> expected;
  for (const DType dtype :
       {DType::kBool, DType::kBFloat16, DType::kFloat32, DType::kInt64, DType::kComplex128}) {
    Buffer storage = random_bytes(random, 16 * (1 + random() % 200'000), 0.3);
    SnapshotId snapshot = builder.add_storage(storage, dtype);
    const Geometry watched = random_view(random, dtype, storage.size());
    for (int write = 0; write < 15; ++write) {
      const Geometry region = write % 5 == 4 ? watched : random_view(random, dtype, storage.size());
      const Buffer values = random_bytes(random, region.dense_bytes(), 0.3);
      if (values.size() > kPieceBytes) continue;
      snapshot = builder.add_patch(snapshot, storage.size(), region, values);
      for (size_t next = 0; const size_t position : byte_positions(region))
        storage[position] = values[next++];
      for (const Geometry& view : {watched, region, random_view(random, dtype, storage.size())}) {
        Buffer& seen = expected.emplace_back(Tensor{snapshot, view}, Buffer()).second;
        for (const size_t position : byte_positions(view)) seen.push_back(storage[position]);
      }
    }
    expected.emplace_back(Tensor{snapshot, Geometry::contiguous(DType::kUInt8, {std::ssize(storage)})},
                          storage);
  }
  const TensorStore& store = open();
  std::map<std::optional<Hash>, Buffer> by_fingerprint;
  for (const auto& [tensor, values] : expected) {
    ASSERT_TRUE(read(store, tensor) == values);
    ASSERT_TRUE(by_fingerprint.try_emplace(store.fingerprint(tensor), values).first->second == values);
  }
  EXPECT_LT(by_fingerprint.size(), expected.size());
  EXPECT_EQ(store.find_damage(), "");
}

TEST_F(StoreTest, AFlippedBitCostsOneTensorAndIsFoundWithoutReadingIt) {
  const Tensor first = builder.add_floats({1, 2}), second = builder.add_floats({3, 4});
  open();
  const Hash hash = process.snapshots[second.snapshot].pieces.at(0);
  std::fstream(chunk_path(process.directory, process.blob(hash)->chunk))
      .seekp(static_cast<std::streamoff>(process.blob(hash)->offset) + 24)
      .put(1);
  const TensorStore& store = open();
  EXPECT_EQ(read(store, first).size(), 8U);
  EXPECT_EQ(process.incomplete + store.damage(), "");
  EXPECT_NE(store.find_damage().find("a checksum does not match"), std::string::npos);
  EXPECT_THROW(read(store, second), DamagedTrace);
}

TEST_F(StoreTest, ALinkMayNotLeaveTheTrace) {
  const Tensor tensor = builder.add_floats({1, 2});
  open();
  const fs::path chunk = chunk_path(process.directory, 1), inside = trace() / "moved";
  fs::rename(chunk, inside);
  fs::create_symlink(inside, chunk);
  EXPECT_EQ(read(open(), tensor).size(), 8U);

  const fs::path outside = trace().string() + "-outside";
  fs::rename(inside, outside);
  fs::create_symlink(outside, inside);
  EXPECT_THROW(read(open(), tensor), DamagedTrace);
  EXPECT_NE(process.incomplete.find("out of the trace"), std::string::npos);
  fs::remove(outside);
}

TEST_F(StoreTest, AFewBytesCannotBeExpandedWithoutLimit) {
  Tensor tensor = builder.add_floats({1});
  const TensorStore& store = open();
  tensor.geometry = {DType::kFloat32, {1 << 28}, {0}};
  EXPECT_TRUE(store.has(tensor));
  ++tensor.geometry.shape[0];
  EXPECT_FALSE(store.has(tensor));
}

TEST_F(StoreTest, ModulesCannotNestWithoutLimit) {
  for (ModuleId parent = 0; parent < 300; ++parent) builder.writer.add(Module{parent});
  open();
  EXPECT_TRUE(process.damaged);
  EXPECT_EQ(process.modules.size(), 257U);
}

TEST(Wire, RecordsCannotTakeMoreMemoryThanAllowed) {
  Buffer stream;
  append_record(Operator{.arguments = std::vector<Value>(10'000)}, stream);
  const uint64_t needed = parse_records(stream, [](Record&&) {});
  EXPECT_GT(needed, 10'000 * sizeof(Value));
  EXPECT_THROW(parse_records(stream, [](Record&&) {}, needed - 1), Error);
}

}  // namespace
}  // namespace layerdiff
