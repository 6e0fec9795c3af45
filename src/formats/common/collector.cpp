#include "formats/common/collector.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/common/non_models.h"
#include "formats/format.h"

namespace anyweights {

Shape Collector::shape_of(std::span<const std::int64_t> dimensions) const {
  check_rank_limit(file_, dimensions.size(), limits());
  if (std::ranges::any_of(dimensions, [](std::int64_t dimension) { return dimension < 0; })) {
    throw damaged(file_, "a tensor has a negative dimension");
  }
  Shape shape(dimensions.begin(), dimensions.end());
  if (!byte_count(DType::C128, shape)) {
    throw damaged(file_, "the size of a tensor of shape " + shape_text(shape) + " overflows");
  }
  return shape;
}

void Collector::add(const std::string& name, DType dtype, Shape shape, const Describe& describe) {
  const std::uint64_t size = byte_count(dtype, shape).value_or(0);
  BytesPtr data;
  try {
    data = describe(size);
    if (data->size() != size) throw wrong_size(file_, data->size(), size);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::io) throw;
    report_finding(options_, {Finding::Kind::unread, {}, error.what()});
    data = absent_bytes(size, error);
  }
  checkpoint_.tensors.push_back({claim(name), dtype, std::move(shape), std::move(data)});
  check_tensor_limit(file_, checkpoint_.tensors.size(), limits());
}

void Collector::add_unknown(const std::string& name, std::uint64_t type, Shape shape) {
  add(name, DType::UNKNOWN, std::move(shape), [&](std::uint64_t) -> BytesPtr {
    throw unsupported(file_, fmt::format("has a tensor of the unknown type {}", type));
  });
}

void Collector::add_extra(const std::string& name) { checkpoint_.extras.push_back(claim(name)); }

void Collector::note(std::string code, std::string text) {
  Note note(std::move(code), std::move(text));
  if (std::ranges::count(checkpoint_.notes, note) == 0) checkpoint_.notes.add(std::move(note));
}

void Collector::allow_growth(std::uint64_t stored, std::uint64_t size) const {
  check_growth_limit(file_, stored, size, limits());
}

// Names may repeat one long scope, so their sum is not bounded by the size of the file.
std::string Collector::claim(const std::string& name) {
  name_bytes_ += name.size() + sizeof(Tensor);
  if (name_bytes_ > limits().header_bytes) {
    throw over_limit(file_, "its list of tensors is very long", limits(), &Limits::header_bytes);
  }
  return names_.claim(as_utf8(name));
}

Error wrong_size(const std::string& file, std::uint64_t found, std::uint64_t size) {
  return damaged(file, fmt::format("it has {} for a tensor whose shape needs {}",
                                   counted(found, "byte"), grouped(size)));
}

Error runs_past(const Source& file, std::uint64_t offset, std::uint64_t size) {
  const auto non_model = identify_non_model(file);  // Such as a Git LFS pointer.
  if (non_model && non_model->kind() == Error::Kind::corrupt) return *non_model;
  return cut_short(
      file.name, fmt::format("the tensor needs {} at byte {}, but the file holds {}",
                             counted(size, "byte"), grouped(offset), grouped(file.bytes->size())));
}

void drop_repeated_keys(Metadata& metadata) {
  std::unordered_map<std::string, std::size_t> places;
  for (Metadata::Entry& entry : std::exchange(metadata.entries, {})) {
    const auto [place, fresh] = places.try_emplace(entry.key, places.size());
    (fresh ? metadata.entries.emplace_back() : metadata.entries[place->second]) = std::move(entry);
  }
}

}  // namespace anyweights
