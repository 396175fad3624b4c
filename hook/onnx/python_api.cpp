// Python's module has its own copy of the runtime, with no C API. So Python opens and runs the sessions that
// the recorder asks for. Requests, replies and lists of values are JSON.
#include <nlohmann/json.hpp>

#include "hook/core/say.h"
#include "hook/onnx/call.h"
#include "recorder/error.h"

namespace layerdiff::onnx {
namespace {

using Json = nlohmann::json;
// The reply lasts until the thread's next request.
using Serve = const char* (*)(const char* request);

Json ask(Serve serve, const Json& request) {
  const char* text = serve(request.dump().c_str());
  if (text == nullptr) throw Error("Python was interrupted");
  Json reply = Json::parse(text);
  if (reply.contains("error")) throw Error(reply["error"].get<std::string>());
  return reply;
}

LiveValues values_in(const Json& list) {
  LiveValues values;
  for (const Json& item : list) {
    LiveValue& value = values.emplace_back(LiveValue{item.at("name"), item.at("type")});
    const auto dtype = dtype_named(value.unreadable);
    if (!dtype) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* data = reinterpret_cast<const std::byte*>(item.at("address").get<uintptr_t>());
    value = {value.name, "", *dtype, item.at("shape"), data};
  }
  return values;
}

class PythonSessions final : public Sessions {
 public:
  explicit PythonSessions(Serve serve) : serve_(serve) {}

  void open(const SessionRequest& request) override {
    ask(serve_, {{"action", "open"},
                 {"role", request.role},
                 {"model", request.model.string()},
                 {"level", request.level ? Json(*request.level) : Json()},
                 {"save_to", request.save_to.string()},
                 {"settings", request.settings()}});
  }
  void close_spare() override { ask(serve_, {{"action", "close"}, {"role", Role::kSpare}}); }

 private:
  Serve serve_;
};

}  // namespace

using TwinHandle = std::shared_ptr<Twin>;

#pragma GCC visibility push(default)
extern "C" {

// With no trace, it is the one that the environment names.
void layerdiff_onnx_start(const char* trace, const char* modules, const char* runs, const char* max_size,
                          const char* buffer, const char* recording, const char* release) try {
  record_to(trace == nullptr ? preloaded_request(release)
                             : TraceRequest{trace, recording, {modules, runs, max_size, buffer}, release});
} catch (const std::exception& error) {
  say(std::string("not recording: ") + error.what());
}

void layerdiff_onnx_stop() { record_to(std::nullopt); }

TwinHandle* layerdiff_onnx_open_twin(Serve serve, const char* path, bool is_late) {
  return new auto(std::make_shared<Twin>(std::make_unique<PythonSessions>(serve), path, is_late));
}

void layerdiff_onnx_close_twin(TwinHandle* twin) {
  forget(**twin);
  delete twin;
}

void layerdiff_onnx_lend_weights() { has_lent_weights = true; }

void layerdiff_onnx_pass_over(const char* reason) { pass_over(reason); }

Call* layerdiff_onnx_begin_call(const TwinHandle* twin, Serve serve, const char* inputs) try {
  return new Call(*twin, values_in(Json::parse(inputs)), [serve](Role role, const Names& outputs) {
    return values_in(ask(serve, {{"action", "run"}, {"role", role}, {"outputs", outputs}}).at("values"));
  });
} catch (const std::exception& error) {
  pass_over(error.what());
  return nullptr;
}

// It takes the outputs or an error.
void layerdiff_onnx_end_call(Call* begun, const char* outputs, const char* error) try {
  const std::unique_ptr<Call> call(begun);
  outputs != nullptr ? call->returned(values_in(Json::parse(outputs))) : call->failed(error);
} catch (const std::exception& failure) {
  pass_over(failure.what());
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace layerdiff::onnx
