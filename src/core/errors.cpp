#include "core/errors.h"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/limits.h"
#include "core/text.h"

namespace anyweights {
namespace {

Error make(Error::Kind kind, const std::string& message, std::string hint) {
  return {kind, message, {.hint = std::move(hint)}};
}

std::string hint_for(int code) {
  switch (code) {
    case ENOENT: return "check the path.";
    case EACCES:
    case EPERM: return "check the owner and mode of the file and of its folders, with `ls -ld`.";
    case ENOSPC:
    case EDQUOT: return "the disk is full. Free some space, or write to another disk.";
    case EFBIG: return "this disk or `ulimit -f` allows no file so large. Try --max-shard-size.";
    case EMFILE: return "raise the limit on open files, with `ulimit -n`.";
    default: return {};
  }
}

}  // namespace

Error damaged(std::string_view file, std::string_view detail, std::string hint) {
  if (hint.empty()) hint = "download or save the file again.";
  return make(Error::Kind::corrupt, fmt::format("{} is damaged: {}.", printable(file), detail),
              std::move(hint));
}

Error cut_short(std::string_view file, std::string_view detail, std::string_view survivors) {
  return make(Error::Kind::corrupt, fmt::format("{} is cut short: {}.", printable(file), detail),
              fmt::format("the download or copy probably stopped early; fetch it again.{}{}",
                          survivors.empty() ? "" : " ", survivors));
}

Error unsupported(std::string_view file, std::string_view predicate, std::string hint) {
  return make(Error::Kind::unsupported, fmt::format("{} {}.", printable(file), predicate),
              std::move(hint));
}

Error over_limit(std::string_view file, std::string_view detail, const Limits& limits,
                 std::uint64_t Limits::* limit) {
  const std::string_view name = limit_name(limit);
  return make(Error::Kind::limit,
              fmt::format("{} is over a limit: {}, and the limit {} is {}.", printable(file),
                          detail, name, grouped(limits.*limit)),
              fmt::format("if you trust the file, raise it with --limit {}=N.", name));
}

Error refused(std::string_view action, const std::string& path, int code, std::string hint) {
  return {Error::Kind::io,
          fmt::format("cannot {} {}: {}.", action, printable(path),
                      std::generic_category().message(code)),
          {.hint = hint.empty() ? hint_for(code) : std::move(hint),
           .path = path,
           .system_error = code}};
}

Error misuse(std::string_view detail, std::string hint) {
  return make(Error::Kind::usage, fmt::format("{}.", detail), std::move(hint));
}

Error with_rule(std::string rule, const Error& error) {
  ErrorDetails details = error.details();
  details.rule = std::move(rule);
  return {error.kind(), error.what(), std::move(details)};
}

Error about_tensor(std::string_view name, const Error& error) {
  return {error.kind(), fmt::format("cannot read tensor {}: {}", quote(name), error.what()),
          error.details()};
}

}  // namespace anyweights
