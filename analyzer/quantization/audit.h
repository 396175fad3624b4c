// Judges what the programs round, once their unrounded forms have been compared.
#pragma once

#include "analyzer/explain/blame.h"
#include "analyzer/quantization/unrounding.h"

namespace layerdiff {

// Takes out the findings that may be no more than rounding which could not be taken out. For each place where
// that is left, gives the operator at fault, or nothing for values that left LibTorch.
std::set<std::string> drop_rounded_findings(const std::deque<Assessment>& assessments,
                                            const Unrounding& unrounding, Findings& findings);

// Adds the scheme and the quantisers' mistakes, each at its place among the other findings. False if no
// paired run rounds anything.
bool add_quantization(const Assessment& assessment, const Unrounding& unrounding, std::set<Cause> allowed,
                      Findings& findings);

// With values missing, a weight may have kept its rounding, or been taken for another's. That leaves only the
// finding that there is quantisation. False if there were no others.
bool drop_unfounded_findings(Findings& findings);

// After the programs have got their recorded values back.
void quote_recorded_values(const std::deque<Assessment>& assessments, Findings& findings);

}  // namespace layerdiff
