#include "core/reversible.h"

#include <utility>

#include "core/bytes.h"

namespace anyweights {
namespace {

class Reversible final : public View {
 public:
  Reversible(const BytesPtr& values, std::function<std::vector<StoredRun>()> runs)
      : View(values, values->size()), runs_(std::move(runs)) {}

  std::vector<StoredRun> runs() const { return runs_(); }
  std::optional<Location> location() const override { return source().location(); }
  const std::byte* resident() const override { return source().resident(); }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
  }

  std::function<std::vector<StoredRun>()> runs_;
};

StoredRun::Encode composed(StoredRun::Encode first, StoredRun::Encode second) {
  if (!first || !second) return {};
  return [first = std::move(first), second = std::move(second)](const BytesPtr& values) {
    return second(first(values));
  };
}

}  // namespace

BytesPtr reversible(const BytesPtr& values, StoredRun run) {
  return reversible(values, [run = std::move(run)] { return std::vector{run}; });
}

BytesPtr reversible(const BytesPtr& values, std::function<std::vector<StoredRun>()> runs) {
  if (values->size() == 0) return values;
  return std::make_shared<Reversible>(values, std::move(runs));
}

std::vector<StoredRun> stored_runs_of(const BytesPtr& values) {
  if (values->size() == 0) return {};
  if (values->location()) return {{values, [](const BytesPtr& others) { return others; }}};
  const auto* view = dynamic_cast<const Reversible*>(values.get());
  if (view == nullptr) return {{values}};
  std::vector<StoredRun> runs;
  for (const StoredRun& outer : view->runs()) {
    for (StoredRun& inner : stored_runs_of(outer.stored)) {
      runs.push_back({std::move(inner.stored), composed(outer.encode, std::move(inner.encode))});
    }
  }
  return runs;
}

}  // namespace anyweights
