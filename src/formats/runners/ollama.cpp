// A manifest lies at STORE/manifests/HOST/OWNER/NAME/TAG, and its layers at STORE/blobs/.

#include <fmt/format.h>
#include <openssl/evp.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "codecs/json.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/names.h"
#include "core/text.h"
#include "formats/common/revision.h"
#include "formats/gguf/gguf.h"
#include "formats/runners/runners.h"
#include "formats/safetensors/safetensors.h"
#include "io/checksum.h"
#include "io/pump.h"

namespace anyweights::runners {
namespace {

constexpr std::string_view kLayerType = "application/vnd.ollama.image.";
constexpr int kManifestDepth = 4;

// It captures the root of the store.
const RE2& place_of_manifest() {
  static const RE2 place("((?:.*/)?)manifests(?:/[^/]+){4}");
  return place;
}

// A hash cannot be added up from pieces in any order, so it takes a pass of its own.
class HashedBlob final : public View {
 public:
  HashedBlob(const Source& blob, std::string hash)
      : View(blob.bytes, blob.bytes->size()), name_(blob.name), hash_(std::move(hash)) {}

  Traits traits() const override { return combined(source().traits(), {.checksummed = true}); }

  void verify() const override {
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
    EVP_DigestInit(state.get(), EVP_sha256());
    for_each_piece(source(), [&](std::uint64_t, std::span<const std::byte> piece) {
      StopCheck::run_all();
      EVP_DigestUpdate(state.get(), piece.data(), piece.size());
    });
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal(state.get(), digest.data(), nullptr);
    std::string found;
    for (const unsigned char byte : digest) found += fmt::format("{:02x}", byte);
    if (kComparesChecksums && found != hash_)
      throw damaged(name_, "its SHA-256 is not the one in its name", "run `ollama pull` again.");
  }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
  }

  std::string name_;
  std::string hash_;
};

class ManifestReader {
 public:
  ManifestReader(const ModelFile& manifest, const OpenOptions& options)
      : manifest_(manifest), options_(options) {
    const RE2& place = place_of_manifest();
    std::string root;
    if (manifest.directory != nullptr && RE2::FullMatch(manifest.member, place, &root)) {
      blobs_ = root + "blobs/";
    } else if (dynamic_cast<const LocalFolder*>(manifest.directory) != nullptr &&
               RE2::FullMatch(full_path(manifest.name), place, &root)) {
      own_store_.emplace(root);
    } else {
      throw unsupported(manifest.name, "is a manifest of Ollama, away from its blobs",
                        "give the one in the store, as in "
                        "~/.ollama/models/manifests/registry.ollama.ai/library/NAME/TAG.");
    }
  }

  Checkpoint read() {
    std::vector<std::string> others;
    ModelFolder folder;
    for (const Json& layer : Json(manifest_, options_.limits)["layers"].items()) {
      const std::string_view type = layer["mediaType"].text().value_or("");
      const std::string_view kind =
          type.starts_with(kLayerType) ? type.substr(kLayerType.size()) : type;
      const std::string name(layer["name"].text().value_or(""));
      if (has_word("template system params license messages prompt", kind)) {
        model_.extras.push_back(fmt::format("Ollama's {}", kind));
      } else if (kind == "model" && model_.format.empty()) {
        add_gguf(blob_of(layer));
      } else if (kind == "tensor" && model_.format != gguf::format().info.name) {
        add_tensors(blob_of(layer), name);
      } else if (kind == "json" && name.ends_with(".json") && !leaves_its_folder(name)) {
        folder.set(name, blob_of(layer).bytes);
      } else {
        others.push_back(fmt::format("{} at {}", quote(kind), printable(blob_of(layer).name)));
      }
    }
    if (model_.format.empty()) {
      throw unsupported(manifest_.name, "lists no weights", "the model may run in Ollama's cloud.");
    }
    if (!folder.changes().empty()) model_.folder = std::move(folder);
    for (const std::string& other : others)
      model_.notes.add_loss("files_passed_over", "did not read its layer " + other + ".");
    if (!quantized_.empty()) {
      model_.notes.add_loss("scales_not_applied",
                            "Ollama has quantized " + quote_some(quantized_) +
                                ", which are read as the codes and scales that it stores.");
    }
    model_.layout += model_.layout.empty() ? "in Ollama's store" : ", in Ollama's store";
    return std::move(model_);
  }

