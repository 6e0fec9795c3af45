// The rules of the format. All are checked before any tensor is handed out.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/checked.h"
#include "core/errors.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/common/writing.h"
#include "formats/safetensors/header.h"
#include "formats/safetensors/safetensors.h"
#include "io/cursor.h"

namespace anyweights::safetensors {
namespace {

using Extent = Header::Extent;

constexpr const char* kNotCovered = "incomplete metadata, file not fully covered";

std::uint64_t read_header_size(const Source& source, const Limits& limits) {
  const auto refuse = [&](const char* rule, const Error& error) {
    return with_rule(rule, identify_non_model(source).value_or(error));
  };
  const std::uint64_t file_size = source.bytes->size();
  if (file_size < kLengthBytes) {
    throw refuse("header too small",
                 cut_short(source.name, "it has only " + counted(file_size, "byte")));
  }
  const auto size = Cursor(source, "its header").number<std::uint64_t>();
  const std::string claim = "it claims a header of " + counted(size, "byte");
  if (size > limits.header_bytes) {
    throw refuse("header too large",
                 size <= file_size ? over_limit(source.name, claim, limits, &Limits::header_bytes)
                                   : damaged(source.name,
                                             fmt::format("{}, which is too large: the limit is {}",
                                                         claim, human_bytes(limits.header_bytes)),
                                             "it is probably not a safetensors file."));
  }
  if (!fits(kLengthBytes, size, file_size)) {
    throw with_rule("invalid header length",
                    cut_short(source.name, claim + ", but the file holds " + grouped(file_size)));
  }
  if (size == 0) throw refuse(kInvalidJson, damaged(source.name, "its header is empty"));
  return size;
}

void check_names(const std::string& file, const std::vector<Tensor>& tensors) {
  if (const auto twice = repeated_name(tensors)) {
    throw with_rule(kInvalidJson,
                    damaged(file, "its header has a duplicate tensor name " + quote(*twice),
                            "readers disagree on which one counts, so do not trust this file."));
  }
}

void sort_by_offset(Header& header) {
  const auto position = [](Extent extent) { return std::pair(extent.begin, extent.end); };
  if (std::ranges::is_sorted(header.extents, {}, position)) return;
  std::vector<std::size_t> order(header.tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return position(header.extents[i]); });
  std::vector<Tensor> tensors;
  tensors.reserve(order.size());
  for (const std::size_t i : order) tensors.push_back(std::move(header.tensors[i]));
  header.tensors = std::move(tensors);
  std::ranges::sort(header.extents, {}, position);
}

void check_position(const std::string& file, const Header& header, std::size_t i) {
  const auto [begin, end] = header.extents[i];
  const std::uint64_t expected = i == 0 ? 0 : header.extents[i - 1].end;
  if (begin == expected && end >= begin) return;
  const std::string& name = header.tensors[i].name;
  std::string detail;
  if (end < begin) {
    detail = fmt::format("tensor {} ends at {}, before it begins at {}", quote(name), end, begin);
  } else if (begin > expected) {
    detail = fmt::format("there is a gap of {} before tensor {}, from {} to {}",
                         counted(begin - expected, "byte"), quote(name), expected, begin);
  } else {
    detail =
        fmt::format("tensors {} and {} overlap, from {} to {}", quote(header.tensors[i - 1].name),
                    quote(name), begin, std::min(end, expected));
  }
  throw with_rule(fmt::format("invalid offset for tensor `{}`", printable(name)),
                  damaged(file, detail));
}

void check_size(const std::string& file, const Tensor& tensor, Extent extent) {
  const DTypeInfo& type = info(tensor.dtype);
  const auto refuse = [&](const char* rule, std::string_view clause) {
    return with_rule(rule, damaged(file, fmt::format("tensor {} is {} {}, {}", quote(tensor.name),
                                                     type.name, shape_text(tensor.shape), clause)));
  };
  const Checked count = element_count(tensor.shape);
  const Checked size = byte_count(tensor.dtype, tensor.shape);
  if (count && *count % type.block_elements != 0) {
    throw refuse(
        "The slice is slicing for subbytes dtypes, and the slice does not end up at a byte "
        "boundary, this is invalid.",
        "whose bits do not end on a byte boundary");
  }
  if (!size || *size >> 61 != 0) {
    throw refuse("overflow computing buffer size from shape and/or element type",
                 "whose size overflows 64 bits");
  }
  if (*size != extent.end - extent.begin && tensor.dtype != DType::UNKNOWN) {
    throw refuse("invalid shape, data type, or offset for tensor",
                 fmt::format("a shape that takes {}, but its offsets span {}",
                             counted(*size, "byte"), grouped(extent.end - extent.begin)));
  }
}

std::optional<Error> check_length(const std::string& file, const Header& header,
                                  std::uint64_t held) {
  const std::uint64_t listed = header.extents.empty() ? 0 : header.extents.back().end;
  if (held == listed) return std::nullopt;
  if (held > listed) {
    return with_rule(kNotCovered,
                     damaged(file,
                             fmt::format("it has {} after its last tensor",
                                         counted(held - listed, "trailing byte")),
                             "something was appended to it, perhaps by a download that resumed "
                             "wrongly; fetch it again."));
  }
  const auto whole = std::ranges::count_if(header.extents, [&](Extent e) { return e.end <= held; });
  const bool alike = human_bytes(listed) == human_bytes(held);
  const auto amount = [&](std::uint64_t n) { return alike ? counted(n, "byte") : human_bytes(n); };
  return with_rule(kNotCovered,
                   cut_short(file,
                             fmt::format("its header lists {} of tensors, but the file holds {}",
                                         amount(listed), amount(held)),
                             fmt::format("{} of {} are whole.", whole,
                                         counted(header.extents.size(), "tensor"))));
}

}  // namespace

Checkpoint read_as_stored(const Source& source, const OpenOptions& options) {
  const std::uint64_t header_size = read_header_size(source, options.limits);
  Header header = parse_header(source, header_size, options.limits);
  check_names(source.name, header.tensors);
  sort_by_offset(header);
  for (std::size_t i = 0; i < header.tensors.size(); ++i) {
    check_position(source.name, header, i);
    check_size(source.name, header.tensors[i], header.extents[i]);
  }

  Checkpoint checkpoint;
  if (header.metadata_fault) report_fault(checkpoint, options, *header.metadata_fault);
  const std::uint64_t start = kLengthBytes + header_size;
  const std::uint64_t held = source.bytes->size() - start;
  if (auto fault = check_length(source.name, header, held)) {
    report_fault(checkpoint, options, std::move(*fault));
  }
  for (std::size_t i = 0; i < header.tensors.size(); ++i) {
    const auto [begin, end] = header.extents[i];
    BytesPtr& data = header.tensors[i].data;
    if (data) {
      data = absent_bytes(end - begin, *data->absence());
    } else if (end > held) {
      data = absent_bytes(end - begin, cut_short(source.name, "it ends before this tensor does"));
    } else {
      data = subrange(source.bytes, start + begin, end - begin);
    }
  }
  if (!header.irregular.empty()) {
    checkpoint.notes.add("irregular_header",
                         "the header describes " + quote_some(header.irregular) +
                             " in a form outside the specification, which some readers refuse.");
  }
  checkpoint.format = "safetensors";
  checkpoint.tensors = std::move(header.tensors);
  checkpoint.metadata = std::move(header.metadata);
  return checkpoint;
}

}  // namespace anyweights::safetensors
