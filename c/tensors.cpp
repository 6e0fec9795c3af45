// Tensors: describing, reading, mapping, slicing, and making them from memory.

#include <array>
#include <utility>

#include "anyweights/arrays.h"
#include "anyweights/suggest.h"
#include "anyweights/text.h"
#include "call.h"
#include "handles.h"

namespace anyweights::c {
namespace {

DType dtype_from(const char* name) {
  const std::string text = text_from(name, "dtype");
  const DType dtype = parse_dtype(text).value_or(DType::UNKNOWN);
  if (dtype != DType::UNKNOWN) return dtype;
  throw misuse(quote(text) + " is not a dtype", did_you_mean_dtype(text));
}

std::string type_and_shape(const Tensor& tensor) {
  return std::string(info(tensor.dtype).name) + " " + shape_text(tensor.shape);
}

// A tensor with no values may have no size either, and reading nothing of it would succeed.
const Tensor& with_values(const anyweights_tensor* handle) {
  const Tensor& tensor = required(handle, "tensor").tensor;
  if (const Error* absence = tensor.data->absence()) throw about_tensor(tensor.name, *absence);
  return tensor;
}

std::span<std::byte> memory_for(const Tensor& tensor, void* out, std::size_t size) {
  if (size == tensor.data->size()) return array_from(static_cast<std::byte*>(out), size, "out");
  throw misuse("tensor " + quote(tensor.name) + " takes " + counted(tensor.data->size(), "byte") +
                   " as " + type_and_shape(tensor) + ", but the buffer has " + grouped(size),
               {"wrong_size", ""});
}

void read_and_verify(std::span<const Tensor> tensors,
                     std::span<const std::span<std::byte>> memories, const Execution& execution) {
  read_into(tensors, memories, execution);
  for (const Tensor& tensor : tensors) reading_tensor(tensor.name, [&] { tensor.data->verify(); });
}

// Only the cast of a whole model counts what it loses, so the tensor goes in one of its own.
CastModel counted_cast(const anyweights_tensor& handle, DType dtype) {
  const Tensor& tensor = handle.tensor;
  const DTypeInfo& type = info(tensor.dtype);
  const std::string refusal = "cannot read tensor " + quote(tensor.name) + ", which is " +
                              std::string(type.name) + ", as " + std::string(info(dtype).name);
  if (handle.needs_scales) {
    throw misuse(refusal + ": its scales lie in other tensors",
                 {"scales_not_applied", "open the model with \"dequantize\"."});
  }
  if (is_cast_target(dtype)) {
    Checkpoint alone;
    // With its name, it might be taken for a step counter, and be left as it is.
    alone.tensors = {{{}, tensor.dtype, tensor.shape, tensor.data}};
    CastModel result = cast_model(std::move(alone), dtype);
    result.model.tensors.front().name = tensor.name;
    if (result.model.tensors.front().dtype == dtype) return result;
  }
  throw misuse(
      refusal,
      {"not_cast",
       "block types and floats of 8 bits or more can be read as floats of 8 bits or more."});
}

anyweights_cast_losses losses_in(const ConvertReport& report) {
  anyweights_cast_losses losses{};
  for (const auto& [name, count] : report.overflows) losses.overflows += count;
  for (const auto& [name, count] : report.underflows) losses.underflows += count;
  return losses;
}

// All of a tensor but its data, which is to have `size` bytes.
Tensor described(const char* dtype, const std::uint64_t* shape, std::size_t rank,
                 std::size_t size) {
  const std::span<const std::uint64_t> sizes = array_from(shape, rank, "shape");
  Tensor tensor{{}, dtype_from(dtype), {sizes.begin(), sizes.end()}, nullptr};
  if (byte_count(tensor.dtype, tensor.shape) == size) return tensor;
  throw misuse("a tensor of " + type_and_shape(tensor) + " does not take " + counted(size, "byte"),
               {"wrong_size", ""});
}

}  // namespace
}  // namespace anyweights::c

using namespace anyweights;
using namespace anyweights::c;

anyweights_error* anyweights_dtype_block(const char* dtype, uint64_t* elements, uint64_t* bytes) {
  return guarded([&] {
    std::uint64_t& block_elements = output(elements, "elements");
    std::uint64_t& block_bytes = output(bytes, "bytes");
    const DTypeInfo& type = info(dtype_from(dtype));
    block_elements = type.block_elements;
    block_bytes = type.block_bytes;
  });
}

anyweights_string anyweights_tensor_name(const anyweights_tensor* tensor) {
  return tensor != nullptr ? to_c(tensor->tensor.name) : kNoText;
}

anyweights_string anyweights_tensor_dtype(const anyweights_tensor* tensor) {
  return tensor != nullptr ? to_c(tensor->tensor.dtype) : kNoText;
}

size_t anyweights_tensor_rank(const anyweights_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.shape.size() : 0;
}

const uint64_t* anyweights_tensor_shape(const anyweights_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.shape.data() : nullptr;
}

uint64_t anyweights_tensor_element_count(const anyweights_tensor* tensor) {
  return tensor != nullptr ? element_count(tensor->tensor.shape).value_or(0) : 0;
}

uint64_t anyweights_tensor_byte_count(const anyweights_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.data->size() : 0;
}

bool anyweights_tensor_has_values(const anyweights_tensor* tensor) {
  return tensor != nullptr && tensor->tensor.data->absence() == nullptr;
}

bool anyweights_tensors_are_tied(const anyweights_tensor* a, const anyweights_tensor* b) {
  return a != nullptr && b != nullptr && a->tensor.data == b->tensor.data &&
         a->tensor.data->size() > 0 && a->tensor.dtype == b->tensor.dtype &&
         a->tensor.shape == b->tensor.shape;
}

