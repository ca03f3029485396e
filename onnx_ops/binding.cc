#include "binding.h"

#include <algorithm>
#include <numeric>

namespace opregistry::ort {
namespace {

const Operator& operator_of(const ExportedNode& node) {
  const Operator* op = find_operator(node.framework, node.name);
  OPREGISTRY_CHECK(op, node.domain, "::", node.type, " is bound to the unknown ", node.name);
  return *op;
}

std::vector<size_t> places(const std::vector<std::string>& names, const std::vector<Port>& ports) {
  std::vector<size_t> found;
  for (const std::string& name : names) {
    const auto port = std::find_if(ports.begin(), ports.end(),
                                   [&](const Port& each) { return each.name == name; });
    OPREGISTRY_CHECK(port != ports.end(), "an exported node names the unknown port ", name);
    found.push_back(port - ports.begin());
  }
  return found;
}

}  // namespace

Binding::Binding(ExportedNode exported)
    : node(std::move(exported)),
      op(operator_of(node)),
      inputs(places(node.input_order, op.schema.inputs)),
      outputs(places(node.output_order, op.schema.outputs)) {}

std::vector<size_t> Binding::input_places(size_t count) const {
  if (count == inputs.size()) return inputs;
  std::vector<size_t> found(inputs.empty() ? count : 0);
  std::iota(found.begin(), found.end(), 0);
  std::copy_if(inputs.begin(), inputs.end(), std::back_inserter(found),
               [&](size_t place) { return !op.schema.inputs[place].is_optional; });
  OPREGISTRY_CHECK(found.size() == count, node.domain, "::", node.type, ": ", count,
                   " inputs do not tell which of ", node.input_order, " they are");
  return found;
}

size_t Binding::output_slot(size_t place) const {
  return outputs.empty() ? place
                         : std::find(outputs.begin(), outputs.end(), place) - outputs.begin();
}

}  // namespace opregistry::ort
