// A C or C++ host gets a copy of the runtime's table, in which a few functions record what they pass on.
#include <link.h>
#include <pthread.h>

#include <cerrno>

#include "common/onnx_runtime.h"
#include "hook/core/say.h"
#include "hook/onnx/call.h"

namespace layerdiff::onnx {
namespace {

using namespace ort;

Api api;

LiveValue live_value(std::string name, Handle value, std::shared_ptr<void> owner = nullptr) {
  if (value == nullptr || api.get<int>(kHasValue, value) == 0) return {std::move(name), "no value"};
  if (api.get<int>(kIsTensor, value) == 0) return {std::move(name), "a sequence or map"};
  const auto type = api.owned(kReleaseTensorTypeAndShapeInfo, api.get(kGetTensorTypeAndShape, value));
  const int element = api.get<int>(kGetTensorElementType, type.get());
  const auto dtype = dtype_of(element);
  if (!dtype) return {std::move(name), "a tensor of ONNX type " + std::to_string(element)};
  const std::string memory = api.get<const char*>(kMemoryInfoGetName, api.get(kGetTensorMemoryInfo, value));
  if (!memory.starts_with("Cpu") && !memory.ends_with("Pinned"))
    return {std::move(name), "a tensor in " + memory + " memory"};
  return {std::move(name),
          "",
          *dtype,
          api.dimensions(type.get()),
          api.get<const std::byte*>(kGetTensorMutableData, value),
          std::move(owner)};
}

LiveValues live_values(const char* const* names, const Handle* values, size_t count) {
  LiveValues all;
  for (size_t index = 0; index < count; ++index) all.push_back(live_value(names[index], values[index]));
  return all;
}

std::vector<const char*> pointers_to(const Names& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

class NativeSessions final : public Sessions {
 public:
  NativeSessions(Handle options, std::filesystem::path path, Bytes model)
      : environment_(api.owned(kReleaseEnv, api.get(kCreateEnv, kOnlyFatalErrors, "layerdiff"))),
        options_(api.owned(kReleaseSessionOptions, options != nullptr ? api.get(kCloneSessionOptions, options)
                                                                      : api.get(kCreateSessionOptions))),
        path_(std::move(path)),
        model_(model.begin(), model.end()) {}

  void open(const SessionRequest& request) override {
    const auto options = api.owned(kReleaseSessionOptions, api.get(kCloneSessionOptions, options_.get()));
    Handle it = options.get();
    for (const Function turn_off : {kDisableProfiling, kDisableMemPattern, kDisableCpuMemArena})
      api.check(turn_off, it);
    api.check(kSetSessionLogSeverityLevel, it, kOnlyFatalErrors);
    api.check(kSetOptimizedModelFilePath, it, request.save_to.c_str());
    if (request.level) api.check(kSetSessionGraphOptimizationLevel, it, static_cast<int>(*request.level));
    for (const auto& [key, value] : request.settings()) api.check(kAddSessionConfigEntry, it, key, value);
    const std::filesystem::path& path = request.model.empty() ? path_ : request.model;
    session(request.role).reset();
    session(request.role) = api.owned(
        kReleaseSession,
        path.empty() ? api.get(kCreateSessionFromArray, environment_.get(), model_.data(), model_.size(), it)
                     : api.get(kCreateSession, environment_.get(), path.c_str(), it));
  }
  void close_spare() override { session(Role::kSpare).reset(); }

  LiveValues run(const Names& input_names, const std::vector<Handle>& inputs, Role role, const Names& names) {
    std::vector<Handle> results(names.size());
    api.check(kRun, session(role).get(), nullptr, pointers_to(input_names).data(), inputs.data(),
              inputs.size(), pointers_to(names).data(), names.size(), results.data());
    LiveValues values;
    for (size_t index = 0; index < names.size(); ++index)
      values.push_back(live_value(names[index], results[index], api.owned(kReleaseValue, results[index])));
    return values;
  }

 private:
  std::shared_ptr<void>& session(Role role) { return sessions_[static_cast<size_t>(role)]; }

  std::shared_ptr<void>
      environment_;  // the host's, of which a process has one, and which it may release early
  std::shared_ptr<void> options_;
  std::filesystem::path path_;
  std::vector<std::byte> model_;
  std::array<std::shared_ptr<void>, 2> sessions_;
};

struct Watched {
  std::shared_ptr<Twin> twin;
  NativeSessions* sessions = nullptr;  // the twin's
};

struct Objects {
  std::mutex mutex;
  std::map<Handle, Watched> sessions;
  std::map<Handle, std::map<std::string, std::shared_ptr<void>>> bindings;
};

Objects& objects() {
  static Objects* const all = [] {
    const auto unlock = [] { objects().mutex.unlock(); };
    pthread_atfork([] { objects().mutex.lock(); }, unlock, unlock);
    return new Objects;
  }();
  return *all;
}

// Whatever goes wrong here is none of the host's business.
void aside(const std::function<void()>& action) noexcept {
  const int saved = errno;
  try {
    if (is_recording()) action();
  } catch (const std::exception& error) {
    pass_over(error.what());
  }
  errno = saved;
}

Handle watch(Handle status, const Handle* session, Handle options, const char* path, Bytes model) {
  aside([&] {
    if (status != nullptr) return;
    const auto file = path != nullptr ? std::filesystem::absolute(path) : std::filesystem::path();
    auto sessions = std::make_unique<NativeSessions>(options, file, model);
    Watched watched{nullptr, sessions.get()};
    watched.twin = std::make_shared<Twin>(std::move(sessions), file);
    const std::scoped_lock lock(objects().mutex);
    objects().sessions[*session] = std::move(watched);
  });
  return status;
}

template <Function kCreate, typename... Container>
Handle create_from_file(Handle environment, const char* path, Handle options, Container... container,
                        Handle* session) {
  return watch(api.call(kCreate, environment, path, options, container..., session), session, options, path,
               {});
}

template <Function kCreate, typename... Container>
Handle create_from_memory(Handle environment, const std::byte* model, size_t size, Handle options,
                          Container... container, Handle* session) {
  return watch(api.call(kCreate, environment, model, size, options, container..., session), session, options,
               nullptr, {model, size});
}

template <Function kAdd, typename... Arguments>
Handle lend_weights(Arguments... arguments) {
  has_lent_weights = true;
  return api.call(kAdd, arguments...);
}

void release_session(Handle session) {
  std::unique_lock lock(objects().mutex);
  auto watched = objects().sessions.extract(session);
  lock.unlock();
  if (watched) forget(*watched.mapped().twin);
  watched = {};
  api.call<void>(kReleaseSession, session);
}

// Runs `proceed`, which is the host's own call.
Handle record(Handle session, const std::function<std::pair<Names, std::vector<Handle>>()>& inputs,
              const auto& proceed, const std::function<LiveValues()>& outputs) {
  std::optional<Call> call;
  aside([&] {
    std::unique_lock lock(objects().mutex);
    const auto found = objects().sessions.find(session);
    if (found == objects().sessions.end()) throw Error("its session was not made from a file or from bytes");
    const Watched watched = found->second;
    lock.unlock();
    const auto [names, values] = inputs();
    call.emplace(watched.twin, live_values(pointers_to(names).data(), values.data(), values.size()),
                 std::bind_front(&NativeSessions::run, watched.sessions, names, values));
  });
  Handle status = proceed();
  aside([&] {
    if (!call) return;
    status == nullptr ? call->returned(outputs())
                      : call->failed(api.call<const char*>(kGetErrorMessage, status));
  });
  return status;
}

Handle run(Handle session, Handle options, const char* const* input_names, const Handle* inputs,
           size_t input_count, const char* const* output_names, size_t output_count, Handle* outputs) {
  return record(
      session,
      [&] {
        if (std::count(input_names, input_names + input_count, nullptr) > 0)
          throw Error("an input has no name");
        return std::pair(Names(input_names, input_names + input_count),
                         std::vector(inputs, inputs + input_count));
      },
      [&] {
        return api.call(kRun, session, options, input_names, inputs, input_count, output_names, output_count,
                        outputs);
      },
      [&] { return live_values(output_names, outputs, output_count); });
}

// A binding gives no input back, and the host may release its handle at once. The memory stays while it is
// bound.
std::shared_ptr<void> second_handle(Handle value) {
  const auto type = api.owned(kReleaseTensorTypeAndShapeInfo, api.get(kGetTensorTypeAndShape, value));
  const LiveValue live = live_value("", value);
  if (!live.unreadable.empty()) return nullptr;
  return api.owned(kReleaseValue,
                   api.get(kCreateTensorWithDataAsOrtValue, api.get(kGetTensorMemoryInfo, value), live.data,
                           live.bytes().size(), live.shape.data(), live.shape.size(),
                           api.get<int>(kGetTensorElementType, type.get())));
}

Handle bind_input(Handle binding, const char* name, Handle value) {
  Handle status = api.call(kBindInput, binding, name, value);
  aside([&] {
    if (status != nullptr) return;
    auto own = api.get<int>(kIsTensor, value) != 0 ? second_handle(value) : nullptr;
    const std::scoped_lock lock(objects().mutex);
    objects().bindings[binding][name] = std::move(own);
  });
  return status;
}

template <Function kEnd>
void unbind(Handle binding) {
  std::unique_lock lock(objects().mutex);
  objects().bindings.erase(binding);
  lock.unlock();
  api.call<void>(kEnd, binding);
}

LiveValues bound_outputs(Handle binding) {
  Handle allocator = api.get(kGetAllocatorWithDefaultOptions);
  char* text = nullptr;
  size_t* lengths = nullptr;
  Handle* values = nullptr;
  size_t count = 0;
  api.check(kGetBoundOutputNames, binding, allocator, &text, &lengths, &count);
  const std::pair names(api.allocated(text), api.allocated(lengths));
  api.check(kGetBoundOutputValues, binding, allocator, &values, &count);
  const auto list = api.allocated(values);
  LiveValues outputs;
  for (size_t index = 0; index < count; text += lengths[index++])
    outputs.push_back(
        live_value({text, lengths[index]}, values[index], api.owned(kReleaseValue, values[index])));
  return outputs;
}

Handle run_with_binding(Handle session, Handle options, Handle binding) {
  const auto inputs = [&] {
    const std::scoped_lock lock(objects().mutex);
    std::pair<Names, std::vector<Handle>> bound;
    for (const auto& [name, value] : objects().bindings[binding]) {
      if (!value)
        throw Error("its input " + name + " is bound to something other than numbers in main memory");
      bound.first.push_back(name);
      bound.second.push_back(value.get());
    }
    return bound;
  };
  return record(
      session, inputs, [&] { return api.call(kRunWithBinding, session, options, binding); },
      [&] { return bound_outputs(binding); });
}

// The table's length is stated nowhere, so the copy takes what may follow it in its segment too.
std::vector<void*> copy_of(Table table) {
  static constexpr size_t kMostFunctions = 4096;
  std::pair range(table, table);
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto& [begin, end] = *static_cast<std::pair<Table, Table>*>(data);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          const uintptr_t offset = reinterpret_cast<uintptr_t>(begin) - object->dlpi_addr - segment.p_vaddr;
          if (segment.p_type == PT_LOAD && offset < segment.p_memsz)
            end = begin + std::min(kMostFunctions, (segment.p_memsz - offset) / sizeof(void*));
        }
        return 0;
      },
      &range);
  if (range.second - range.first <= kAddExternalInitializersFromFilesInMemory)
    throw Error("its table of functions is in no library");
  return {range.first, range.second};
}

