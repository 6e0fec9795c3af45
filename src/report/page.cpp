#include "page.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

namespace anyweights::report {
namespace {

// How a Content-Security-Policy names the one script or style that it allows.
std::string hash_of(std::string_view source) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(source.data()), source.size(), digest.data());
  std::array<unsigned char, 2 * SHA256_DIGEST_LENGTH> base64{};
  const int size = EVP_EncodeBlock(base64.data(), digest.data(), SHA256_DIGEST_LENGTH);
  return "sha256-" + std::string(base64.begin(), base64.begin() + size);
}

// With no "<", no text can end the element that holds the JSON.
std::string without_markup(std::string_view json) {
  std::string out;
  out.reserve(json.size());
  for (std::size_t at = 0; (at = json.find('<')) != json.npos; json.remove_prefix(at + 1))
    out.append(json.substr(0, at)).append("\\u003c");
  out.append(json);
  return out;
}

}  // namespace

std::string assemble(std::string_view name, std::string_view json) {
  const std::string_view style = embedded("style.css");
  std::string script;
  for (const char* part : {"basics.js", "table.js", name == "model" ? "treemap.js" : "layers.js"})
    script += embedded(part);
  script += embedded(fmt::format("{}.js", name));
  return fmt::format(fmt::runtime(embedded("frame.html")), fmt::arg("style", style),
                     fmt::arg("style_hash", hash_of(style)), fmt::arg("script", script),
                     fmt::arg("script_hash", hash_of(script)),
                     fmt::arg("body", embedded(fmt::format("{}.html", name))),
                     fmt::arg("data", without_markup(json)));
}

bool is_page(std::string_view head) {
  constexpr std::string_view kMark = R"(<meta name="generator" content="anyweights">)";
  return head.starts_with("<!doctype html>") && head.find(kMark) != head.npos;
}

}  // namespace anyweights::report