 private:
  Source blob_of(const Json& layer) {
    static const RE2 digest("sha256[:-]([0-9a-f]{64})");
    std::string hash;
    if (!RE2::FullMatch(std::string(layer["digest"].text().value_or("")), digest, &hash))
      throw damaged(manifest_.name, "it gives a layer no SHA-256");
    const Directory& store = own_store_ ? *own_store_ : *manifest_.directory;
    const std::string member = blobs_ + "sha256-" + hash;
    if (!store.contains(member)) {
      throw damaged(manifest_.name, "its blob " + quote(member) + " is missing",
                    "run `ollama pull` again.");
    }
    Source blob = store.open(member);
    if (blob.bytes->size() < layer["size"].count().value_or(0))
      throw cut_short(blob.name, "it is smaller than its manifest says");
    if (opened_.insert(hash).second) {
      model_.files.push_back(blob.name);
      model_.members.push_back(std::make_shared<HashedBlob>(blob, hash));
    }
    return blob;
  }

  void add_gguf(const Source& blob) {
    Checkpoint whole = gguf::format().read_file(ModelFile::alone(blob), options_);
    whole.files = std::move(model_.files);
    whole.members = std::move(model_.members);
    whole.extras = std::move(model_.extras);
    model_ = std::move(whole);
  }

  // Early versions named the one tensor of each blob "data".
  void add_tensors(const Source& blob, const std::string& name) {
    Checkpoint layer = safetensors::read_as_stored(blob, options_);
    model_.format = default_format().info.name;
    if (layer.metadata.find("quant_type") != nullptr) quantized_.push_back(name);
    std::ranges::move(layer.faults, std::back_inserter(model_.faults));
    for (Tensor& tensor : layer.tensors) {
      if (tensor.name == "data" && !name.empty()) tensor.name = as_utf8(name);
      // In a pipeline, the name of the layer starts with that of its network.
      tensor.name = as_utf8(parent_of(tensor.name).empty() ? parent_of(name) : "") + tensor.name;
      if (!names_.insert(tensor.name).second)
        throw damaged(manifest_.name, "two of its layers hold a tensor " + quote(tensor.name));
      model_.tensors.push_back(std::move(tensor));
    }
    check_tensor_limit(manifest_.name, model_.tensors.size(), options_.limits);
  }

  const ModelFile& manifest_;
  const OpenOptions& options_;
  std::optional<LocalFolder> own_store_;  // If the manifest's directory does not reach the blobs.
  std::string blobs_ = "blobs/";
  Checkpoint model_;
  std::set<std::string> opened_;
  std::set<std::string> names_;
  std::vector<std::string> quantized_;
};

// In an archive of a store.
ShardHooks::Names without_blobs(const Directory& /*directory*/, ShardHooks::Names members) {
  static const RE2 blob("(?:.*/)?blobs/sha256-[0-9a-f]{64}");
  if (std::ranges::any_of(
          members, [](const auto& name) { return RE2::FullMatch(name, place_of_manifest()); }))
    std::erase_if(members, [](const std::string& name) { return RE2::FullMatch(name, blob); });
  return members;
}

Checkpoint read_manifest(const ModelFile& file, const OpenOptions& options) {
  return ManifestReader(file, options).read();
}

// The folder of a whole store opens as its one model.
std::optional<Checkpoint> read_store(const Directory& directory,
                                     std::span<const std::string> members,
                                     const OpenOptions& options) {
  if (dynamic_cast<const LocalFolder*>(&directory) == nullptr || !directory.contains("blobs") ||
      std::ranges::any_of(members, has_model_extension))
    return std::nullopt;
  std::vector<std::string> found = {"manifests"};
  for (int depth = 1; depth <= kManifestDepth; ++depth) {
    for (const std::string& folder : std::exchange(found, {})) {
      const Listing listing = listing_in(directory, folder + "/");
      for (const std::string& name : depth < kManifestDepth ? listing.folders : listing.files) {
        if (!name.starts_with('.')) found.push_back(join_path(folder, name));
      }
    }
  }
  if (found.empty()) return std::nullopt;
  if (found.size() > 1) {
    throw misuse(printable(directory.name()) + " holds several models: " + quote_some(found, 5),
                 "give the path of the manifest that you mean.");
  }
  const ModelFile manifest = ModelFile::in(directory, found.front());
  Checkpoint model = read_manifest(manifest, options);
  model.files.insert(model.files.begin(), manifest.name);
  return model;
}

bool is_manifest(const ModelFile& file) {
  return looks_like_json_object(file.head) &&
         file.head.find("\"mediaType\"") != std::string::npos &&
         read_string(*file.bytes, 0, 8 * kHeadBytes).find(kLayerType) != std::string::npos;
}

}  // namespace

Format ollama_format() {
  return {.info = {"ollama", "a manifest in Ollama's store, for its GGUF or its tensors", {}},
          .probe_file = is_manifest,
          .read_file = read_manifest,
          .shards = {.read_among = read_store, .without_parts = without_blobs}};
}

}  // namespace anyweights::runners
