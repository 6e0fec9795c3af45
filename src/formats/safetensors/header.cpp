// The header is walked once with simdjson's On-Demand parser. It builds no tree, which for a
// million tensors would be larger than the tensors themselves, and it shows duplicate keys.

#include "formats/safetensors/header.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <array>
#include <unordered_set>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/safetensors/safetensors.h"
#include "io/memory.h"

namespace anyweights::safetensors {
namespace {

namespace json = simdjson::ondemand;

enum Field : std::uint8_t { kDType, kShape, kOffsets, kOther };
constexpr auto kFieldNames = std::to_array<std::string_view>({"dtype", "shape", "data_offsets"});

// Unescaping copies, and the usual keys need none.
Field kind_of(json::field& field) {
  for (const Field known : {kDType, kShape, kOffsets}) {
    if (field.key().unsafe_is_equal(kFieldNames[known])) return known;
  }
  const auto* found = std::ranges::find(kFieldNames, field.unescaped_key().value());
  return static_cast<Field>(found - kFieldNames.begin());
}

class Parser {
 public:
  Parser(const std::string& file, const Limits& limits) : file_(file), limits_(limits) {}

  Header parse(json::document& document) {
    if (document.type().value() != json::json_type::object) throw invalid("is not a JSON object");
    json::object root = document.get_object();
    const std::size_t count = root.count_fields();
    if (count > limits_.tensors) {
      const bool has_metadata =
          root.find_field_unordered(kMetadataKey).error() == simdjson::SUCCESS;
      check_tensor_limit(file_, count - (has_metadata ? 1 : 0), limits_);
      root.reset().value();
    }
    header_.tensors.reserve(count);
    header_.extents.reserve(count);
    prefer_huge_pages(
        {reinterpret_cast<std::byte*>(header_.tensors.data()), count * sizeof(Tensor)});
    bool seen_metadata = false;
    for (json::field field : root) {
      const std::string_view key = field.unescaped_key();
      if (key != kMetadataKey) {
        parse_entry(key, field.value());
      } else if (std::exchange(seen_metadata, true)) {
        throw invalid("has a duplicate \"__metadata__\"");
      } else {
        parse_metadata(field.value());
      }
    }
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS) {
      throw invalid("goes on after the end of its JSON object");
    }
    return std::move(header_);
  }

  Error invalid(std::string_view predicate, std::string hint = {}) const {
    return with_rule(kInvalidJson,
                     damaged(file_, fmt::format("its header {}", predicate), std::move(hint)));
  }

 private:
  Error invalid_entry(std::string_view what) const {
    return invalid(fmt::format("gives tensor {} {}", quote(header_.tensors.back().name), what));
  }

  void parse_metadata(json::value value) {
    if (value.type().value() == json::json_type::null && value.is_null()) return;
    json::object object;
    if (value.get(object) != simdjson::SUCCESS) {
      throw invalid("has a \"__metadata__\" that is not an object");
    }
    header_.metadata.declared = true;
    std::unordered_set<std::string_view> keys;
    for (json::field field : object) {
      const std::string_view key = field.unescaped_key();
      if (!keys.insert(key).second) throw invalid("has a duplicate metadata key " + quote(key));
      json::value entry = field.value();
      const bool is_text = entry.type().value() == json::json_type::string;
      if (!is_text && !header_.metadata_fault) {
        header_.metadata_fault = with_code(
            kMetadataNotText,
            invalid(
                "has metadata " + quote(key) + " that is not a string",
                "safetensors metadata holds only strings; the program that wrote it is at fault."));
      }
      std::string_view text =
          is_text ? entry.get_string().value() : simdjson::to_json_string(entry).value();
      if (!is_text) text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
      header_.metadata.entries.push_back({std::string(key), std::string(text)});
    }
  }

  void parse_entry(std::string_view name, json::value value) {
    header_.tensors.emplace_back().name = name;
    header_.extents.emplace_back();
    seen_ = {};
    const json::json_type type = value.type();
    if (type == json::json_type::object) {
      for (json::field field : value.get_object()) parse_field(kind_of(field), field.value());
    } else if (type == json::json_type::array) {
      header_.irregular.emplace_back(name);
      std::size_t index = 0;
      for (auto item : value.get_array()) {
        parse_field(static_cast<Field>(index++ % kFieldNames.size()), item.value());
      }
    } else {
      throw invalid("has a key " + quote(name) + " that describes no tensor",
                    "anything but tensors belongs in \"__metadata__\".");
    }
    for (const Field field : {kDType, kShape, kOffsets}) {
      if (!seen_[field]) throw invalid_entry(fmt::format("no \"{}\"", kFieldNames[field]));
    }
  }

