#include "core/checked_call.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace opregistry {
namespace {

// A call takes the place of any other that falls into its slot.
constexpr int kSlotBits = 9;
std::atomic<CheckedCall*> checked_calls[1 << kSlotBits];

const Shape& sizes_of(const Tensor& input) { return input.shape(); }
const Shape& sizes_of(const FixedType& input) { return input.shape; }

template <class Inputs>
std::atomic<CheckedCall*>& slot_for(const Operator* op, const Inputs& inputs) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = reinterpret_cast<uintptr_t>(op) * kGoldenRatio;
  for (const auto& input : inputs) {
    for (int64_t size : sizes_of(input)) hash = (hash + size) * kGoldenRatio;
  }
  return checked_calls[hash >> (64 - kSlotBits)];
}

bool have_same_bits(const double& a, const double& b) { return !std::memcmp(&a, &b, sizeof a); }

bool is_same_entry(const Attributes::Entry& a, const Attributes::Entry& b) {
  if (a.first != b.first || a.second.index() != b.second.index()) return false;
  if (const auto* number = std::get_if<double>(&a.second))
    return have_same_bits(*number, std::get<double>(b.second));
  if (const auto* numbers = std::get_if<Floats>(&a.second)) {
    const Floats& others = std::get<Floats>(b.second);
    return std::equal(numbers->begin(), numbers->end(), others.begin(), others.end(),
                      have_same_bits);
  }
  return a.second == b.second;
}

bool is_same_type(const FixedType& type, const Tensor& input) {
  return type.dtype == input.dtype() && type.shape == input.shape();
}

}  // namespace

bool are_identical(const Attributes& a, const Attributes& b) {
  return std::equal(a.entries().begin(), a.entries().end(), b.entries().begin(), b.entries().end(),
                    is_same_entry);
}

CheckedCall::CheckedCall(const Operator& op, const Call& call)
    : op(&op), device(call.device), given(call.attributes) {
  inputs.reserve(call.inputs.size());
  for (const Tensor& input : call.inputs) inputs.push_back({input.dtype(), input.shape()});
}

std::unique_ptr<CheckedCall> take_checked_call(const Operator& op, const Call& call) {
  std::unique_ptr<CheckedCall> found(slot_for(&op, call.inputs).exchange(nullptr));
  const bool fits = found && found->op == &op && found->device == call.device &&
                    std::equal(found->inputs.begin(), found->inputs.end(), call.inputs.begin(),
                               call.inputs.end(), is_same_type) &&
                    are_identical(found->given, call.attributes);
  return fits ? std::move(found) : nullptr;
}

void keep_checked_call(std::unique_ptr<CheckedCall> checked) {
  std::atomic<CheckedCall*>& slot = slot_for(checked->op, checked->inputs);
  delete slot.exchange(checked.release());
}

}  // namespace opregistry
