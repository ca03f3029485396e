// Turns an OperatorProperty into two registry entries: the operator, and its gradient.
#include "core/nnvm.h"
#include "core/open_call.h"
#include "mxnet/operator.h"
#include "opregistry/node_state.h"

namespace mxnet {
namespace {

using opregistry::Attributes;
using opregistry::Call;
using opregistry::FixedType;
using opregistry::FixedTypes;
using Tensors = std::vector<opregistry::Tensor>;
using Blobs = std::vector<TBlob>;
using Maker = OperatorProperty* (*)();

// A property with its attributes. A call's inputs are its arguments, then its auxiliary states.
struct Property {
  Property(Maker make, const Attributes& attributes) : source(make()) {
    source->Init(dictionary_of(attributes));
    names = source->ListArguments();
    argument_count = names.size();
    for (const std::string& name : source->ListAuxiliaryStates()) names.push_back(name);
    visible_count = source->NumVisibleOutputs();
  }

  // Those of the hidden outputs too.
  FixedTypes infer(const FixedTypes& inputs) {
    OPREGISTRY_CHECK(inputs.size() == names.size(), "with these attributes it takes the inputs ",
                     names, ", got ", inputs.size());
    ShapeVector out_shapes(source->NumOutputs()), aux_shapes;
    std::vector<int> out_types(out_shapes.size(), -1), aux_types;
    for (size_t i = 0; i < inputs.size(); ++i) {
      OPREGISTRY_CHECK(inputs[i].dtype != opregistry::DType::Undefined, "input ", names[i],
                       " is missing");
      OPREGISTRY_CHECK(!inputs[i].shape.empty(), "input ", names[i], " must have an axis");
      (i < argument_count ? in_shapes : aux_shapes).emplace_back(inputs[i].shape);
      (i < argument_count ? in_types : aux_types).push_back(flag_of(inputs[i].dtype));
    }
    const size_t output_count = out_shapes.size();
    OPREGISTRY_CHECK(source->InferShape(&in_shapes, &out_shapes, &aux_shapes),
                     "InferShape refused these inputs");
    OPREGISTRY_CHECK(source->InferType(&in_types, &out_types, &aux_types),
                     "InferType refused these inputs");
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_argument = i < argument_count;
      const TShape& shape = is_argument ? in_shapes.at(i) : aux_shapes.at(i - argument_count);
      const auto dtype =
          dtype_of_flag(is_argument ? in_types.at(i) : aux_types.at(i - argument_count));
      OPREGISTRY_CHECK(shape == inputs[i].shape && dtype == inputs[i].dtype, "input ", names[i],
                       " is ", inputs[i].dtype, inputs[i].shape, " but must be ", dtype, shape);
    }
    FixedTypes outputs;
    for (size_t i = 0; i < output_count; ++i)
      outputs.push_back({dtype_of_flag(out_types.at(i)), out_shapes.at(i)});
    return outputs;
  }

  std::unique_ptr<OperatorProperty> source;
  std::vector<std::string> names;
  size_t argument_count, visible_count;
  ShapeVector in_shapes;
  std::vector<int> in_types;
};

FixedTypes types_of(const Tensors& tensors) {
  FixedTypes types;
  for (const auto& tensor : tensors) types.push_back({tensor.dtype(), tensor.shape()});
  return types;
}

opregistry::Tensor allocated(opregistry::Host& host, const FixedType& type) {
  opregistry::Tensor tensor = opregistry::Tensor::temporary(host);
  tensor.resize(type.shape);
  return tensor.allocate(type.dtype), tensor;
}

// The operator for one device and one set of input types, which is what MXNet bound.
class Bound {
 public:
  Bound(Maker make, const Call& call, const Tensors& inputs)
      : property_(make, call.attributes),
        device_(call.device),
        input_types_(types_of(inputs)),
        output_types_(property_.infer(input_types_)) {
    ShapeVector shapes = property_.in_shapes;
    std::vector<int> types = property_.in_types;
    op_.reset(property_.source->CreateOperatorEx(context_of(call), &shapes, &types));
    OPREGISTRY_CHECK(op_, "its source makes no operator for these inputs");
  }

