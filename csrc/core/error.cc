#include "opregistry/error.h"

namespace opregistry::detail {

std::string join(std::initializer_list<Part> parts) {
  std::ostringstream stream;
  for (const Part& part : parts) {
    if (part.write) part.write(stream, part.value);
    else stream << static_cast<const char*>(part.value);
  }
  return stream.str();
}

void fail(std::initializer_list<Part> parts) { throw Error(join(parts)); }

}  // namespace opregistry::detail
