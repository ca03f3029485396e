// glog's checks and logs, which all three frameworks had. A failure is an opregistry::Error.
#pragma once

#include <cstdio>
#include <exception>
#include <sstream>

#include "opregistry/error.h"

namespace opregistry::detail {

enum class Severity { kINFO, kWARNING, kERROR, kFATAL };

class Message {
 public:
  explicit Message(Severity severity) : severity_(severity) {}

  ~Message() noexcept(false) {
    if (severity_ != Severity::kFATAL) std::fprintf(stderr, "%s\n", stream_.str().c_str());
    else if (std::uncaught_exceptions() == unwinding_) throw Error(stream_.str());
  }

  template <class T>
  Message& operator<<(const T& value) {
    return print(stream_, value), *this;
  }
  Message& operator<<(std::ostream& (*)(std::ostream&)) { return *this; }

 private:
  Severity severity_;
  int unwinding_ = std::uncaught_exceptions();
  std::ostringstream stream_;
};

template <class Pointer>
Pointer&& not_null(Pointer&& pointer, const char* name) {
  OPREGISTRY_CHECK(pointer != nullptr, "check failed: ", name, " is null");
  return std::forward<Pointer>(pointer);
}

struct Discard {
  void operator&(const Message&) const {}
};

}  // namespace opregistry::detail

#define OPREGISTRY_MESSAGE(severity) \
  ::opregistry::detail::Message(::opregistry::detail::Severity::severity)
#define OPREGISTRY_MESSAGE_IF(condition, severity) \
  !(condition) ? void() : ::opregistry::detail::Discard() & OPREGISTRY_MESSAGE(severity)
#define OPREGISTRY_COMPARE(op, a, b) \
  OPREGISTRY_MESSAGE_IF(!((a)op(b)), kFATAL) << "check failed: " #a " " #op " " #b ". "

#define LOG(severity) OPREGISTRY_MESSAGE(k##severity)
#define LOG_IF(severity, condition) OPREGISTRY_MESSAGE_IF(condition, k##severity)
#define VLOG(level) OPREGISTRY_MESSAGE_IF(false, kINFO)
#define CHECK(condition) \
  OPREGISTRY_MESSAGE_IF(!(condition), kFATAL) << "check failed: " #condition ". "
#define LOG_EVERY_N(severity, n) LOG(severity)
#define LOG_FIRST_N(severity, n) LOG(severity)
#define DLOG(severity) VLOG(0)
#define CHECK_NOTNULL(pointer) ::opregistry::detail::not_null(pointer, #pointer)
#define CHECK_EQ(a, b) OPREGISTRY_COMPARE(==, a, b)
#define CHECK_NE(a, b) OPREGISTRY_COMPARE(!=, a, b)
#define CHECK_LT(a, b) OPREGISTRY_COMPARE(<, a, b)
#define CHECK_LE(a, b) OPREGISTRY_COMPARE(<=, a, b)
#define CHECK_GT(a, b) OPREGISTRY_COMPARE(>, a, b)
#define CHECK_GE(a, b) OPREGISTRY_COMPARE(>=, a, b)

// Release builds skipped these. Here they stay, as they often guard an index.
#define DCHECK CHECK
#define DCHECK_EQ CHECK_EQ
#define DCHECK_NE CHECK_NE
#define DCHECK_LT CHECK_LT
#define DCHECK_LE CHECK_LE
#define DCHECK_GT CHECK_GT
#define DCHECK_GE CHECK_GE
