#include "io/team/sync.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <charconv>

#include "core/errors.h"
#include "core/text.h"

namespace anyweights {
namespace {

constexpr char kDone = '+';
constexpr char kFailed = '!';

Error garbled() { return misuse("the processes of the team do not understand each other"); }

std::string describe(const Error& error) {
  const ErrorDetails& details = error.details();
  return kFailed + pack(std::to_array<std::string>(
                       {std::to_string(static_cast<int>(error.kind())),
                        error.message().text(option), error.code(), details.hint.text(option),
                        details.rule, details.path, std::to_string(details.system_error)}));
}

Error failure_of(std::size_t rank, std::string_view description) {
  constexpr std::size_t kFields = 7;
  const std::vector<std::string> fields = unpack(description);
  if (fields.size() != kFields) return garbled();
  return {static_cast<Error::Kind>(std::stoi(fields[0])),
          fmt::format("on rank {}: {}", rank, fields[1]),
          {{fields[2], fields[3]}, fields[4], fields[5], std::stoi(fields[6])}};
}

}  // namespace

TeamSync::TeamSync(Team team) : team_(std::move(team)) {
  if (team_.rank >= team_.size) {
    throw misuse(fmt::format("a team of {} has no rank {}", team_.size, team_.rank));
  }
  if (team_.size > 1 && !team_.exchange) throw misuse("the team has no way to exchange messages");
}

std::vector<std::string> TeamSync::step(const std::function<std::string()>& work) {
  std::string message;
  std::exception_ptr failure;
  try {
    message = kDone + work();
  } catch (const Error& error) {
    failure = std::current_exception();
    message = describe(error);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    message = describe({Error::Kind::io,
                        fmt::format("it was stopped: {}", printable(error.what())),
                        {.hint = {"rank_stopped", ""}, .system_error = ECANCELED}});
  }
  if (failure && failure == shared_) std::rethrow_exception(failure);
  try {
    return meet(message, failure);
  } catch (...) {
    shared_ = std::current_exception();  // If the exchange itself broke, nobody is left to tell.
    throw;
  }
}

std::vector<std::string> TeamSync::meet(const std::string& message,
                                        const std::exception_ptr& own_failure) {
  std::vector<std::string> messages = size() > 1 ? team_.exchange(message) : std::vector{message};
  if (messages.size() != size()) throw garbled();
  // All must fail in the same way, since a caller may try again after some kinds of error.
  for (std::size_t other = 0; other < messages.size(); ++other) {
    if (messages[other].starts_with(kDone)) {
      messages[other].erase(0, 1);
      continue;
    }
    if (own_failure && messages[other] == message) std::rethrow_exception(own_failure);
    if (!messages[other].starts_with(kFailed)) throw garbled();
    throw failure_of(other, std::string_view(messages[other]).substr(1));
  }
  return messages;
}

std::string pack(std::span<const std::string> texts) {
  std::string packed;
  for (const std::string& text : texts) packed += fmt::format("{}:{}", text.size(), text);
  return packed;
}

std::vector<std::string> unpack(std::string_view packed) {
  std::vector<std::string> texts;
  while (!packed.empty()) {
    const std::size_t colon = packed.find(':');
    std::size_t size = 0;
    std::from_chars(packed.data(), packed.data() + packed.size(), size);
    if (colon == std::string_view::npos || size >= packed.size() - colon) throw garbled();
    texts.emplace_back(packed.substr(colon + 1, size));
    packed.remove_prefix(colon + 1 + size);
  }
  return texts;
}

void share_any_failure(const std::optional<Team>& team, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception&) {
    if (team) TeamSync(*team).step([]() -> std::string { throw; });
    throw;
  }
}

}  // namespace anyweights