  bool serves(const Call& call, const Tensors& inputs) const {
    const auto fits = [](const FixedType& type, const opregistry::Tensor& tensor) {
      return type.dtype == tensor.dtype() && type.shape == tensor.shape();
    };
    return device_ == call.device &&
           std::equal(input_types_.begin(), input_types_.end(), inputs.begin(), inputs.end(), fits);
  }

  // Gives the visible outputs. A node keeps the hidden ones for Backward.
  Tensors forward(Call& call, Tensors inputs, bool keeps_hidden, bool may_change_states) {
    Tensors visible;
    hidden_.clear();
    for (size_t i = 0; i < output_types_.size(); ++i) {
      const bool is_visible = i < property_.visible_count;
      opregistry::Host* host = &call.host;
      if (!is_visible && keeps_hidden) host = &memory_.try_emplace(i, device_).first->second;
      (is_visible ? visible : hidden_).push_back(allocated(*host, output_types_[i]));
    }
    const Blobs outputs = with_hidden(visible);
    const auto requests = property_.source->ForwardResource(property_.in_shapes);
    was_random = run(call, requests.size(), [&](const OpContext& context) {
      op_->Forward(context, arguments(inputs), std::vector(outputs.size(), kWriteTo), outputs,
                   states(inputs, may_change_states));
    });
    return visible;
  }

  Tensors backward(Call& call, const Tensors& inputs, const Tensors& outputs, Tensors upstream,
                   bool may_change_states) {
    upstream.resize(outputs.size());
    for (size_t i = 0; i < upstream.size(); ++i) {
      if (!upstream[i].present()) upstream[i] = allocated(call.host, output_types_[i]);
    }
    Tensors gradients;
    for (const FixedType& type : input_types_) gradients.push_back(allocated(call.host, type));
    gradients.resize(property_.argument_count);
    const auto requests = property_.source->BackwardResource(property_.in_shapes);
    run(call, requests.size(), [&](const OpContext& context) {
      op_->Backward(context, blobs(upstream), arguments(inputs), with_hidden(outputs),
                    std::vector(gradients.size(), kWriteTo), blobs(gradients),
                    states(inputs, may_change_states));
    });
    return gradients;
  }

  bool was_random = false;
  bool holds_forward_results = false;

 private:
  // Returns whether the action drew random numbers.
  template <class Action>
  bool run(Call& call, size_t resource_count, Action action) {
    mshadow::Stream<cpu> on_cpu(call.host);
    mshadow::Stream<gpu> on_gpu(call.host);
    const bool trains = call.attributes.get(opregistry::kTraining, false);
    OpContext context{trains, trains, call.layout, {context_of(call), &on_cpu}};
    if (device_ == opregistry::Device::CUDA) context.run_ctx.stream = &on_gpu;
    context.requested.resize(resource_count);
    action(context);
    return std::any_of(context.requested.begin(), context.requested.end(),
                       [](const Resource& each) { return each.gave_random_numbers; });
  }

  Blobs blobs(const Tensors& tensors) const {
    Blobs result;
    for (const auto& tensor : tensors) result.emplace_back(tensor, device_);
    return result;
  }

  Blobs arguments(const Tensors& inputs) const {
    return blobs({inputs.begin(), inputs.begin() + property_.argument_count});
  }

  Blobs states(const Tensors& inputs, bool may_change) const {
    Tensors tensors(inputs.begin() + property_.argument_count, inputs.end());
    for (auto& tensor : tensors) tensor = may_change ? tensor : copy_on(device_, tensor);
    return blobs(tensors);
  }

  Blobs with_hidden(Tensors outputs) const {
    outputs.insert(outputs.end(), hidden_.begin(), hidden_.end());
    return blobs(outputs);
  }

