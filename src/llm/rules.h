// The tensors that one config implies: what each is called, and looks like, on either side.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llm/changes.h"

namespace anyweights::llm {

/// For the first dimension of a table of tokens, which the config need not give.
constexpr std::uint64_t kAnyRows = std::numeric_limits<std::uint64_t>::max();

/// How one tensor of Hugging Face becomes one or more of GGUF.
struct Rule {
  struct Part {
    std::string gguf;
    std::uint64_t length = 0;  ///< Of its runs along `axis`, if there are several parts.
    Changes changes{};
  };

  /// The name in Hugging Face. With a *, it stands for one tensor for each index of the first
  /// dimension. If it is empty, the GGUF tensor is zeros, which llama.cpp loads and never uses.
  std::string hub;
  Shape shape;
  Changes changes;  ///< Before it is split.
  std::vector<Part> parts;
  std::size_t axis = 0;
  bool is_optional = false;
  /// The way back drops it: it is a copy, or transformers has no use for it.
  bool is_one_way = false;

  bool is_stack() const { return hub.find('*') != std::string::npos; }
  /// The name of one tensor of a stack.
  std::string hub_at(std::uint64_t index) const;
  Shape lengths() const;
};

struct Plan {
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  /// Where a folder may store a weight in several forms, each form has a rule. Converting to GGUF
  /// follows the first that fits, and converting back follows the first of all.
  std::deque<Rule> rules;
  /// Tied weights, as (copy, original). The copy is dropped unless both are stored and differ.
  Pairs ties;
  /// A part of a name, and how the rules spell it.
  Pairs spellings;
  /// The starts of the names of weights that llama.cpp does not run.
  std::vector<std::string> unused;
};

/// Adds to a plan. All names are under the two prefixes that it has.
class Rules {
 public:
  explicit Rules(Plan& plan) : plan_(&plan) {}

  Rules under(std::string_view gguf, std::string_view hub) const;
  /// Under "GGUF.INDEX." and "HUB.INDEX.".
  Rules layer(std::uint64_t index, std::string_view hub = "layers",
              std::string_view gguf = "blk") const;

  Rule& add(std::string_view gguf, std::string_view hub, Shape shape, Changes changes = {}) const;
  /// The same, with ".weight" after both names.
  Rule& weight(std::string_view gguf, std::string_view hub, Shape shape,
               Changes changes = {}) const;
  /// A weight, and perhaps a bias for its rows, with the same changes.
  void weight_and_bias(std::string_view gguf, std::string_view hub, const Shape& shape,
                       bool has_bias, const Changes& changes = {}) const;
  Rule& split(std::string_view hub, Shape shape, std::size_t axis, std::vector<Rule::Part> parts,
              Changes changes = {}) const;
  void fill(std::string_view gguf, Shape shape) const;

  /// `to` is a whole name.
  void tie(std::string_view hub, std::string_view to) const;
  void respell(std::string_view found, std::string_view as) const;
  void leave_out(std::string_view hub) const;

 private:
  Plan* plan_;
  std::string gguf_;
  std::string hub_;
};

}  // namespace anyweights::llm
