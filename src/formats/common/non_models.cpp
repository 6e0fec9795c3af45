#include "formats/common/non_models.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/format.h"
#include "io/paths.h"

namespace anyweights {
namespace {

struct Foreign {
  std::string_view magic;
  std::string_view what;
  std::string_view hint;
};

constexpr std::string_view kUnpack = "unpack it first.";

constexpr auto kForeign = std::to_array<Foreign>({
    {"7z\xBC\xAF", "a 7-Zip archive", kUnpack},
    {"Rar!", "a RAR archive", kUnpack},
});

// Models that are whole, and that we do not read. Each is known by bytes at an offset, or failing
// that by its extensions.
struct ForeignModel {
  std::string_view what;
  std::string_view extensions;
  std::string_view magic{};
  std::size_t offset = 0;
};

constexpr auto kForeignModels = std::to_array<ForeignModel>({
    {"an XGBoost model", ".ubj", {"{L\0\0\0\0\0\0\0\7learner", 17}},
    {"an XGBoost model", ".xgb .bst", "{\"learner\":"},
    {"a LightGBM model", "", "tree\nversion="},
    {"a CatBoost model", ".cbm", "CBM1"},
    {"an ExecuTorch program", ".pte", "ET12", 4},
    {"a model in llama.cpp's old GGML format", ".ggml", "lmgg"},
    {"a model in llama.cpp's old GGML format", "", "tjgg"},
    {"a model in llama.cpp's old GGML format", "", "fmgg"},
    {"a fastText model", ".ftz", "\xBA\x16\x4F\x2F"},
    {"a file of MXNet's parameters", ".params", {"\x12\x01\0\0\0\0\0\0", 8}},
    {"a model in ONNX Runtime's own format", ".ort", "ORTM", 4},
    {"a Caffe model", ".caffemodel .solverstate .binaryproto"},
    {"a model of Lua Torch", ".t7"},
    {"a file of Darknet's weights", ".weights"},
    {"a part of Paddle's inference format", ".pdiparams .pdmodel"},
    {"an MNN model", ".mnn"},
    {"an RKNN model", ".rknn"},
    {"a LiteRT-LM bundle", ".litertlm"},
});

Error foreign_model(std::string_view file, std::string_view what) {
  return unsupported(file, fmt::format("is {}, which this version does not read", what),
                     {"format_not_read",
                      "export its weights with the program that wrote it. `anyweights formats` "
                      "lists what can be read."});
}

Error not_a_model(const Source& source, const char* code, std::string_view predicate,
                  std::string hint) {
  return {Error::Kind::corrupt,
          fmt::format("{} {}.", printable(source.name), predicate),
          {.hint = {code, std::move(hint)}}};
}

bool is_web_page(std::string_view head) {
  const std::size_t start = head.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  if (start == std::string_view::npos || head[start] != '<') return false;
  const std::string text = lowercase(head);
  return std::ranges::any_of(std::array{"<!doctype", "<html", "<head", "<body", "<?xml"},
                             [&](const char* tag) { return text.find(tag) != std::string::npos; });
}

bool is_plain_text(std::string_view head) {
  return std::ranges::all_of(
      head, [](char c) { return (c >= ' ' && c <= '~') || c == '\n' || c == '\r' || c == '\t'; });
}

}  // namespace

std::optional<Error> identify_non_model(const Source& source) {
  const std::string head = read_string(*source.bytes, 0, kHeadBytes);
  if (head.empty()) {
    return not_a_model(source, "empty_file", "is empty (0 bytes)",
                       "the download or the save did not finish; fetch it again.");
  }
  if (head.find("version https://git-lfs.github.com/spec/") < 4) {
    return not_a_model(source, "lfs_pointer", "is a Git LFS pointer, not the model itself",
                       "run `git lfs pull` in its repository to fetch the real file.");
  }
  if (is_macos_metadata(source)) {
    return unsupported(source.name, "is metadata that macOS left, not a model",
                       "give the file whose name does not start with \"._\".");
  }
  if (is_web_page(head)) {
    return not_a_model(
        source, "web_page", "is an HTML or XML page, not a model",
        "the server sent a page in place of the file. Check that the link is a direct "
        "one (on Hugging Face, /resolve/ and not /blob/), and that you are logged in.");
  }
  if (head.size() >= 8 && head.find_first_not_of('\0') == std::string::npos) {
    return not_a_model(
        source, "only_zeros", "starts with nothing but zeros",
        "space was set aside for it, but the download is incomplete; fetch it again.");
  }
  if (auto archive = identify_foreign_archive(source.name, head)) return archive;
  if (auto model = identify_foreign_model(source.name, head)) return model;
  if (is_plain_text(head)) {
    const std::string first_line = head.substr(0, std::min<std::size_t>(head.find('\n'), 80));
    return unsupported(source.name, "is text, not a model. It starts with " + quote(first_line),
                       "if it was downloaded, that may be the server's error message.");
  }
  return std::nullopt;
}

std::optional<Error> identify_foreign_archive(std::string_view file, std::string_view head) {
  for (const Foreign& foreign : kForeign) {
    if (!head.starts_with(foreign.magic)) continue;
    return unsupported(file, fmt::format("is {}, which this version does not read", foreign.what),
                       std::string(foreign.hint));
  }
  return std::nullopt;
}

std::optional<Error> identify_foreign_model(std::string_view file, std::string_view head) {
  for (const auto& [what, extensions, magic, offset] : kForeignModels) {
    const bool has_magic =
        !magic.empty() && head.substr(std::min(offset, head.size())).starts_with(magic);
    if (has_magic || (has_word(extensions, extension_of(file)) && !is_plain_text(head))) {
      return foreign_model(file, what);
    }
  }
  return std::nullopt;
}

std::optional<Error> identify_foreign_model(const Directory& archive) {
  for (const std::string& member : archive.list()) {
    if (member.ends_with("/.data/extern_modules"))
      return foreign_model(archive.name(), "a torch.package");
  }
  return std::nullopt;
}

bool is_macos_metadata(const Source& source) {
  constexpr std::string_view kAppleDouble("\x00\x05\x16\x07", 4);
  return base_name(source.name).starts_with("._") &&
         read_string(*source.bytes, 0, kAppleDouble.size()) == kAppleDouble;
}

Error misnamed(const Source& source, std::string_view what) {
  return unsupported(source.name, fmt::format("is not {}, nor in any other known format", what),
                     "`anyweights formats` lists what can be read.");
}

}  // namespace anyweights
