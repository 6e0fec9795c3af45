#include "boundary.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "anyweights/files.h"
#include "anyweights/text.h"

struct anyweights_error {
  std::int32_t kind;
  std::string code;
  std::string message;
  std::string hint{};
  int system_error = 0;
};

namespace anyweights::c {
namespace {

// As they are passed to anyweights_options_set: "force", or "tied" = "once".
std::string as_arguments(std::string_view name, std::string_view value) {
  const auto quoted = [](std::string_view text) { return '"' + std::string(text) + '"'; };
  return value.empty() ? quoted(name) : quoted(name) + " = " + quoted(value);
}

std::int32_t kind_to_c(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::corrupt: return ANYWEIGHTS_ERROR_CORRUPT;
    case Error::Kind::unsupported: return ANYWEIGHTS_ERROR_UNSUPPORTED;
    case Error::Kind::limit: return ANYWEIGHTS_ERROR_LIMIT;
    case Error::Kind::io: return ANYWEIGHTS_ERROR_IO;
    case Error::Kind::usage: return ANYWEIGHTS_ERROR_USAGE;
  }
  return ANYWEIGHTS_ERROR_INTERNAL;
}

// Shared, and never freed. Its strings are so short that making them allocates nothing.
anyweights_error* out_of_memory() {
  static anyweights_error error{ANYWEIGHTS_ERROR_MEMORY, "out_of_memory", "out of memory."};
  return &error;
}

anyweights_error describe_current_exception() {
  const auto unexpected = [](const std::string& what) {
    return anyweights_error{ANYWEIGHTS_ERROR_INTERNAL, "internal",
                            "an exception ended the work: " + printable(what) + ".",
                            "unless your callback threw it, this is a bug in anyweights."};
  };
  try {
    throw;
  } catch (const Error& error) {
    return {kind_to_c(error.kind()), error.code(), error.message().text(as_arguments),
            error.hint().text(as_arguments), error.details().system_error};
  } catch (const Cancelled&) {
    return {ANYWEIGHTS_ERROR_CANCELLED, "cancelled", "the work was cancelled."};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return unexpected(error.what());
  } catch (...) {
    return unexpected("it is of no known type");
  }
}

}  // namespace

anyweights_error* current_error() {
  try {
    return new anyweights_error(describe_current_exception());
  } catch (...) {
    return out_of_memory();
  }
}

Error null_argument(std::string_view name) {
  return misuse("the argument " + quote(name) + " is NULL", {"null_argument", ""});
}

void require_index(std::size_t index, std::size_t count, std::string_view noun) {
  if (index < count) return;
  throw misuse("the index " + std::to_string(index) + " is past the end of " + counted(count, noun),
               {"out_of_range", ""});
}

BytesPtr lent_bytes(const void* data, std::size_t size, anyweights_release release, void* context) {
  // A shared_ptr calls its deleter even if it cannot be made, and even for a null pointer.
  const std::shared_ptr<void> loan(context, [release](void* lender) {
    // What it throws can be told to no one, since the last use may end in a function that frees.
    if (release != nullptr) anyweights_error_free(guarded([&] { release(lender); }));
  });
  return borrow_bytes(array_from(static_cast<const std::byte*>(data), size, "data"), loan);
}

}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

void anyweights_notes::add(const Note& note) {
  all.emplace_back(note.code(), note.text(as_arguments), note.is_loss());
}

void anyweights_notes::append(const Notes& notes) {
  for (const Note& note : notes.all()) add(note);
}

anyweights_string anyweights_string_of(const char* text) {
  return text != nullptr ? anyweights_string{text, std::strlen(text)} : kNoText;
}

const char* anyweights_version() { return version().data(); }  // It views a literal.

int32_t anyweights_error_kind(const anyweights_error* error) {
  return error != nullptr ? error->kind : ANYWEIGHTS_OK;
}

anyweights_string anyweights_error_code(const anyweights_error* error) {
  return error != nullptr ? to_c(error->code) : kNoText;
}

anyweights_string anyweights_error_message(const anyweights_error* error) {
  return error != nullptr ? to_c(error->message) : kNoText;
}

anyweights_string anyweights_error_hint(const anyweights_error* error) {
  return error != nullptr ? to_c(error->hint) : kNoText;
}

int32_t anyweights_error_errno(const anyweights_error* error) {
  return error != nullptr ? error->system_error : 0;
}

void anyweights_error_free(anyweights_error* error) {
  if (error != out_of_memory()) delete error;
}

size_t anyweights_notes_count(const anyweights_notes* notes) {
  return notes != nullptr ? notes->all.size() : 0;
}

bool anyweights_notes_have_loss(const anyweights_notes* notes) {
  return notes != nullptr && std::ranges::any_of(notes->all, &Note::is_loss);
}

anyweights_error* anyweights_notes_get(const anyweights_notes* notes, size_t index,
                                       anyweights_note* note) {
  return guarded([&] {
    anyweights_note& result = output(note, "note");
    const Note& found = item_at(required(notes, "notes").all, index, "note");
    result = {to_c(found.code()), to_c(found), found.is_loss()};
  });
}
