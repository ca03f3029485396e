#include "opregistry/dim.h"

#include <algorithm>
#include <ostream>

#include "opregistry/error.h"

namespace opregistry {
namespace {

int64_t evaluate(Dim::Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  switch (kind) {
    case Dim::Kind::Add: overflow = __builtin_add_overflow(a, b, &result); break;
    case Dim::Kind::Subtract: overflow = __builtin_sub_overflow(a, b, &result); break;
    case Dim::Kind::Multiply: overflow = __builtin_mul_overflow(a, b, &result); break;
    default: OPREGISTRY_CHECK(b > 0, "a size is divided by ", b); result = a / b - (a % b < 0);
  }
  OPREGISTRY_CHECK(!overflow, "a size does not fit in 64 bits");
  return result;
}

}  // namespace

Dim::Dim(Expression expression)
    : expression_(std::make_shared<const Expression>(std::move(expression))) {}

Dim Dim::symbol(int64_t index) { return Dim(Expression{Kind::Symbol, index, 0}); }
Dim Dim::data_dependent() { return Dim(Expression{Kind::DataDependent, 0, 0}); }

Dim Dim::combine(Kind kind, const Dim& left, const Dim& right) {
  if (left.known() && right.known()) return evaluate(kind, left.value_, right.value_);
  const int64_t neutral = kind == Kind::Multiply || kind == Kind::FloorDivide;
  if (right.known() && right.value_ == neutral) return left;
  return Dim(Expression{kind, left, right});
}

int64_t Dim::value() const {
  OPREGISTRY_CHECK(known(), "a size that must be fixed is symbolic");
  return value_;
}

bool may_equal(const Dims& a, const Dims& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const Dim& x, const Dim& y) { return may_equal(x, y); });
}

Dim element_count(const Dims& shape) {
  Dim count = 1;
  for (const Dim& size : shape) count = size * count;
  return count;
}

std::ostream& operator<<(std::ostream& stream, const Dim& dim) {
  return dim.known() ? stream << dim.value() : stream << '?';
}

}  // namespace opregistry
