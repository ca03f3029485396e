// From the ports of a forward operator to the names that its gradient's steps use. Not in Paddle.
#pragma once

#include "opregistry/running_call.h"
#include "paddle/phi/core/enforce.h"

namespace phi {

// A port's name without the marks for a list, an optional port or a gradient.
inline std::string bare_name(const std::string& port) {
  return port.substr(0, port.find_first_of("@?*"));
}

class TensorNames {
 public:
  TensorNames(const opregistry::LegacyFacts& forward, const opregistry::GradientRequest& request) {
    add(forward.inputs, request.wanted.size(), request.attributes.find(opregistry::kListLengths),
        "in:");
    add(forward.outputs, request.output_count, nullptr, "out:");
  }

  bool has(const std::string& port) const { return names_.count(bare_name(port)); }

  // `port` may be a gradient's, such as "X@GRAD".
  std::vector<std::string> of(const std::string& port) const {
    PD_CHECK(has(port), "Its gradient names the unknown tensor ", port, ".");
    std::vector<std::string> names = names_.at(bare_name(port));
    for (std::string& name : names) name.insert(0, port.find("@GRAD") == port.npos ? "" : "g");
    return names;
  }

 private:
  void add(const std::vector<std::string>& ports, size_t count, const opregistry::Attribute* given,
           const char* prefix) {
    const std::vector<size_t> lengths = opregistry::port_lengths(ports, count, given);
    for (size_t port = 0, index = 0; port < ports.size(); ++port) {
      std::vector<std::string> names;
      while (names.size() < lengths[port]) names.push_back(prefix + std::to_string(index++));
      names_.emplace(bare_name(ports[port]), names);
    }
  }

  std::map<std::string, std::vector<std::string>> names_;
};

}  // namespace phi
