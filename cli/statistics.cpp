#include "statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "anyweights/text.h"
#include "terminal.h"

namespace anyweights::cli {
namespace {

// Heights are logarithmic, or the long tails of trained weights would leave one spike.
std::string sparkline(std::vector<std::uint64_t> counts) {
  constexpr std::size_t kWidest = 16;
  constexpr auto kBars = std::to_array({" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"});
  if (counts.empty()) return {};
  if (counts.size() > kWidest) {
    counts.resize(counts.size() + (counts.size() % 2));
    for (std::size_t i = 0; i < counts.size(); i += 2) counts[i / 2] = counts[i] + counts[i + 1];
    counts.resize(counts.size() / 2);
  }
  const auto tallest = std::log1p(static_cast<double>(std::ranges::max(counts)));
  std::string line;
  for (const std::uint64_t count : counts) {
    const double height = std::log1p(static_cast<double>(count)) / tallest * (kBars.size() - 1);
    line += kBars.at(static_cast<std::size_t>(std::ceil(height)));
  }
  return line;
}

// Whole numbers of up to six digits stay whole.
std::string bound_text(double value) {
  return value == std::trunc(value) && std::fabs(value) < 1e6 ? fmt::format("{}", value)
                                                              : number_text(value);
}

}  // namespace

void print_statistics(std::span<const Tensor> tensors, AllStatistics all) {
  Table table({"name", "dtype", "shape", ">min", ">max", ">mean", ">deviation", ">zeros", ">NaN",
               ">inf", "histogram (log)"});
  std::vector<std::string> not_finite;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    std::vector<std::string> row = {printable(tensor.name), std::string(info(tensor.dtype).name),
                                    shape_text(tensor.shape)};
    if (const auto& values = all[i]) {
      row.insert(row.end(), {bound_text(values->minimum), bound_text(values->maximum),
                             number_text(values->mean), number_text(values->deviation),
                             grouped(values->zeros), grouped(values->nans),
                             grouped(values->infinities), sparkline(values->histogram.counts)});
      if (values->nans + values->infinities > 0) not_finite.push_back(tensor.name);
    } else {
      row.insert(row.end(), {"-", "-", "-", "-", "-", "-", "-", "no values"});
    }
    table.add(std::move(row));
  }
  table.print();
  if (!not_finite.empty())
    say(Voice::warning, "there are NaNs or infinities in " + quote_some(not_finite) + ".");
}

}  // namespace anyweights::cli
