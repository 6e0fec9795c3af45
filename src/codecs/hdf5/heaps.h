// The three places where HDF5 keeps things of varying length.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "codecs/hdf5/file.h"

namespace anyweights::hdf5 {

/// The names of an old group, or of a dataset's external files.
class LocalHeap {
 public:
  LocalHeap(File& file, std::uint64_t address);

  std::string text(std::uint64_t offset);

 private:
  File& file_;
  Fields data_;
};

/// The strings of all attributes. Each collection is read once.
class GlobalHeap {
 public:
  explicit GlobalHeap(File& file) : file_(file) {}

  /// Reads a reference from `element`, and returns the string.
  std::string text(Fields& element);

 private:
  using Collection = std::map<std::uint64_t, std::string>;

  Collection read_collection(std::uint64_t address);

  File& file_;
  std::map<std::uint64_t, Collection> collections_;
};

/// The links or the attributes of an object that has too many to keep in its header.
class FractalHeap {
 public:
  FractalHeap(File& file, std::uint64_t address);

  /// Reads an identifier from `record`, and returns the object.
  Fields object(Fields& record);

 private:
  struct Extent {
    std::uint64_t address = 0;
    std::uint64_t size = 0;
  };

  void read_direct(std::uint64_t address, std::uint64_t size);
  void read_indirect(std::uint64_t address, std::uint64_t rows);

  File& file_;
  std::uint64_t id_bytes_ = 0;
  std::uint64_t offset_bytes_ = 0;
  std::uint64_t length_bytes_ = 0;
  std::uint64_t columns_ = 0;
  std::uint64_t smallest_block_ = 0;
  std::uint64_t largest_block_ = 0;
  bool checksummed_ = false;
  std::map<std::uint64_t, std::string> blocks_;  // By their offset in the heap.
  std::map<std::uint64_t, Extent> huge_;         // By their identifier.
};

}  // namespace anyweights::hdf5
