#include "core/errors.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/limits.h"
#include "core/text.h"

namespace anyweights {
namespace {

Note hint_for(int system_error) {
  switch (system_error) {
    case ENOENT: return {"not_found", "check the path."};
    case EACCES:
    case EPERM:
      return {"not_permitted",
              "check the owner and mode of the file and of its folders, with `ls -ld`."};
    case ENOSPC:
    case EDQUOT:
      return {"disk_full", "the disk is full. Free some space, or write to another disk."};
    case EFBIG:
      return {"file_too_large", "this disk or `ulimit -f` allows no file so large. Try " +
                                    option("max-shard-size") + "."};
    case EMFILE: return {"too_many_files", "raise the limit on open files, with `ulimit -n`."};
    default: return {};
  }
}

}  // namespace

Error::Error(Kind kind, const std::string& message, ErrorDetails details)
    : std::runtime_error(Note(message)),
      kind_(kind),
      message_(message),
      details_(std::move(details)) {
  constexpr auto kCodes = std::to_array({"corrupt", "unsupported", "limit", "io", "usage"});
  if (code().empty()) {
    details_.hint = Note(kCodes.at(static_cast<std::size_t>(kind)), hint().text(option));
  }
}

Error damaged(std::string_view file, std::string_view detail, const Note& hint) {
  return {Error::Kind::corrupt,
          fmt::format("{} is damaged: {}.", printable(file), detail),
          {.hint = hint.empty() ? Note("download or save the file again.") : hint}};
}

Error cut_short(std::string_view file, std::string_view detail, std::string_view survivors) {
  const std::string hint =
      fmt::format("the download or copy probably stopped early; fetch it again.{}{}",
                  survivors.empty() ? "" : " ", survivors);
  return {Error::Kind::corrupt,
          fmt::format("{} is cut short: {}.", printable(file), detail),
          {.hint = {"cut_short", hint}}};
}

Error unsupported(std::string_view file, std::string_view predicate, const Note& hint) {
  return {Error::Kind::unsupported, fmt::format("{} {}.", printable(file), predicate), {hint}};
}

Error over_limit(std::string_view file, std::string_view detail, const Limits& limits,
                 std::uint64_t Limits::* limit) {
  const std::string name(limit_name(limit));
  return {Error::Kind::limit,
          fmt::format("{} is over a limit: {}, and the limit {} is {}.", printable(file), detail,
                      name, grouped(limits.*limit)),
          {.hint = "if you trust the file, raise it with " + option("limit", name + "=N") + "."}};
}

Error refused(std::string_view action, const std::string& path, int code, const Note& hint) {
  return {Error::Kind::io,
          fmt::format("cannot {} {}: {}.", action, printable(path),
                      std::generic_category().message(code)),
          {.hint = hint.empty() ? hint_for(code) : hint, .path = path, .system_error = code}};
}

Error misuse(std::string_view detail, const Note& hint) {
  return {Error::Kind::usage, fmt::format("{}.", detail), {hint}};
}

Error with_rule(std::string rule, const Error& error) {
  ErrorDetails details = error.details();
  details.rule = std::move(rule);
  return {error.kind(), error.message().text(option), std::move(details)};
}

Error with_code(std::string code, const Error& error) {
  ErrorDetails details = error.details();
  details.hint = Note(std::move(code), error.hint().text(option));
  return {error.kind(), error.message().text(option), std::move(details)};
}

Error about_tensor(std::string_view name, const Error& error) {
  return {error.kind(),
          fmt::format("cannot read tensor {}: {}", quote(name), error.message().text(option)),
          error.details()};
}

bool may_be_salvaged(const Error& error) {
  return error.code() == "cut_short" || error.code() == "shards_missing" ||
         error.code() == kMetadataNotText;
}

Error with_salvage_hint(const Error& error) {
  ErrorDetails details = error.details();
  details.hint = {error.code(), error.hint().text(option) + " Converting it with " +
                                    option("salvage") + " recovers the tensors that are whole."};
  return {error.kind(), error.message().text(option), std::move(details)};
}

}  // namespace anyweights
