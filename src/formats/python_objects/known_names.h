// What is known of the names that a pickle may import. Whatever is not listed is unknown code.
#pragma once

#include <cstdint>
#include <string_view>

namespace anyweights::python {

enum class Standing : std::uint8_t {
  data,       ///< Whatever its arguments, it only builds a value.
  unpickler,  ///< It unpickles its argument, so it is data only where we have read that too.
  framework,  ///< It is named like a class of a well-known framework.
  unknown,
};

Standing standing_of(std::string_view name);

}  // namespace anyweights::python
