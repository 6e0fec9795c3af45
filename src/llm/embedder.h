// What sentence-transformers does after the model: pooling, and dense layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "llm/architectures.h"
#include "llm/folder_reader.h"

namespace anyweights::llm {

class Embedder {
 public:
  /// From modules.json. Throws if llama.cpp would skip a step.
  Embedder(const FolderReader& folder, const Config& config);
  /// From a GGUF.
  explicit Embedder(const Stored& stored);

  /// A model that pools needs no head, whatever its class.
  void add_rules(Plan& plan) const;
  void write(Metadata& metadata) const;
  /// Gives a model whose tensors have been restored the files and the parts that go with them.
  void restore(Checkpoint& model, ModelFolder& folder) const;

 private:
  struct Projection {
    std::string folder;
    Shape shape;
  };

  void add_projection(const FolderReader& folder, const std::string& path);

  std::uint64_t width_ = 0;
  std::optional<std::uint64_t> pooling_;
  std::vector<Projection> projections_;
  bool normalizes_ = false;
};

}  // namespace anyweights::llm
