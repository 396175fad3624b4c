// Usage: MODEL PROMPT STEPS [OPTION...], where the second and third are token ids with commas between them.
// It prints a hash of each call's logits.
#include <llama.h>

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace {

std::vector<llama_token> tokens_in(const char* text) {
  std::vector<llama_token> tokens;
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ',');) tokens.push_back(std::stoi(word));
  return tokens;
}

void print_hash(const char* label, const void* data, size_t bytes) {
  std::printf("%s %zx\n", label, std::hash<std::string_view>()({static_cast<const char*>(data), bytes}));
}

bool watch_norms(ggml_tensor* node, bool is_asking, void*) {
  if (is_asking) return std::string_view(node->name).starts_with("attn_norm");
  print_hash(node->name, node->data, ggml_nbytes(node));
  return true;
}

void choose_attention(auto& settings, bool is_flash) {
  if constexpr (requires { settings.flash_attn; }) {
    settings.flash_attn = is_flash;
  } else {
    settings.flash_attn_type = static_cast<decltype(settings.flash_attn_type)>(is_flash);
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int run_host(int count, char** words) try {
  if (count < 4) return 2;
  const auto has = [&](std::string_view option) {
    return std::find(words + 4, words + count, option) != words + count;
  };
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(words[1], llama_model_default_params());
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = 256;
  settings.n_threads = settings.n_threads_batch = 1;
  choose_attention(settings, !has("unfused"));
  if (has("batches")) settings.n_ubatch = 4;
  if (has("callback")) settings.cb_eval = watch_norms;
  if (has("f32-cache")) settings.type_k = settings.type_v = GGML_TYPE_F32;
  if (has("q8-cache")) settings.type_k = settings.type_v = GGML_TYPE_Q8_0;
  llama_context* context = model != nullptr ? llama_init_from_model(model, settings) : nullptr;
  if (context == nullptr) return 1;

  bool has_failed = false;
  const auto feed = [&](std::vector<llama_token> tokens) {
    has_failed |=
        llama_decode(context, llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()))) != 0;
    const size_t bytes = sizeof(float) * llama_vocab_n_tokens(llama_model_get_vocab(model));
    if (!has_failed) print_hash("logits", llama_get_logits_ith(context, -1), bytes);
  };
  if (has("warm-up")) {
    feed({1, 2});
    llama_memory_clear(llama_get_memory(context), true);
  }
  feed(tokens_in(words[2]));
  for (const llama_token token : tokens_in(words[3])) feed({token});
  llama_free(context);
  llama_model_free(model);
  return has_failed ? 1 : 0;
} catch (const std::exception&) {
  return 2;
}

int main(int count, char** words) { return run_host(count, words); }
