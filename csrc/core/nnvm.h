// What MXNet's two ways of registering an operator share.
#pragma once

#include "mxnet/op_attr_types.h"

namespace mxnet {

// Attributes as the text that sources parse.
using Dictionary = std::vector<std::pair<std::string, std::string>>;
Dictionary dictionary_of(const opregistry::Attributes& attributes);

inline Context context_of(const opregistry::Call& call) {
  return call.device == opregistry::Device::CPU ? Context::CPU()
                                                : Context::GPU(std::max(call.device_index, 0));
}

}  // namespace mxnet
