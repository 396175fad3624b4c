// Usage: MODEL MEL flash|unfused [TOKEN...]. The mel file has float32, by band and then by frame. The first
// two tokens are decoded together, and the rest one at a time.
#include <whisper.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

int main(int count, char** words) try {
  if (count < 4) return 2;
  whisper_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  whisper_context_params settings = whisper_context_default_params();
  settings.flash_attn = std::string_view(words[3]) == "flash";
  whisper_context* context = whisper_init_from_file_with_params(words[1], settings);
  if (context == nullptr) return 1;

  std::vector<float> mel(std::filesystem::file_size(words[2]) / sizeof(float));
  std::ifstream(words[2], std::ios::binary)
      .read(reinterpret_cast<char*>(mel.data()), static_cast<std::streamsize>(mel.size() * sizeof(float)));
  const int bands = whisper_model_n_mels(context);
  if (whisper_set_mel(context, mel.data(), static_cast<int>(mel.size()) / bands, bands) != 0 ||
      whisper_encode(context, 0, 1) != 0)
    return 1;

  std::vector<whisper_token> tokens;
  for (int index = 4; index < count; ++index) tokens.push_back(std::stoi(words[index]));
  for (int done = 0, taken = 2; done + taken <= std::ssize(tokens); done += taken, taken = 1) {
    if (whisper_decode(context, &tokens[done], taken, done, 1) != 0) return 1;
    const size_t row = sizeof(float) * whisper_n_vocab(context);
    const std::string_view last(
        reinterpret_cast<const char*>(whisper_get_logits(context)) + (taken - 1) * row, row);
    std::printf("logits %zx\n", std::hash<std::string_view>()(last));
  }
  whisper_free(context);
} catch (const std::exception&) {
  return 2;
}
