// Paddle's checks. A failure is an opregistry::Error.
#pragma once

#include <string>

#include "opregistry/checks.h"

namespace phi::errors {

inline std::string format(std::string pattern = "") { return pattern; }

// As in Paddle, any conversion prints any value.
template <class First, class... Rest>
std::string format(std::string pattern, const First& first, const Rest&... rest) {
  const size_t start = pattern.find('%'), end = pattern.find_first_of("diufgescxp", start);
  if (end == std::string::npos) return pattern;
  return opregistry::text(pattern.substr(0, start), first,
                          format(pattern.substr(end + 1), rest...));
}

constexpr auto InvalidArgument = [](const auto&... parts) { return format(parts...); };
constexpr auto NotFound = InvalidArgument, OutOfRange = InvalidArgument,
               Unimplemented = InvalidArgument, PreconditionNotMet = InvalidArgument,
               Unavailable = InvalidArgument, Fatal = InvalidArgument, External = InvalidArgument;

}  // namespace phi::errors

namespace common {
namespace errors = phi::errors;
}

#define PADDLE_THROW(...) throw ::opregistry::Error(::phi::errors::format(__VA_ARGS__))
#define PADDLE_ENFORCE(condition, ...) \
  OPREGISTRY_CHECK(condition, "check failed: " #condition ". ", ::phi::errors::format(__VA_ARGS__))
#define PADDLE_ENFORCE_NOT_NULL(pointer, ...) PADDLE_ENFORCE((pointer) != nullptr, __VA_ARGS__)
#define PADDLE_ENFORCE_EQ(a, b, ...) PADDLE_ENFORCE((a) == (b), __VA_ARGS__)
#define PADDLE_ENFORCE_NE(a, b, ...) PADDLE_ENFORCE((a) != (b), __VA_ARGS__)
#define PADDLE_ENFORCE_LT(a, b, ...) PADDLE_ENFORCE((a) < (b), __VA_ARGS__)
#define PADDLE_ENFORCE_LE(a, b, ...) PADDLE_ENFORCE((a) <= (b), __VA_ARGS__)
#define PADDLE_ENFORCE_GT(a, b, ...) PADDLE_ENFORCE((a) > (b), __VA_ARGS__)
#define PADDLE_ENFORCE_GE(a, b, ...) PADDLE_ENFORCE((a) >= (b), __VA_ARGS__)

#define PADDLE_ENFORCE_CUDA_SUCCESS(status, ...) ::opregistry::check_cuda(status)
#define PADDLE_ENFORCE_GPU_SUCCESS PADDLE_ENFORCE_CUDA_SUCCESS

#define PD_THROW(...) throw ::opregistry::Error(::opregistry::text(__VA_ARGS__))
#define PD_CHECK(condition, ...) \
  OPREGISTRY_CHECK(condition, "check failed: " #condition ". ", ##__VA_ARGS__)

#ifndef UNUSED
#define UNUSED __attribute__((unused))
#endif