Table recording_table() {
  std::vector<void*>& table = *new auto(copy_of(api.table));
  const auto put = [&](Function place, auto* function) { table[place] = reinterpret_cast<void*>(function); };
  put(kCreateSession, &create_from_file<kCreateSession>);
  put(kCreateSessionFromArray, &create_from_memory<kCreateSessionFromArray>);
  put(kCreateSessionWithPrepackedWeightsContainer,
      &create_from_file<kCreateSessionWithPrepackedWeightsContainer, Handle>);
  put(kCreateSessionFromArrayWithPrepackedWeightsContainer,
      &create_from_memory<kCreateSessionFromArrayWithPrepackedWeightsContainer, Handle>);
  put(kAddExternalInitializers, &lend_weights<kAddExternalInitializers, Handle, Handle, Handle, size_t>);
  // An older host never calls it.
  put(kAddExternalInitializersFromFilesInMemory,
      &lend_weights<kAddExternalInitializersFromFilesInMemory, Handle, Handle, Handle, Handle, size_t>);
  put(kReleaseSession, &release_session);
  put(kRun, &run);
  put(kRunWithBinding, &run_with_binding);
  put(kBindInput, &bind_input);
  put(kClearBoundInputs, &unbind<kClearBoundInputs>);
  put(kReleaseIoBinding, &unbind<kReleaseIoBinding>);
  return table.data();
}

const ApiBase* real_base = nullptr;
Table patched = nullptr;

const ApiBase* wrap(const ApiBase* base) try {
  static ApiBase recording{[](uint32_t version) {
                             Table table = real_base->get_api(version);
                             return table == api.table ? patched : table;
                           },
                           base->version};
  real_base = base;
  const std::string release = base->version();
  if (!release.starts_with("1.") || std::strtoul(&release[2], nullptr, 10) < kOldestVersion)
    throw Error("this is ONNX Runtime " + release + ", and layerdiff needs 1." +
                std::to_string(kOldestVersion) + " or later");
  api.table = base->get_api(kOldestVersion);
  patched = recording_table();
  record_to(preloaded_request(release));
  return &recording;
} catch (const std::exception& error) {
  say(std::string("not recording: ") + error.what());
  return base;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const ApiBase* layerdiff_onnx_wrap(const ApiBase* base) {
  static const ApiBase* const wrapped = wrap(base);
  if (base == real_base) return wrapped;
  static std::once_flag told;
  std::call_once(told, say, "a second copy of ONNX Runtime is not recorded");
  return base;
}

}  // namespace layerdiff::onnx
