// The targets of codecs. With no schema to follow, each asks for everything in every way.

#include <algorithm>

#include "codecs/base64.h"
#include "codecs/flatbuffer.h"
#include "codecs/hdf5/hdf5.h"
#include "codecs/json.h"
#include "codecs/json_editing.h"
#include "codecs/members.h"
#include "codecs/ocdbt.h"
#include "codecs/pickle/pickle.h"
#include "codecs/protobuf.h"
#include "codecs/sorted_table.h"
#include "codecs/tar.h"
#include "codecs/zip.h"
#include "core/names.h"
#include "core/text.h"
#include "io/compression.h"
#include "io/remote/bucket.h"
#include "targets.h"

namespace anyweights::fuzz {
namespace {

// How many messages or tables of one input are looked into.
constexpr int kMostVisits = 12;

template <class Members>
void read_members(const Members& members) {
  for (const auto& member : members) attempt([&] { read_twice(*member.second); });
}

void run_zip(const Source& source) {
  if (!attempt([&] { read_members(read_zip(source, kLimits)); })) {
    read_members(salvage_zip(source, kLimits));
  }
  read_zip_seals(source, kLimits);
}

void run_tar(const Source& source) { read_members(read_tar(source)); }

void run_table(const Source& source) { read_members(read_sorted_table(source, kLimits)); }

void run_pickle(const Source& source) {
  Cursor cursor(source, "its pickle");
  Arena arena(source.name, kLimits);
  pickle::read(cursor, arena,
               {.persistent_load = [](Value* id) { return id; },
                .watch = [](pickle::Event, std::string_view name) { printable(name); }});
  for (const Value& node : arena.nodes()) {
    if (const BytesPtr bytes = pickle::bytes_in(&node)) read_twice(*bytes);
  }
}

// The low bits of a field's number stand in for a schema.
void visit(const protobuf::Message& message, int& visits) {
  using protobuf::Wire;
  constexpr auto kElements = std::to_array({Wire::varint, Wire::fixed32, Wire::fixed64});
  for (const protobuf::Field& field : message) {
    if (++visits > 4 * kMostVisits) return;
    const std::uint32_t number = field.number;
    const Wire element = kElements.at(number / 8 % kElements.size());
    const std::size_t width = element == Wire::fixed64 ? 8 : 4 >> (number / 32 % 3);
    attempt([&] {
      if (number % 8 == 0) message.integers(number);
      if (number % 8 == 1) visit(message.child(number), visits);
      if (number % 8 == 2) message.texts(number);
      if (number % 8 == 3) message.children(number);
      if (number % 8 == 4) field.real();
      if (number % 8 == 5) read_twice(*message.numbers(number, element, width));
      if (number % 8 == 6) message.integer(number);
      if (number % 8 == 7) visit(field.message(), visits);
    });
  }
}

void run_protobuf(const Source& source) {
  protobuf::conforms(protobuf::glimpse(read_string(*source.bytes, 0, 512)), "vd-d");
  int visits = 0;
  visit(protobuf::Message(source, kLimits), visits);
}

void visit(const flatbuffer::Table& table, int& visits) {
  if (++visits > kMostVisits) return;
  table.number<std::uint64_t>(0);
  attempt([&] { table.text(1); });
  attempt([&] { table.integers(2); });
  attempt([&] { read_twice(*table.bytes(3, 8)); });
  attempt([&] {
    for (const flatbuffer::Table& child : table.tables(4)) visit(child, visits);
  });
  if (const auto child = table.table(5)) visit(*child, visits);
}

void run_flatbuffer(const Source& source) {
  int visits = 0;
  visit(flatbuffer::Table::root(source, kLimits), visits);
}

void run_hdf5(const Source& source) {
  for (const hdf5::Object& object : hdf5::walk(source, kLimits)) {
    if (object.dataset && object.dataset->data) {
      attempt([&] { read_twice(*object.dataset->data); });
    }
    for (const hdf5::Attribute& attribute : object.attributes) {
      if (attribute.numbers) attempt([&] { read_twice(*attribute.numbers->data); });
    }
  }
}

// JSON, UBJSON, base64, and the framing around compressed streams.
void run_small(const Source& source) {
  const std::string text = read_string(*source.bytes, 0, source.bytes->size());
  if (const auto decoded = from_base64(text)) {
    require(from_base64(to_base64(*decoded)) == decoded, "base64 goes there and back");
  }
  if (compression_of(text)) {
    read_twice(*decompress(source, kLimits).bytes);
    return;
  }
  for (const auto find : {json_member, ubjson_member}) {
    attempt([&] {
      if (const BytesPtr member = find(source, "Model")) read_twice(*member);
    });
  }
  const auto keep = [](std::string_view, std::string_view) { return std::optional<std::string>(); };
  require(replace_json_texts(text, keep).value_or(text) == text,
          "an edit of nothing changes nothing");
  Arena arena(source.name, kLimits);
  const Json json(source, kLimits);
  require(is_utf8(json.to_json()), "JSON is written in UTF-8");
  json.to_value(arena);
}

void run_ocdbt(const Source& source) {
  const std::string text = read_string(*source.bytes, 0, source.bytes->size());
  if (!is_pack(text)) return;
  std::map<std::string_view, Source> files;
  for (const auto& [name, content] : files_in_pack(text))
    files[name.substr(name.rfind('/') + 1)] = {source.name, own_bytes(std::string(content))};
  const auto open_file = [&](const std::string& path) {
    const auto found = files.find(base_name(path));
    return found != files.end() ? found->second : source;
  };
  read_members(ocdbt::read_store(open_file(ocdbt::kManifest), open_file, kLimits));
}

void run_bucket(const Source& source) {
  const std::string text = read_string(*source.bytes, 0, source.bytes->size());
  const std::string code = remote::error_code_in(text);
  require(printable(code) == code, "the code of an error is a plain word");
  Listing listing;
  remote::add_page(text, "a/", listing);
  for (const auto& names : {listing.files, listing.folders}) {
    for (const std::string& name : names)
      require(!leaves_its_folder(name) && name == base_name(name), "a name stays in its folder");
  }
  remote::sections_in(text);
}

}  // namespace

std::vector<Target> codec_targets() {
  return {
      {"codec-zip", {}, run_zip},
      {"codec-tar", {}, run_tar},
      {"codec-pickle", {}, run_pickle},
      {"codec-protobuf", {}, run_protobuf},
      {"codec-flatbuffer", {}, run_flatbuffer},
      {"codec-table", {}, run_table},
      {"codec-hdf5", {}, run_hdf5},
      {"codec-ocdbt", {}, run_ocdbt},
      {"codec-bucket", {}, run_bucket},
      {"codec-small", {}, run_small},
  };
}

}  // namespace anyweights::fuzz
