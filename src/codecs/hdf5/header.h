// Object headers: the lists of messages that say what a group or a dataset is.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codecs/hdf5/file.h"

namespace anyweights::hdf5 {

enum class Message : std::uint8_t {
  dataspace = 1,
  link_info = 2,
  datatype = 3,
  old_fill_value = 4,
  fill_value = 5,
  link = 6,
  external_files = 7,
  layout = 8,
  filters = 11,
  attribute = 12,
  continuation = 16,
  symbol_table = 17,
  attribute_info = 21,
  newest = 24,
};

class Header {
 public:
  Header(File& file, std::uint64_t address);

  /// A message that lies in another object's header is fetched from there.
  std::vector<Fields> all(Message type) const;
  std::optional<Fields> find(Message type) const;

  /// The message that `reference` stands for.
  static Fields shared(File& file, Fields reference, Message type);

 private:
  struct Entry {
    Message type;
    bool is_shared;
    Fields content;
  };

  Fields read_first_block(std::uint64_t address);
  void read_messages(Fields block);

  File& file_;
  bool old_ = false;
  bool ordered_ = false;  // Each message has a creation order.
  std::vector<Entry> entries_;
};

}  // namespace anyweights::hdf5