  Property property_;
  opregistry::Device device_;
  FixedTypes input_types_, output_types_;
  std::unique_ptr<Operator> op_;
  Tensors hidden_;
  std::map<size_t, opregistry::LastingMemory> memory_;
};

// The node's operator, if it has one for these inputs.
std::shared_ptr<Bound> kept_operator(Maker make, const Call& call, const Tensors& inputs) {
  const std::shared_ptr<void>* kept = opregistry::kept_instance(reinterpret_cast<void*>(make));
  const auto bound = kept ? std::static_pointer_cast<Bound>(*kept) : nullptr;
  return bound && bound->serves(call, inputs) ? bound : nullptr;
}

// Auxiliary states change in place, and only in training.
void forward(Maker make, Call& call) {
  std::shared_ptr<Bound> bound = kept_operator(make, call, call.inputs);
  if (!bound) bound = std::make_shared<Bound>(make, call, call.inputs);
  std::shared_ptr<void>* kept = opregistry::kept_instance(reinterpret_cast<void*>(make));
  if (kept) *kept = bound;
  bound->holds_forward_results = false;
  call.outputs = bound->forward(call, call.inputs, kept != nullptr,
                                call.attributes.get(opregistry::kTraining, false));
  bound->holds_forward_results = true;
}

// It takes the forward call's inputs, its outputs and their gradients. Backward may read hidden
// outputs and members, so Forward runs again unless the node has not run since.
void backward(Maker make, Call& call) {
  const Property property(make, call.attributes);
  const size_t input_count = property.names.size(), count = property.visible_count;
  OPREGISTRY_CHECK(call.inputs.size() >= input_count + count && count > 0,
                   "it takes the inputs, the outputs and the outputs' gradients");
  const auto first_output = call.inputs.begin() + input_count;
  const Tensors inputs(call.inputs.begin(), first_output),
      outputs(first_output, first_output + count),
      upstream(first_output + count, call.inputs.end());
  std::shared_ptr<Bound> bound = kept_operator(make, call, inputs);
  if (!bound || !bound->holds_forward_results || call.state->last_output != outputs[0].raw()) {
    bound = std::make_shared<Bound>(make, call, inputs);
    bound->forward(call, inputs, false, false);
    OPREGISTRY_CHECK(!bound->was_random,
                     "its Forward is random, so it has a gradient only as a layer of a model, and "
                     "for that layer's latest call");
  }
  call.outputs = bound->backward(call, inputs, outputs, upstream,
                                 call.attributes.get(opregistry::kTraining, false));
}

std::vector<opregistry::GradientStep> gradient(Maker make, const std::string& name,
                                               const opregistry::GradientRequest& request) {
  opregistry::GradientStep step{name, {}, {}, {}};
  for (size_t i = 0; i < request.wanted.size(); ++i)
    step.inputs.push_back(opregistry::forward_input(i));
  for (const auto tensor : {opregistry::forward_output, opregistry::output_gradient}) {
    for (size_t i = 0; i < request.output_count; ++i) step.inputs.push_back(tensor(i));
  }
  const size_t argument_count = Property(make, request.attributes).argument_count;
  for (size_t i = 0; i < argument_count; ++i) step.outputs.push_back(opregistry::input_gradient(i));
  for (const auto& [key, value] : request.attributes.entries()) {
    if (!opregistry::is_reserved(key) || key == opregistry::kTraining || key == opregistry::kState)
      step.attributes.set(key, value);
  }
  return {step};
}

}  // namespace

nnvm::Op& register_property(const std::string& name, Maker make, bool has_cuda) {
  opregistry::Operator& entry = opregistry::register_operator("mxnet", name);
  opregistry::Operator& reverse = opregistry::register_operator("mxnet", "_backward_" + name);
  for (const auto device : {opregistry::Device::CPU, opregistry::Device::CUDA}) {
    if (device == opregistry::Device::CUDA && !has_cuda) continue;
    entry.add_kernel(device, {}, [=](Call& call) { forward(make, call); });
    reverse.add_kernel(device, {}, [=](Call& call) { backward(make, call); });
  }
  entry.legacy.infer = [=](const FixedTypes& inputs, const Attributes& attributes) {
    Property property(make, attributes);
    FixedTypes outputs = property.infer(inputs);
    return outputs.resize(property.visible_count), outputs;
  };
  entry.gradient = [=, name = reverse.name](const opregistry::GradientRequest& request) {
    return opregistry::guarding([&] { return gradient(make, name, request); });
  };
  return nnvm::Op::Register(name);
}

}  // namespace mxnet
