// The exceptions that cross the library's boundary.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "opregistry/macros.h"

namespace opregistry {

// A fault in the caller's tensors or attributes.
class OPREGISTRY_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A valid call that no kernel covers. A frontend may fall back to the operator's lowering.
class OPREGISTRY_API Unsupported : public Error {
 public:
  using Error::Error;
};

namespace detail {

template <class T>
void print(std::ostream& stream, const T& value) {
  stream << value;
}

template <class T>
void print(std::ostream& stream, const std::vector<T>& values) {
  stream << '[';
  for (size_t i = 0; i < values.size(); ++i) print(stream << (i ? ", " : ""), values[i]);
  stream << ']';
}

}  // namespace detail

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (detail::print(stream, parts), ...);
  return stream.str();
}

}  // namespace opregistry

// The message is only built on failure.
#define OPREGISTRY_CHECK(condition, ...)                                          \
  do {                                                                            \
    if (!(condition)) throw ::opregistry::Error(::opregistry::text(__VA_ARGS__)); \
  } while (false)
