// An operator's gradient, stated as calls of other registered operators.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "opregistry/attributes.h"

namespace opregistry {

// Steps refer to tensors by these names. Any other name is a temporary, and "" is no tensor.
inline std::string forward_input(size_t index) { return "in:" + std::to_string(index); }
inline std::string forward_output(size_t index) { return "out:" + std::to_string(index); }
inline std::string output_gradient(size_t index) { return "gout:" + std::to_string(index); }
inline std::string input_gradient(size_t index) { return "gin:" + std::to_string(index); }

struct GradientStep {
  std::string op;  // of the same framework
  std::vector<std::string> inputs, outputs;
  Attributes attributes;
};

struct GradientRequest {
  const Attributes& attributes;
  std::vector<bool> wanted;  // one for each input of the forward call
  size_t output_count;
};

using GradientMaker = std::function<std::vector<GradientStep>(const GradientRequest&)>;

// The usual case: one operator that takes the forward call's attributes.
inline GradientMaker single_step(std::string op, std::vector<std::string> inputs,
                                 std::vector<std::string> outputs) {
  return [=](const GradientRequest& request) {
    return std::vector<GradientStep>{{op, inputs, outputs, request.attributes}};
  };
}

}  // namespace opregistry
