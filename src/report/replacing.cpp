#include "report/replacing.h"

#include <filesystem>
#include <fstream>

namespace anyweights::report {

bool is_expendable(const std::string& path, bool (*is_report)(std::string_view head)) {
  constexpr std::size_t kHead = 256;
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return false;
  std::ifstream file(path, std::ios::binary);
  std::string head(kHead, '\0');
  head.resize(static_cast<std::size_t>(file.read(head.data(), kHead).gcount()));
  return file.is_open() && (head.empty() || is_report(head));
}

}  // namespace anyweights::report
