#include "llm/rules.h"

#include <fmt/format.h>

namespace anyweights::llm {

std::string Rule::hub_at(std::uint64_t index) const {
  return is_stack() ? std::string(hub).replace(hub.find('*'), 1, std::to_string(index)) : hub;
}

Shape Rule::lengths() const {
  Shape all;
  for (const Part& part : parts) all.push_back(part.length);
  return all;
}

Rules Rules::under(std::string_view gguf, std::string_view hub) const {
  Rules below = *this;
  below.gguf_ += gguf;
  below.hub_ += hub;
  return below;
}

Rules Rules::layer(std::uint64_t index, std::string_view hub, std::string_view gguf) const {
  return under(fmt::format("{}.{}.", gguf, index), fmt::format("{}.{}.", hub, index));
}

Rule& Rules::add(std::string_view gguf, std::string_view hub, Shape shape, Changes changes) const {
  return split(hub, std::move(shape), 0, {{std::string(gguf)}}, std::move(changes));
}

Rule& Rules::weight(std::string_view gguf, std::string_view hub, Shape shape,
                    Changes changes) const {
  return add(std::string(gguf) + ".weight", std::string(hub) + ".weight", std::move(shape),
             std::move(changes));
}

void Rules::weight_and_bias(std::string_view gguf, std::string_view hub, const Shape& shape,
                            bool has_bias, const Changes& changes) const {
  weight(gguf, hub, shape, changes);
  if (has_bias) add(std::string(gguf) + ".bias", std::string(hub) + ".bias", {shape[0]}, changes);
}

Rule& Rules::split(std::string_view hub, Shape shape, std::size_t axis,
                   std::vector<Rule::Part> parts, Changes changes) const {
  for (Rule::Part& part : parts) part.gguf.insert(0, gguf_);
  plan_->rules.push_back(
      {hub_ + std::string(hub), std::move(shape), std::move(changes), std::move(parts), axis});
  return plan_->rules.back();
}

void Rules::fill(std::string_view gguf, Shape shape) const {
  Rule& rule = add(gguf, {}, std::move(shape));
  rule.hub.clear();
  rule.is_one_way = true;
}

void Rules::tie(std::string_view hub, std::string_view to) const {
  plan_->ties.emplace_back(hub_ + std::string(hub), to);
}

void Rules::respell(std::string_view found, std::string_view as) const {
  plan_->spellings.emplace_back(found, as);
}

void Rules::leave_out(std::string_view hub) const {
  plan_->unused.push_back(hub_ + std::string(hub));
}

}  // namespace anyweights::llm
