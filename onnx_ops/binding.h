// How a node's slots and attribute names correspond to those of a core operator.
#pragma once

#include <vector>

#include "opregistry/exported.h"

namespace opregistry::ort {

struct Binding {
  explicit Binding(ExportedNode node);

  // For each input of a node that has `count`, its place among the operator's.
  std::vector<size_t> input_places(size_t count) const;
  // Where the node has this output of the operator. Past its outputs if it has no such slot.
  size_t output_slot(size_t place) const;

  const ExportedNode node;
  const Operator& op;
  // The places of the ports that the node names, in its order. Empty: the operator's own order.
  const std::vector<size_t> inputs, outputs;
};

}  // namespace opregistry::ort
