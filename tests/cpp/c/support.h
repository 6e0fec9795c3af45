// The C API with owners and standard types, so that a test reads as what it checks.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "anyweights/c.h"

namespace anyweights::c_testing {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Pair;

struct Free {
  void operator()(anyweights_error* handle) const { anyweights_error_free(handle); }
  void operator()(anyweights_options* handle) const { anyweights_options_free(handle); }
  void operator()(anyweights_cancellation* handle) const { anyweights_cancellation_free(handle); }
  void operator()(anyweights_tensor* handle) const { anyweights_tensor_free(handle); }
  void operator()(anyweights_buffer* handle) const { anyweights_buffer_free(handle); }
  void operator()(anyweights_model* handle) const { anyweights_model_free(handle); }
  void operator()(anyweights_report* handle) const { anyweights_report_free(handle); }
  void operator()(anyweights_scan_report* handle) const { anyweights_scan_report_free(handle); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

inline std::string str(anyweights_string text) {
  EXPECT_EQ(text.data[text.size], '\0');
  return {text.data, text.size};
}

inline anyweights_string view(std::string_view text) { return {text.data(), text.size()}; }

struct Failure {
  std::int32_t kind;
  std::string code;
  std::string message;
  std::string hint;
  std::int32_t system_error;
};

inline Failure failure_of(anyweights_error* error) {
  const Owned<anyweights_error> owner(error);
  return {anyweights_error_kind(error), str(anyweights_error_code(error)),
          str(anyweights_error_message(error)), str(anyweights_error_hint(error)),
          anyweights_error_errno(error)};
}

inline std::string code_of(anyweights_error* error) { return failure_of(error).code; }

inline void ok(anyweights_error* error) {
  if (error != nullptr) throw std::runtime_error(failure_of(error).message);
}

/// What a function leaves in its last argument.
template <class T, class Function, class... Arguments>
T got(Function function, Arguments... arguments) {
  T result{};
  ok(function(arguments..., &result));
  return result;
}

template <class T, class Function, class... Arguments>
Owned<T> made(Function function, Arguments... arguments) {
  return Owned<T>(got<T*>(function, arguments...));
}

using Settings = std::vector<std::pair<const char*, const char*>>;

inline Owned<anyweights_options> options_of(const Settings& settings = {}) {
  auto options = made<anyweights_options>(anyweights_options_new);
  for (const auto& [name, value] : settings) ok(anyweights_options_set(options.get(), name, value));
  return options;
}

inline Owned<anyweights_model> opened(const std::string& path, const Settings& settings = {}) {
  return made<anyweights_model>(anyweights_open, path.c_str(), options_of(settings).get());
}

inline Owned<anyweights_tensor> tensor_in(const Owned<anyweights_model>& model,
                                          std::string_view name) {
  return made<anyweights_tensor>(anyweights_model_find_tensor, model.get(), view(name));
}

inline std::vector<std::string> names_in(const Owned<anyweights_model>& model) {
  std::vector<std::string> names(anyweights_model_tensor_count(model.get()));
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto tensor = made<anyweights_tensor>(anyweights_model_tensor, model.get(), i);
    names[i] = str(anyweights_tensor_name(tensor.get()));
  }
  return names;
}

inline std::vector<std::uint64_t> shape_of(const Owned<anyweights_tensor>& tensor) {
  const std::uint64_t* first = anyweights_tensor_shape(tensor.get());
  return {first, first + anyweights_tensor_rank(tensor.get())};
}

template <class T = float>
std::vector<T> values_of(const Owned<anyweights_tensor>& tensor) {
  std::vector<T> values(anyweights_tensor_byte_count(tensor.get()) / sizeof(T));
  ok(anyweights_tensor_read(tensor.get(), nullptr, values.data(), values.size() * sizeof(T)));
  return values;
}

template <class T = float>
Owned<anyweights_tensor> tensor_of(const std::vector<std::uint64_t>& shape,
                                   const std::vector<T>& values, const char* dtype = "F32") {
  return made<anyweights_tensor>(anyweights_tensor_new, dtype, shape.data(), shape.size(),
                                 values.data(), values.size() * sizeof(T));
}

/// 0, 1, 2 and so on.
inline std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(i);
  return values;
}

inline Owned<anyweights_model> model_with(std::string_view name,
                                          const Owned<anyweights_tensor>& tensor) {
  auto model = made<anyweights_model>(anyweights_model_new);
  ok(anyweights_model_set_tensor(model.get(), view(name), tensor.get()));
  return model;
}

inline Owned<anyweights_report> written(const Owned<anyweights_model>& model,
                                        const std::string& path, const Settings& settings = {}) {
  return made<anyweights_report>(anyweights_write, model.get(), path.c_str(),
                                 options_of(settings).get());
}

/// Their texts by their codes. The code of a loss gets a "!" at its end.
inline std::map<std::string, std::string> by_code(const anyweights_notes* notes) {
  std::map<std::string, std::string> texts;
  for (std::size_t i = 0; i < anyweights_notes_count(notes); ++i) {
    const auto note = got<anyweights_note>(anyweights_notes_get, notes, i);
    texts[str(note.code) + (note.is_loss ? "!" : "")] = str(note.text);
  }
  return texts;
}

inline std::string content_of(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

/// Gives each test a folder of its own.
class CApi : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name = {}) const { return folder_ + "/" + name; }

  std::string put(const std::string& name, const std::string& content) const {
    std::ofstream(path(name), std::ios::binary) << content;
    return path(name);
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "anyweights-XXXXXX";
};

}  // namespace anyweights::c_testing
