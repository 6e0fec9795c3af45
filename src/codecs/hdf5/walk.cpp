// From the root group to every object.

#include <algorithm>
#include <map>
#include <set>

#include "codecs/hdf5/btree.h"
#include "codecs/hdf5/dataset.h"
#include "codecs/hdf5/header.h"
#include "codecs/hdf5/types.h"
#include "core/errors.h"
#include "core/text.h"
#include "io/prefetch.h"

namespace anyweights::hdf5 {
namespace {

using Kind = Object::Kind;

struct Link {
  std::string name;
  std::uint64_t address = kUndefined;  // Of a hard link.
  std::optional<Kind> kind{};          // Of any other.
  std::string target{};
};

Link read_link(File& file, Fields message) {
  enum : std::uint8_t { kNameWidth = 3, kHasOrder = 4, kHasType = 8, kHasEncoding = 16 };
  enum : std::uint8_t { kHard = 0, kSoft = 1, kExternal = 64 };
  if (message.u8() != 1) throw file.broken("a link has an unknown version");
  const std::uint64_t flags = message.u8();
  const std::uint64_t type = message.sized((flags & kHasType) != 0 ? 1 : 0);
  message.skip(((flags & kHasOrder) != 0 ? 8U : 0U) + ((flags & kHasEncoding) != 0 ? 1U : 0U));
  Link link{std::string(message.view(message.sized(1U << (flags & kNameWidth))))};
  if (type == kHard) {
    link.address = message.address();
    return link;
  }
  if (type != kSoft && type != kExternal) throw file.refusal("a user-defined link");
  Fields target = message.part(message.u16());
  link.kind = type == kSoft ? Kind::soft_link : Kind::external_link;
  target.skip(type == kSoft ? 0 : 1);
  link.target = type == kSoft ? std::string(target.view(target.remaining())) : target.terminated();
  return link;
}

void read_symbol_table(File& file, Fields message, std::vector<Link>& links) {
  constexpr std::uint64_t kHeadBytes = 8;
  constexpr std::uint64_t kSoftEntry = 2;
  const std::uint64_t entry_bytes = file.widths().length + file.widths().address + 24;
  const std::uint64_t tree = message.address();
  LocalHeap names(file, message.address());
  walk_old_btree(file, tree, file.widths().length, [&](Fields&, std::uint64_t node, std::uint64_t) {
    Fields head = file.read(node, kHeadBytes, "a group's table", "SNOD\1");
    head.skip(1);
    Fields entries = file.read(node + kHeadBytes, head.u16() * entry_bytes, "a group's table");
    while (entries.remaining() > 0) {
      Fields entry = entries.part(entry_bytes);
      Link& link = links.emplace_back(Link{names.text(entry.length()), entry.address()});
      if (entry.u32() != kSoftEntry) continue;
      entry.skip(4);
      link.kind = Kind::soft_link;
      link.target = names.text(entry.u32());
    }
  });
}

// The links or attributes in a header, and those in the heap that its `info` message points to.
std::vector<Fields> compact_and_dense(File& file, const Header& header, Message type) {
  const bool links = type == Message::link;
  std::vector<Fields> messages = header.all(type);
  auto info = header.find(links ? Message::link_info : Message::attribute_info);
  if (!info) return messages;
  info->skip(1);
  if ((info->u8() & 1) != 0) info->skip(links ? 8 : 2);  // The latest creation order.
  const std::uint64_t heap_address = info->address();
  if (heap_address == kUndefined) return messages;
  FractalHeap heap(file, heap_address);
  walk_btree(file, info->address(), [&](Fields& record) {
    record.skip(links ? 4 : 0);  // The hash of the name.
    messages.push_back(heap.object(record));
  });
  return messages;
}

std::vector<Link> links_in(File& file, const Header& header) {
  std::vector<Link> links;
  if (auto table = header.find(Message::symbol_table)) read_symbol_table(file, *table, links);
  for (Fields& message : compact_and_dense(file, header, Message::link)) {
    links.push_back(read_link(file, std::move(message)));
  }
  return links;
}

// Reads what the walk will need of one object.
std::vector<Link> scout_object(File file, std::uint64_t address) {
  const Header header(file, address);
  GlobalHeap heap(file);
  for (Fields& message : compact_and_dense(file, header, Message::attribute)) {
    read_attribute(file, heap, std::move(message));
  }
  if (header.find(Message::layout)) read_dataset(file, header);
  return links_in(file, header);
}

// Objects lie far apart, between their values. This visits those of a level all at once, so that a
// server is waited for once for each level and not for each object.
void scout(const File& file) {
  std::set<std::uint64_t> seen = {file.root()};
  for (std::vector<std::uint64_t> level = {file.root()}; !level.empty();) {
    std::vector<std::vector<std::uint64_t>> below(level.size());
    prefetch(level.size(), [&](std::size_t i) {
      for (const Link& link : scout_object(file.for_scout(), level[i])) {
        if (!link.kind && below[i].size() < kMostPrefetched) below[i].push_back(link.address);
      }
    });
    level.clear();
    for (const std::vector<std::uint64_t>& addresses : below) {
      for (const std::uint64_t address : addresses) {
        if (seen.size() < kMostPrefetched && seen.insert(address).second) level.push_back(address);
      }
    }
  }
}

// A key under which "vars/2" comes before "vars/10": each run of digits follows its own length.
std::string natural_key(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string key;
  while (!name.empty()) {
    const std::size_t digits = std::min(name.find_first_not_of(kDigits), name.size());
    if (digits > 0) key += {'0', static_cast<char>(digits)};
    key += name.substr(0, std::max<std::size_t>(digits, 1));
    name.remove_prefix(std::max<std::size_t>(digits, 1));
  }
  return key;
}

class Walker {
 public:
  Walker(const Source& source, const Limits& limits) : file_(source, limits), heap_(file_) {}

