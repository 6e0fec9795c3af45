// Text for people, which programs need not parse.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace anyweights {

/// How a front refers to an option. It gets the name of the flag with no dashes, as in "tied", and
/// a value, as in "once", which may be empty.
using OptionNamer = std::function<std::string(std::string_view name, std::string_view value)>;

/// A note, a hint or the message of an error. As a string, it names options as the command line
/// does: "leave out --tied once."
class Note : public std::string {
 public:
  Note() = default;
  Note(std::string text) : Note({}, std::move(text)) {}
  Note(const char* text) : Note({}, text) {}
  Note(std::string code, std::string text, bool is_loss = false);

  /// A name for what it says, such as "metadata_left_out", which stays the same in later releases.
  const std::string& code() const { return code_; }

  /// Whether it says that something of the input is not in the output.
  bool is_loss() const { return is_loss_; }

  /// The text, with options as `namer` names them.
  std::string text(const OptionNamer& namer) const;

 private:
  std::string code_;
  std::string with_placeholders_;  // Empty if it names no option.
  bool is_loss_ = false;
};

/// The texts of notes, in order. `all` gives them with their codes.
class Notes : public std::vector<std::string> {
 public:
  using vector::vector;
  Notes(std::vector<std::string> texts) : vector(std::move(texts)) {}

  void add(Note note);
  void add(std::string code, std::string text) { add({std::move(code), std::move(text)}); }
  void add_loss(std::string code, std::string text) {
    add({std::move(code), std::move(text), true});
  }
  void append(const Notes& others);
  /// Removes those with this code, and returns whether there were any.
  bool drop(std::string_view code);

  /// A text that was added as a plain string has an empty code.
  std::vector<Note> all() const;

 private:
  std::map<std::string, Note> by_text_;
};

}  // namespace anyweights
