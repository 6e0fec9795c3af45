#pragma once

#include <string>
#include <vector>

#include "io/directory.h"

namespace anyweights::testing {

/// Tests run in the fixtures' folder.
inline std::vector<std::string> fixtures() {
  std::vector<std::string> names = LocalFolder(".").list();
  std::erase_if(names, [](const std::string& name) { return name.ends_with(".py"); });
  return names;
}

}  // namespace anyweights::testing
