#include "analyzer/align/matching.h"

namespace layerdiff {

StepId Matching::bias_after(StepId candidate) const {
  const auto found = bias_after_.find(candidate);
  return found == bias_after_.end() ? kNone : found->second;
}

StepId Matching::result_of(StepId reference) const {
  const auto shares = shares_of(reference);
  const StepId bias = shares.empty() ? bias_after(candidate_of(reference)) : shares[0].bias;
  return bias != kNone ? bias : candidate_of(reference);
}

std::vector<StepId> Matching::results_of(StepId reference) const {
  std::vector<StepId> results;
  for (const Share& share : shares_of(reference))
    results.push_back(share.bias != kNone ? share.bias : share.candidate);
  if (results.empty() && candidate_of(reference) != kNone) results.push_back(result_of(reference));
  return results;
}

std::span<const Share> Matching::shares_of(StepId reference) const {
  const auto found = shares_.find(reference);
  return found == shares_.end() ? std::span<const Share>() : found->second;
}

void Matching::add(StepId reference, StepId candidate) {
  candidate_of_[reference] = candidate;
  reference_of_[candidate] = reference;
}

void Matching::add_bias(StepId reference, StepId candidate, StepId bias) {
  bias_after_[candidate] = bias;
  biases_.insert(bias);
  reference_of_[bias] = reference;
}

void Matching::add_share(StepId reference, Share share) {
  if (candidate_of_[reference] == kNone) candidate_of_[reference] = share.candidate;
  reference_of_[share.candidate] = reference;
  if (share.bias != kNone) add_bias(reference, share.candidate, share.bias);
  shares_[reference].push_back(std::move(share));
}

void Matching::remove(StepId reference) {
  reference_of_[candidate_of_[reference]] = kNone;
  candidate_of_[reference] = kNone;
}

void Matching::release_reference(StepId reference) {
  candidate_of_[reference] = kNone;
  shares_.erase(reference);
}

}  // namespace layerdiff
