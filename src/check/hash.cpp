#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>

#include "anyweights/check.h"
#include "core/errors.h"
#include "io/pump.h"

namespace anyweights {
namespace {

class Sha256 {
 public:
  Sha256() { check(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1); }

  void add(std::span<const std::byte> data) {
    check(EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1);
  }

  std::string finish() {
    std::array<unsigned char, 32> digest{};
    check(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
    std::string text;
    for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
    return text;
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw std::runtime_error("OpenSSL cannot compute SHA-256");
  }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

std::vector<std::string> sha256(std::span<const Tensor> tensors, const Execution& execution) {
  const std::vector<std::size_t> ties = find_ties(tensors);
  std::vector<std::size_t> hashed;
  std::vector<Job> jobs;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] != i || tensors[i].data->absence() != nullptr) continue;
    hashed.push_back(i);
    jobs.push_back(job_for(*tensors[i].data));
    jobs.back().traits.forward_only = true;
  }

  std::vector<std::string> digests(tensors.size());
  std::vector<std::unique_ptr<Sha256>> running(jobs.size());
  pump(jobs, execution, [&](const Piece& piece, Scratch& scratch) {
    const Tensor& tensor = tensors[hashed[piece.job]];
    std::unique_ptr<Sha256>& hash = running[piece.job];
    if (piece.offset == 0) hash = std::make_unique<Sha256>();
    reading_tensor(tensor.name, [&] { hash->add(read_piece(*tensor.data, piece, scratch)); });
    if (piece.offset + piece.size < tensor.data->size()) return;
    digests[hashed[piece.job]] = std::exchange(hash, nullptr)->finish();
  });
  for (const std::size_t i : hashed)
    reading_tensor(tensors[i].name, [&] { tensors[i].data->verify(); });
  for (std::size_t i = 0; i < tensors.size(); ++i) digests[i] = digests[ties[i]];
  return digests;
}

std::string model_digest(std::span<const Tensor> tensors, std::span<const std::string> hashes) {
  if (hashes.size() != tensors.size()) throw misuse("there must be one hash for each tensor");
  if (std::ranges::any_of(hashes, &std::string::empty)) return {};
  std::multimap<std::string_view, std::size_t> sorted;
  for (std::size_t i = 0; i < tensors.size(); ++i) sorted.emplace(tensors[i].name, i);
  Sha256 digest;
  for (const auto& [name, i] : sorted) {
    const std::string line =
        fmt::format("{} {} {} [{}] {}\n", name.size(), name, info(tensors[i].dtype).name,
                    fmt::join(tensors[i].shape, ","), hashes[i]);
    digest.add(std::as_bytes(std::span(line)));
  }
  return digest.finish();
}

}  // namespace anyweights
