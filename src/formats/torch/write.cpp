// The zip layout of torch.save.

#include <set>

#include "codecs/zip_writer.h"
#include "formats/common/shards.h"
#include "formats/common/state.h"
#include "formats/common/writing.h"
#include "formats/torch/pickler.h"
#include "formats/torch/torch.h"

namespace anyweights::torch {
namespace {

// With a ".format_version", torch would work out where the storages lie, as its own writer puts
// them, and not look.
OutputFile lay_out_file(std::string path, Pickled pickled) {
  const std::string top = "archive/";
  std::vector<ZipMember> members = {{top + "data.pkl", {own_bytes(std::move(pickled.pickle))}},
                                    {top + "byteorder", {own_bytes("little")}},
                                    {top + "version", {own_bytes("3\n")}}};
  for (std::size_t key = 0; key < pickled.storages.size(); ++key) {
    const Tensor& tensor = *pickled.storages[key];
    members.push_back({top + "data/" + std::to_string(key), {tensor.data}, tensor.name});
  }
  return lay_out_zip(std::move(path), members);
}

}  // namespace

Output write(const Checkpoint& checkpoint, const Destination& destination,
             const SaveOptions& options) {
  const std::vector<Tensor>& all = checkpoint.tensors;
  // Tied tensors take room once, and must lie in one file.
  const TensorPlaces places(all);
  std::vector<std::size_t> firsts;
  std::vector<std::vector<std::size_t>> tied_to(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (places.at(all[i]) == i) firsts.push_back(i);
    tied_to[places.at(all[i])].push_back(i);
  }
  std::vector<std::vector<std::size_t>> groups =
      deal_into_shards(checkpoint, firsts, options.max_shard_size);
  for (std::vector<std::size_t>& group : groups) {
    std::set<std::size_t> with_ties;
    for (const std::size_t i : group) with_ties.insert(tied_to[i].begin(), tied_to[i].end());
    group.assign(with_ties.begin(), with_ties.end());
  }

  Notes notes;
  std::optional<Pickled> nested;
  if (checkpoint.state && groups.size() == 1) {
    nested = pickle_state(*checkpoint.state, all);
    if (nested->storages.size() == firsts.size()) {
      notes = nested->notes;
    } else {
      nested.reset();
      notes.add(note_on_lost_state(checkpoint, "plain data has no place for some of them"));
    }
  } else if (checkpoint.state && !is_flat(*checkpoint.state)) {
    notes.add(note_on_lost_state(checkpoint, "PyTorch shards hold nothing else"));
  }

  Output output = write_shards(checkpoint, groups, destination,
                               [&](std::string path, std::span<const std::size_t> group) {
                                 if (nested)
                                   return lay_out_file(std::move(path), std::move(*nested));
                                 std::vector<Tensor> tensors;
                                 for (const std::size_t i : group) tensors.push_back(all[i]);
                                 return lay_out_file(std::move(path), pickle_tensors(tensors));
                               });
  output.notes = std::move(notes);
  note_lost_metadata(checkpoint, output);
  return output;
}

}  // namespace anyweights::torch
