// The exceptions that cross the library's boundary.
#pragma once

#include <initializer_list>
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

// Anything printable. Messages are many, and this keeps their formatting out of every caller.
struct Part {
  template <class T>
  Part(const T& value) : value(&value), write(write_as<T>) {}
  Part(const char* value) : value(value) {}

  template <class T>
  static void write_as(std::ostream& stream, const void* value) {
    print(stream, *static_cast<const T*>(value));
  }

  const void* value;
  void (*write)(std::ostream&, const void*) = nullptr;  // null for a C string
};

OPREGISTRY_API std::string join(std::initializer_list<Part> parts);
[[noreturn]] OPREGISTRY_API void fail(std::initializer_list<Part> parts);

}  // namespace detail

template <class... Parts>
std::string text(const Parts&... parts) {
  return detail::join({detail::Part(parts)...});
}

}  // namespace opregistry

// The message is only built on failure.
#define OPREGISTRY_CHECK(condition, ...)                         \
  do {                                                           \
    if (!(condition)) ::opregistry::detail::fail({__VA_ARGS__}); \
  } while (false)