void anyweights_tensor_free(anyweights_tensor* tensor) { delete tensor; }

anyweights_error* anyweights_tensor_read(const anyweights_tensor* tensor,
                                         const anyweights_options* options, void* out,
                                         size_t size) {
  return anyweights_tensors_read(&tensor, 1, options, &out, &size);
}

anyweights_error* anyweights_tensors_read(const anyweights_tensor* const* tensors, size_t count,
                                          const anyweights_options* options, void* const* outs,
                                          const size_t* sizes) {
  return guarded([&] {
    const auto handles = array_from(tensors, count, "tensors");
    const auto starts = array_from(outs, count, "outs");
    const auto lengths = array_from(sizes, count, "sizes");
    std::vector<Tensor> wanted;
    std::vector<std::span<std::byte>> memories;
    for (std::size_t i = 0; i < count; ++i) {
      wanted.push_back(with_values(handles[i]));
      memories.push_back(memory_for(wanted.back(), starts[i], lengths[i]));
    }
    Call call(Call::Job::read, options);
    read_and_verify(wanted, memories, call.execution());
  });
}

anyweights_error* anyweights_tensor_read_part(const anyweights_tensor* tensor, uint64_t offset,
                                              const anyweights_options* options, void* out,
                                              size_t size) {
  return guarded([&] {
    const Tensor& source = with_values(tensor);
    const std::uint64_t whole = source.data->size();
    if (offset > whole || size > whole - offset) {
      throw misuse("cannot read " + counted(size, "byte") + " from byte " + grouped(offset) +
                       " of tensor " + quote(source.name) + ", which has " + grouped(whole),
                   {"out_of_range", ""});
    }
    Call call(Call::Job::read, options);
    read(source, offset, array_from(static_cast<std::byte*>(out), size, "out"), call.execution());
  });
}

anyweights_error* anyweights_tensor_read_as(const anyweights_tensor* tensor, const char* dtype,
                                            const anyweights_options* options, void* out,
                                            size_t size, anyweights_cast_losses* losses) {
  return guarded([&] {
    if (losses != nullptr) *losses = {};
    const Tensor& source = with_values(tensor);
    const DType wanted = dtype_from(dtype);
    Call call(Call::Job::read, options);
    const auto fill = [&](const Tensor& values) {
      read_and_verify({&values, 1}, std::array{memory_for(values, out, size)}, call.execution());
    };
    if (wanted == source.dtype) return fill(source);

    const CastModel changed = counted_cast(*tensor, wanted);
    fill(changed.model.tensors.front());
    const anyweights_cast_losses lost = losses_in(changed.report());
    if (losses != nullptr) {
      *losses = lost;
    } else if (lost.overflows > 0) {
      throw unsupported("tensor " + quote(source.name),
                        "has " + counted(lost.overflows, "value") + " too large for " +
                            std::string(info(wanted).name),
                        {"values_overflowed", "read it as a wider type, or pass `losses`."});
    }
  });
}

anyweights_error* anyweights_tensor_map(const anyweights_tensor* tensor,
                                        const anyweights_options* options,
                                        anyweights_buffer** buffer) {
  return guarded([&] {
    anyweights_buffer*& result = output(buffer, "buffer");
    const Tensor& source = with_values(tensor);
    Call call(Call::Job::read, options);
    result = new anyweights_buffer{map({&source, 1}, call.execution()).front()};
  });
}

anyweights_error* anyweights_tensor_verify(const anyweights_tensor* tensor,
                                           const anyweights_options* options) {
  return guarded([&] {
    const Tensor& source = with_values(tensor);
    Call call(Call::Job::read, options);
    compare_checksums({&source, 1}, call.execution());
  });
}

void* anyweights_buffer_data(const anyweights_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.data.get() : nullptr;
}

size_t anyweights_buffer_size(const anyweights_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.size : 0;
}

void anyweights_buffer_free(anyweights_buffer* buffer) { delete buffer; }

anyweights_error* anyweights_tensor_slice(const anyweights_tensor* tensor,
                                          const anyweights_range* ranges, size_t count,
                                          anyweights_tensor** slice) {
  return guarded([&] {
    anyweights_tensor*& result = output(slice, "slice");
    const Tensor& source = with_values(tensor);
    std::vector<Range> parts;
    for (const anyweights_range& range : array_from(ranges, count, "ranges"))
      parts.push_back({range.start, range.count, range.step});
    result = new anyweights_tensor{anyweights::slice(source, parts), tensor->needs_scales};
  });
}

anyweights_error* anyweights_tensor_new(const char* dtype, const uint64_t* shape, size_t rank,
                                        const void* data, size_t size, anyweights_tensor** tensor) {
  return guarded([&] {
    anyweights_tensor*& result = output(tensor, "tensor");
    Tensor made = described(dtype, shape, rank, size);
    const auto content = array_from(static_cast<const char*>(data), size, "data");
    made.data = own_bytes({content.begin(), content.end()});
    result = new anyweights_tensor{std::move(made)};
  });
}

anyweights_error* anyweights_tensor_borrow(const char* dtype, const uint64_t* shape, size_t rank,
                                           const void* data, size_t size,
                                           anyweights_release release, void* context,
                                           anyweights_tensor** tensor) {
  return guarded([&] {
    if (tensor != nullptr) *tensor = nullptr;
    BytesPtr bytes =
        lent_bytes(data, size, release, context);  // First, so that any failure releases.
    anyweights_tensor*& result = required(tensor, "tensor");
    Tensor made = described(dtype, shape, rank, size);
    made.data = std::move(bytes);
    result = new anyweights_tensor{std::move(made)};
  });
}
