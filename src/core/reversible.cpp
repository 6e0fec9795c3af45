#include "core/reversible.h"

#include <utility>

#include "core/bytes.h"

namespace anyweights {
namespace {

class Reversible final : public View {
 public:
  Reversible(const BytesPtr& values, std::function<std::vector<StoredRun>()> places)
      : View(values, values->size()), places_(std::move(places)) {}

  std::vector<StoredRun> places() const { return places_(); }
  std::optional<Location> location() const override { return source().location(); }
  const std::byte* resident() const override { return source().resident(); }

 private:
  void fetch(std::uint64_t offset, std::span<std::byte> out) const override {
    source().read(offset, out);
  }

  std::function<std::vector<StoredRun>()> places_;
};

StoredRun::Encode composed(StoredRun::Encode first, StoredRun::Encode second) {
  if (!first || !second) return {};
  return [first = std::move(first), second = std::move(second)](const BytesPtr& values) {
    return second(first(values));
  };
}

}  // namespace

BytesPtr reversible(const BytesPtr& values, StoredRun place) {
  return reversible(values, [place = std::move(place)] { return std::vector{place}; });
}

BytesPtr reversible(const BytesPtr& values, std::function<std::vector<StoredRun>()> places) {
  if (values->size() == 0) return values;
  return std::make_shared<Reversible>(values, std::move(places));
}

std::vector<StoredRun> stored_runs_of(const BytesPtr& values) {
  if (values->size() == 0) return {};
  if (values->location()) return {{values, [](const BytesPtr& others) { return others; }}};
  const auto* view = dynamic_cast<const Reversible*>(values.get());
  if (view == nullptr) return {{values}};
  std::vector<StoredRun> places;
  for (const StoredRun& outer : view->places()) {
    for (StoredRun& inner : stored_runs_of(outer.stored)) {
      places.push_back({std::move(inner.stored), composed(outer.encode, std::move(inner.encode))});
    }
  }
  return places;
}

}  // namespace anyweights
