#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "anyweights/anyweights.h"
#include "core/bytes.h"

namespace anyweights::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Seeded, so that a failure can be repeated.
class Random {
 public:
  std::uint64_t below(std::uint64_t bound) { return engine_() % bound; }

  std::string bytes(std::size_t size) {
    std::string text(size + 8, '\0');
    for (std::size_t i = 0; i < size; i += 8) {
      const std::uint64_t word = engine_();
      std::memcpy(&text[i], &word, 8);
    }
    text.resize(size);
    return text;
  }

 private:
  std::mt19937_64 engine_{20261225};
};

inline std::string content_of(const BytesPtr& bytes) {
  return read_string(*bytes, 0, bytes->size());
}

template <class T>
std::vector<T> values_of(const Tensor& tensor) {
  std::vector<T> values(tensor.data->size() / sizeof(T));
  tensor.data->read(0, std::as_writable_bytes(std::span(values)));
  return values;
}

template <class T>
Tensor tensor_of(std::string name, DType dtype, Shape shape, const std::vector<T>& values) {
  return {std::move(name), dtype, std::move(shape), bytes_of(std::span(values))};
}

/// The message of the `Error` that `work` throws.
template <class Work>
std::string failure_of(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

/// Bytes that behave like a file: they are not resident, and they count what is read.
class Metered final : public Bytes {
 public:
  explicit Metered(std::string content) : Bytes(content.size()), content_(std::move(content)) {}

  std::uint64_t bytes_read() const { return bytes_read_; }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    bytes_read_ += out.size();
    std::memcpy(out.data(), &content_[offset], out.size());
  }

  std::string content_;
  mutable std::atomic<std::uint64_t> bytes_read_ = 0;
};

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "anyweights-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  std::string write(const std::string& name, const std::string& content) const {
    std::ofstream(*this / name, std::ios::binary) << content;
    return *this / name;
  }

 private:
  std::string path_;
};

}  // namespace anyweights::testing
