// The superblock, and bounded reads of the structures that it leads to.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "anyweights/files.h"
#include "io/cursor.h"

namespace anyweights::hdf5 {

constexpr std::uint64_t kChecksumBytes = 4;

/// The address of what has not been allocated, and the size of an unlimited dimension.
constexpr std::uint64_t kUndefined = ~std::uint64_t{0};

/// Each file chooses the bytes of its addresses and of its lengths.
struct Widths {
  std::uint64_t address = 8;
  std::uint64_t length = 8;
};

/// The bytes that the format gives to a field that counts up to `most`.
inline std::uint64_t width_for(std::uint64_t most) { return (std::bit_width(most | 1) + 7U) / 8; }

inline std::uint64_t padded_to_8(std::uint64_t size) { return (size + 7) / 8 * 8; }

/// One structure of the file.
class Fields : public Cursor {
 public:
  Fields(Source source, std::string subject, Widths widths)
      : Cursor(std::move(source), std::move(subject)), widths_(widths) {}

  std::uint64_t sized(std::uint64_t width);
  std::uint64_t u8() { return sized(1); }
  std::uint64_t u16() { return sized(2); }
  std::uint64_t u32() { return sized(4); }
  std::uint64_t address() { return sized_or_undefined(widths_.address); }
  std::uint64_t length() { return sized_or_undefined(widths_.length); }

  /// Up to the next NUL, which is consumed and not returned.
  std::string terminated();

  /// Passes over `size` bytes, and returns them as a structure of their own.
  Fields part(std::uint64_t size) { return {{file(), lazy(size)}, "an HDF5 message", widths_}; }

 private:
  std::uint64_t sized_or_undefined(std::uint64_t width);

  Widths widths_;
};

/// An open HDF5 file. All that is read through it is counted, so structures that form a cycle or
/// are used over and over end in an error. Not thread-safe.
class File {
 public:
  /// What must be known to record a new end of the file.
  struct Superblock {
    std::uint64_t size = 0;  ///< As far as it is read, and without its checksum.
    std::uint64_t base = 0;
    std::uint64_t end_field = 0;  ///< Where it holds `base` plus the size of the file.
    bool has_checksum = false;
  };

  File(const Source& source, const Limits& limits);

  /// From the superblock on, which is where addresses count from.
  const Source& source() const { return source_; }
  const std::string& name() const { return source_.name; }
  const Limits& limits() const { return limits_; }
  const Widths& widths() const { return widths_; }
  std::uint64_t root() const { return root_; }
  const Superblock& superblock() const { return superblock_; }

  /// Values, which are not read. `what` names them in errors: "a chunk".
  BytesPtr range(std::uint64_t address, std::uint64_t size, std::string_view what) const;

  /// A structure that starts with `signature`, if that is given. The result stands after it.
  Fields read(std::uint64_t address, std::uint64_t size, std::string_view what,
              std::string_view signature = {});

  /// The same for a structure that is followed by its checksum.
  Fields read_checked(std::uint64_t address, std::uint64_t size, std::string_view what,
                      std::string_view signature = {});

  /// Whether structures are worth asking for ahead, many at a time.
  bool is_on_server() const;

  /// A copy for another thread, which may read only a little.
  File for_scout() const;

  Fields fields_of(std::string bytes, std::string_view what) const;

  /// Counts bytes of structure, or of text that is made from it.
  void charge(std::uint64_t bytes);

  Error broken(std::string_view detail) const;
  /// "FILE uses FEATURE, which this version does not read."
  Error refusal(std::string_view feature) const;

 private:
  Source source_;
  Limits limits_;
  Widths widths_;
  Superblock superblock_;
  std::uint64_t root_ = 0;
  std::uint64_t spent_ = 0;
};

/// Bob Jenkins's lookup3 hash, which is the checksum of all newer structures.
std::uint32_t checksum_of(std::string_view bytes);

}  // namespace anyweights::hdf5
