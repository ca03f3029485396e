// A size that may be symbolic, so that one shape function serves eager calls, graph building and
// torch.compile's dynamic shapes.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <vector>

#include "opregistry/macros.h"

namespace opregistry {

class OPREGISTRY_API Dim {
 public:
  enum class Kind { Symbol, DataDependent, Add, Subtract, Multiply, FloorDivide };
  struct Expression;

  Dim(int64_t value = 0) : value_(value) {}

  // The frontend's symbol number `index`.
  static Dim symbol(int64_t index);
  // A size that only the kernel knows. Copies of one such Dim stand for the same size.
  static Dim data_dependent();
  static Dim combine(Kind kind, const Dim& left, const Dim& right);

  bool known() const { return !expression_; }
  int64_t value() const;  // throws unless known
  const Expression* expression() const { return expression_.get(); }

  friend Dim operator+(const Dim& a, const Dim& b) { return combine(Kind::Add, a, b); }
  friend Dim operator-(const Dim& a, const Dim& b) { return combine(Kind::Subtract, a, b); }
  friend Dim operator*(const Dim& a, const Dim& b) { return combine(Kind::Multiply, a, b); }
  friend Dim operator/(const Dim& a, const Dim& b) { return combine(Kind::FloorDivide, a, b); }

 private:
  explicit Dim(Expression expression);

  int64_t value_ = 0;
  std::shared_ptr<const Expression> expression_;
};

struct Dim::Expression {
  Kind kind;
  Dim left, right;  // a symbol keeps its index in `left`
};

using Dims = std::vector<Dim>;

// These checks pass a symbolic size: they run again with numbers before any kernel does.
inline bool may_equal(const Dim& a, const Dim& b) {
  return !a.known() || !b.known() || a.value() == b.value();
}
inline bool may_reach(const Dim& size, int64_t least) {
  return !size.known() || size.value() >= least;
}
OPREGISTRY_API bool may_equal(const Dims& a, const Dims& b);

OPREGISTRY_API Dim element_count(const Dims& shape);
OPREGISTRY_API std::ostream& operator<<(std::ostream& stream, const Dim& dim);

}  // namespace opregistry
