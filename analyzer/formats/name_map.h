#pragma once

#include <optional>

#include "analyzer/system/words.h"

namespace layerdiff {

// The user's rules for names, one `REFERENCE = CANDIDATE` on each line. See docs/commands.md.
class NameMap {
 public:
  // An empty path gives no rules. Throws Error with the line at fault.
  explicit NameMap(const fs::path& file);

  // The reference's name for one of the candidate's, if a rule covers it.
  std::optional<std::string> rename(std::string_view candidate_name);

  // Throws Error for a rule that has covered no name, since it is probably mistyped.
  void check_used() const;

 private:
  struct Rule {
    std::string reference;
    std::string candidate;
    size_t line = 0;
    bool used = false;
  };

  fs::path file_;
  std::vector<Rule> rules_;
};

}  // namespace layerdiff