  void parse_field(Field field, json::value value) {
    if (field == kOther) {
      validate(value, 0);
      return;
    }
    const std::string_view key = kFieldNames[field];
    if (std::exchange(seen_[field], true))
      throw invalid_entry(fmt::format("a duplicate \"{}\"", key));
    if (field == kDType) {
      parse_dtype(value);
    } else if (field == kShape) {
      parse_numbers(value, key, limits_.rank);
      if (numbers_.size() > limits_.rank) {
        const std::string what = quote(header_.tensors.back().name) + " has too many dimensions";
        throw over_limit(file_, "tensor " + what, limits_, &Limits::rank);
      }
      header_.tensors.back().shape = numbers_;
    } else {
      parse_numbers(value, key, 2);
      if (numbers_.size() != 2) throw invalid_entry("\"data_offsets\" that are not two numbers");
      header_.extents.back() = {numbers_[0], numbers_[1]};
    }
  }

  void parse_dtype(json::value value) {
    Tensor& tensor = header_.tensors.back();
    std::string_view name;
    if (value.type().value() == json::json_type::object) {
      header_.irregular.push_back(tensor.name);
      for (json::field field : value.get_object()) {
        if (!name.empty()) throw invalid_entry("more than one dtype");
        name = field.unescaped_key();
        validate(field.value(), 0);
      }
    } else if (value.get(name) != simdjson::SUCCESS) {
      throw invalid_entry("a \"dtype\" that is not a string");
    }
    if (name != info(last_dtype_).name) last_dtype_ = dtype_named(name).value_or(DType::UNKNOWN);
    tensor.dtype = last_dtype_;
    if (tensor.dtype != DType::UNKNOWN) return;
    const Error unknown = unsupported(file_, "gives it the unknown dtype " + quote(name),
                                      "a newer version of anyweights may know it.");
    tensor.data = absent_bytes(0, with_rule(kInvalidJson, unknown));
  }

  // Stops once there are more than `most`.
  void parse_numbers(json::value value, std::string_view key, std::uint64_t most) {
    const auto wrong = [&] {
      return invalid_entry(
          fmt::format("a \"{}\" that is not a list of whole numbers from 0 up", key));
    };
    json::array array;
    if (value.get(array) != simdjson::SUCCESS) throw wrong();
    numbers_.clear();
    for (auto item : array) {
      if (item.get(numbers_.emplace_back()) != simdjson::SUCCESS) throw wrong();
      if (numbers_.size() > most) return;
    }
  }

  // On-Demand checks only what it is asked for, and a field that we ignore must still be JSON.
  void validate(json::value value, std::uint64_t depth) {
    constexpr std::uint64_t kDeepest = 128;
    if (depth > kDeepest) throw invalid_entry("a field that is nested too deeply");
    switch (value.type().value()) {
      case json::json_type::object:
        for (json::field field : value.get_object()) validate(field.value(), depth + 1);
        break;
      case json::json_type::array:
        for (auto item : value.get_array()) validate(item.value(), depth + 1);
        break;
      case json::json_type::string: value.get_string().value(); break;
      case json::json_type::number: value.get_double().value(); break;
      case json::json_type::boolean: value.get_bool().value(); break;
      default:
        if (!value.is_null()) throw invalid_entry("a field that is not valid JSON");
    }
  }

  const std::string& file_;
  const Limits& limits_;
  Header header_;
  std::array<bool, kFieldNames.size()> seen_{};
  Shape numbers_;
  DType last_dtype_ = DType::UNKNOWN;  // Most tensors have that of the one before.
};

}  // namespace

Header parse_header(const Source& source, std::uint64_t size, const Limits& limits) {
  Scratch scratch;
  const std::span<std::byte> padded = scratch.take(size + simdjson::SIMDJSON_PADDING);
  std::ranges::fill(padded.subspan(size), std::byte{' '});
  source.bytes->read(kLengthBytes, padded.first(size));
  const std::string_view text(reinterpret_cast<const char*>(padded.data()), size);

  Parser parser(source.name, limits);
  if (!simdjson::validate_utf8(text)) {
    throw with_rule("invalid UTF-8 in header",
                    damaged(source.name, "its header is not valid UTF-8"));
  }
  const char* const faulty_writer =
      "the program that wrote it is at fault; save it again with another.";
  if (text.starts_with("\xEF\xBB\xBF")) {
    throw parser.invalid("starts with a byte order mark", faulty_writer);
  }
  if (text.ends_with('\0'))
    throw parser.invalid("is padded with NUL bytes, not spaces", faulty_writer);
  check_json_object_limit(source.name, text, limits);
  try {
    json::parser simd;
    json::document document = simd.iterate(text.data(), text.size(), padded.size());
    return parser.parse(document);
  } catch (const simdjson::simdjson_error& error) {
    throw parser.invalid(fmt::format("is not valid JSON ({})", error.what()));
  }
}

}  // namespace anyweights::safetensors
