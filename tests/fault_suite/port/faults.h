#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace port {

struct Fault {
  std::string kind;
  std::string where;
  double value = 0;
  bool planted = false;
};

// A named place in the program, which code asks whether to make a mistake there.
class Site {
 public:
  explicit Site(std::vector<Fault>& faults, std::string name = "")
      : faults_(&faults), name_(std::move(name)) {}

  Site operator/(const std::string& child) const {
    return Site(*faults_, name_.empty() ? child : name_ + "." + child);
  }
  Site operator/(int index) const { return *this / std::to_string(index); }

  bool has(const std::string& kind) const { return plant(kind) != nullptr; }

  template <typename Number>
  Number value(const std::string& kind, Number correct) const {
    const Fault* fault = plant(kind);
    return fault != nullptr ? static_cast<Number>(fault->value) : correct;
  }

 private:
  const Fault* plant(const std::string& kind) const {
    for (Fault& fault : *faults_) {
      if (fault.kind == kind && fault.where == name_) {
        fault.planted = true;
        return &fault;
      }
    }
    return nullptr;
  }

  std::vector<Fault>* faults_;
  std::string name_;
};

// A misspelt fault would otherwise leave a correct program that is scored as a faulty one.
inline void require_planted(const std::vector<Fault>& faults) {
  for (const Fault& fault : faults) {
    if (!fault.planted) {
      throw std::runtime_error("this program has no fault '" + fault.kind + "' at '" + fault.where + "'");
    }
  }
}

}  // namespace port
