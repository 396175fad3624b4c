#include <algorithm>
#include <map>

#include "analyzer/compare/tensor_verdict.h"

namespace layerdiff {
namespace {

using Keys = Names;  // an empty key pairs with nothing

// A file name cannot hold all that a module's can, and people write layer1_0_conv1 for layer1.0.conv1.
std::string loosely(std::string_view name) {
  std::string key;
  for (const unsigned char letter : name) {
    const bool is_mark = std::ispunct(letter) != 0 || std::isspace(letter) != 0 || std::iscntrl(letter) != 0;
    if (!is_mark) key += static_cast<char>(std::tolower(letter));
    if (is_mark && !key.empty() && key.back() != '_') key += '_';
  }
  return key.substr(0, key.find_last_not_of('_') + 1);
}

// What a dump of the model's input or output would be called.
std::string role_of(const std::string& name) {
  if (name.starts_with("<model>")) return loosely("output" + name.substr(7));
  return name.starts_with("<input>") && name.find('#') == std::string::npos ? "input" : loosely(name);
}

// An argument's or a result's own name, such as "logits" in "<model>:logits".
std::string member_of(const std::string& name) {
  return loosely(name.starts_with("<model>:") || name.starts_with("<input>:") ? name.substr(8) : name);
}

struct SideNames {
  explicit SideNames(const TensorSet& set) : exact(set.distinct_names()), is_paired(exact.size()) {
    for (size_t i = 0; i < exact.size(); ++i) {
      loose.push_back(loosely(exact[i]));
      alias.push_back(loosely(set.tensors[i].alias));
      role.push_back(role_of(exact[i]));
      member.push_back(member_of(exact[i]));
    }
  }

  std::map<std::string_view, std::vector<size_t>> unpaired_by(Keys SideNames::* keys) const {
    std::map<std::string_view, std::vector<size_t>> groups;
    for (size_t i = 0; i < exact.size(); ++i) {
      if (!is_paired[i] && !(this->*keys)[i].empty()) groups[(this->*keys)[i]].push_back(i);
    }
    return groups;
  }

  Keys exact, loose, alias, role, member;
  std::vector<bool> is_paired;
};

// A file's name need not be its tensor's. So a lone tensor pairs with another, or with the model's one
// output of its size.
std::optional<size_t> counterpart_of_lone(const TensorSet& lone, const TensorSet& other) {
  if (lone.tensors.size() != 1 || !lone.tensors[0].is_unnamed) return std::nullopt;
  if (other.tensors.size() == 1) return 0;
  std::vector<size_t> outputs = model_outputs(other);
  const Shape shape = outputs.empty() ? Shape() : lone.tensors[0].read().array.shape;
  const auto shape_of = [&](size_t output) {
    return other.tensors[output].geometry.value_or(Geometry()).shape;
  };
  std::erase_if(outputs, [&](size_t output) { return numel(shape_of(output)) != numel(shape); });
  if (outputs.size() > 1)
    std::erase_if(outputs, [&](size_t output) { return squeezed(shape_of(output)) != squeezed(shape); });
  return outputs.size() == 1 ? std::optional(outputs[0]) : std::nullopt;
}

}  // namespace

std::vector<size_t> model_outputs(const TensorSet& set) {
  std::vector<size_t> outputs;
  std::set<std::string_view> seen;
  for (size_t index = 0; index < set.tensors.size() && set.is_recording; ++index) {
    const std::string& name = set.tensors[index].name;
    if (name.starts_with("<model>") && seen.insert(name).second) outputs.push_back(index);
  }
  return outputs;
}

std::vector<std::optional<size_t>> pair_by_name(const TensorSet& reference, const TensorSet& candidate) {
  std::vector<std::optional<size_t>> counterparts(reference.tensors.size());
  SideNames wanted(reference), offered(candidate);
  for (const auto& [wanted_key, offered_key] : {std::pair(&SideNames::exact, &SideNames::exact),
                                                {&SideNames::loose, &SideNames::loose},
                                                {&SideNames::alias, &SideNames::alias},
                                                {&SideNames::alias, &SideNames::loose},
                                                {&SideNames::loose, &SideNames::alias},
                                                {&SideNames::role, &SideNames::role},
                                                {&SideNames::member, &SideNames::member}}) {
    const auto groups = offered.unpaired_by(offered_key);
    for (const auto& [key, group] : wanted.unpaired_by(wanted_key)) {
      const auto found = groups.find(key);
      if (found == groups.end() || group.size() != 1 || found->second.size() != 1) continue;
      counterparts[group[0]] = found->second[0];
      wanted.is_paired[group[0]] = offered.is_paired[found->second[0]] = true;
    }
  }
  if (std::ranges::count(offered.is_paired, true) > 0) return counterparts;
  if (const auto found = counterpart_of_lone(reference, candidate)) {
    counterparts[0] = found;
  } else if (const auto other = counterpart_of_lone(candidate, reference)) {
    counterparts[*other] = 0;
  }
  return counterparts;
}

}  // namespace layerdiff