  std::vector<Object> run() {
    if (file_.is_on_server()) scout(file_);
    visit({}, {{}, file_.root()}, 0);
    return std::move(objects_);
  }

 private:
  void visit(const std::string& path, const Link& link, std::uint64_t depth) {
    if (depth > file_.limits().depth) {
      throw over_limit(file_.name(), "its groups nest too deeply", file_.limits(), &Limits::depth);
    }
    file_.charge(path.size());
    if (link.kind) {
      objects_.push_back({*link.kind, path, link.target});
      return;
    }
    if (const auto [seen, is_new] = seen_.try_emplace(link.address, objects_.size()); !is_new) {
      const Object& first = objects_[seen->second];
      file_.charge(first.path.size());
      objects_.push_back(
          {first.dataset ? Kind::dataset : Kind::alias, path, first.path, {}, first.dataset});
      return;
    }

    const Header header(file_, link.address);
    Object object{Kind::group, path};
    for (Fields& message : compact_and_dense(file_, header, Message::attribute)) {
      object.attributes.push_back(read_attribute(file_, heap_, std::move(message)));
    }
    if (header.find(Message::layout)) {
      object.kind = Kind::dataset;
      reading_tensor(
          path, [&] { object.dataset = std::make_shared<Dataset>(read_dataset(file_, header)); });
    } else if (!header.find(Message::symbol_table) && !header.find(Message::link_info)) {
      if (!header.find(Message::datatype) || header.find(Message::dataspace)) {
        throw file_.broken(quote(path) + " is neither a group nor a whole dataset");
      }
      object.kind = Kind::named_type;
    }
    objects_.push_back(std::move(object));
    for (const auto& entry : links_of(header)) {
      visit((path.empty() ? "" : path + '/') + entry.second.name, entry.second, depth + 1);
    }
  }

  std::map<std::string, Link> links_of(const Header& header) {
    std::map<std::string, Link> sorted;
    for (const Link& link : links_in(file_, header)) {
      if (link.name.empty() || link.name.find('/') != std::string::npos ||
          !sorted.emplace(natural_key(link.name), link).second) {
        throw file_.broken("a group has an invalid or repeated name: " + quote(link.name));
      }
    }
    return sorted;
  }

  File file_;
  GlobalHeap heap_;
  std::vector<Object> objects_;
  std::map<std::uint64_t, std::size_t> seen_;  // The index of the object at each address.
};

}  // namespace

std::vector<Object> walk(const Source& source, const Limits& limits) {
  return Walker(source, limits).run();
}

}  // namespace anyweights::hdf5
