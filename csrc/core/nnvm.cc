// Turns what NNVM_REGISTER_OP declares into registry entries.
#include "core/nnvm.h"

#include <algorithm>
#include <mutex>

#include "core/plugin.h"

namespace mxnet {

namespace {

using opregistry::DType;
using namespace mshadow;

constexpr std::pair<DType, TypeFlag> kFlags[] = {
    {DType::Float32, kFloat32},   {DType::Float64, kFloat64}, {DType::Float16, kFloat16},
    {DType::BFloat16, kBfloat16}, {DType::UInt8, kUint8},     {DType::Int8, kInt8},
    {DType::UInt16, kUint16},     {DType::Int16, kInt16},     {DType::Int32, kInt32},
    {DType::Int64, kInt64},       {DType::Bool, kBool}};

}  // namespace

int flag_of(DType dtype) {
  for (const auto& [type, flag] : kFlags) {
    if (type == dtype) return flag;
  }
  return kFloat32;
}

DType dtype_of_flag(int wanted) {
  for (const auto& [type, flag] : kFlags) {
    if (flag == wanted) return type;
  }
  throw opregistry::Error("its source leaves a tensor without a dtype");
}

Dictionary dictionary_of(const opregistry::Attributes& attributes) {
  Dictionary dictionary;
  for (const auto& [name, value] : attributes.entries()) {
    if (name == "req" || opregistry::is_reserved(name)) continue;
    std::string text = opregistry::to_string(value);
    // Python gave lists as tuples, and parsers of a source's own expect that.
    if (opregistry::type_of(value) > opregistry::AttributeType::String)
      text.front() = '(', text.back() = ')';
    dictionary.emplace_back(name, std::move(text));
  }
  return dictionary;
}

std::vector<OpReqType> requests(const opregistry::Attributes& attributes, size_t output_count) {
  if (!attributes.find("req")) return std::vector(output_count, kWriteTo);
  const std::string list = attributes.get<std::string>("req");
  std::vector<OpReqType> parsed;
  for (size_t start = 0; start <= list.size();) {
    const size_t end = std::min(list.find(',', start), list.size());
    const std::string word = list.substr(start, end - start);
    OPREGISTRY_CHECK(word == "write" || word == "add" || word == "null",
                     "req must be write, add or null, got '", word, "'");
    parsed.push_back(word == "write" ? kWriteTo : word == "add" ? kAddTo : kNullOp);
    start = end + 1;
  }
  if (parsed.size() == 1) parsed.resize(output_count, parsed[0]);
  OPREGISTRY_CHECK(parsed.size() == output_count, "req has ", parsed.size(), " entries for ",
                   output_count, " outputs");
  return parsed;
}

}  // namespace mxnet

namespace nnvm {
namespace {

using opregistry::Attributes;
using opregistry::Call;
using opregistry::GradientRequest;
using opregistry::GradientStep;

opregistry::Operator& entry_of(const Op& op) {
  return opregistry::register_operator("mxnet", op.name);
}

// `dict` is costly to fill, and is there for parsers and for operators with no schema.
NodeAttrs node_attrs(const Op& op, const Attributes& attributes, bool with_dict) {
  NodeAttrs attrs{&op, op.name, {}, {}, &attributes};
  if (with_dict || op.attr_parser) {
    for (auto& [name, text] : mxnet::dictionary_of(attributes)) attrs.dict[name] = std::move(text);
  }
  if (op.attr_parser) op.attr_parser(&attrs);
  return attrs;
}

uint32_t count_outputs(const Op& op, const NodeAttrs& attrs) {
  return op.get_num_outputs ? op.get_num_outputs(attrs) : op.num_outputs;
}

// Without FInferType, as in MXNet, outputs have the first input's dtype.
opregistry::FixedTypes infer(const Op& op, const opregistry::FixedTypes& inputs,
                             const Attributes& attributes) {
  const NodeAttrs attrs = node_attrs(op, attributes, true);
  OPREGISTRY_CHECK(!op.get_num_inputs || op.get_num_inputs(attrs) == inputs.size(),
                   "with these attributes it takes ", op.get_num_inputs(attrs), " inputs, got ",
                   inputs.size());
  std::vector<TShape> in_shapes, out_shapes(count_outputs(op, attrs));
  std::vector<int> in_types;
  for (const auto& input : inputs) {
    in_shapes.emplace_back(input.shape.begin(), input.shape.end());
    in_types.push_back(mxnet::flag_of(input.dtype));
  }
  std::vector<int> out_types(out_shapes.size(), op.infer_type      ? -1
                                                : in_types.empty() ? 0
                                                                   : in_types[0]);
  OPREGISTRY_CHECK(op.infer_shape(attrs, &in_shapes, &out_shapes),
                   "FInferShape refused these inputs");
  OPREGISTRY_CHECK(!op.infer_type || op.infer_type(attrs, &in_types, &out_types),
                   "FInferType refused these inputs");
  for (size_t i = 0; i < inputs.size(); ++i) {
    OPREGISTRY_CHECK(in_shapes.at(i) == inputs[i].shape, "input ", i, " is ", inputs[i].shape,
                     " but must be ", in_shapes[i]);
    OPREGISTRY_CHECK(mxnet::dtype_of_flag(in_types.at(i)) == inputs[i].dtype, "input ", i,
                     " cannot be ", inputs[i].dtype);
  }
  opregistry::FixedTypes outputs;
  for (size_t i = 0; i < out_shapes.size(); ++i)
    outputs.push_back({mxnet::dtype_of_flag(out_types.at(i)), out_shapes[i]});
  return outputs;
}

template <class xpu>
void add_compute(const Op& op, mxnet::FCompute compute) {
  opregistry::Operator& entry = entry_of(op);
  const auto kernel = [&op, &entry, compute](Call& call) {
    const bool is_open = !entry.schema.shape_function;
    OPREGISTRY_CHECK(
        !is_open || entry.size_outputs(call),
        "it has no FInferShape. Give its outputs' types with opregistry.plugins.declare");
    const auto req = mxnet::requests(call.attributes, call.outputs.size());
    std::vector<mxnet::TBlob> inputs, outputs;
    inputs.reserve(call.inputs.size()), outputs.reserve(call.outputs.size());
    for (const opregistry::Tensor& input : call.inputs) {
      if (input.present()) inputs.emplace_back(input, call.device);
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (is_open) {
        outputs.emplace_back(call.outputs[i], call.device);
        continue;
      }
      const auto& port = entry.schema.outputs[std::min(i, entry.schema.outputs.size() - 1)];
      OPREGISTRY_CHECK(req[i] != mxnet::kAddTo || call.host.output_is_given(i), "req is add for ",
                       port.name, ", so `out` must hold the tensor to add to");
      call.outputs[i].allocate(port.dtypes.empty() ? call.dtype : port.dtypes[0]);
      outputs.emplace_back(call.outputs[i], call.device);
    }
    mshadow::Stream<xpu> stream(call.host);
    const NodeAttrs attrs = node_attrs(op, call.attributes, !entry.schema.declared);
    const bool trains = is_open && call.attributes.get(opregistry::kTraining, false);
    mxnet::OpContext context{trains, trains, call.layout, {mxnet::context_of(call), &stream}};
    if (is_open) context.requested.resize(op.count_resources ? op.count_resources(attrs) : 1);
    compute(attrs, context, inputs, req, outputs);
  };
  entry.add_kernel(xpu::Executor::kDevice, opregistry::DType::Undefined, kernel);
}

Op& op_of(const opregistry::Operator* entry, const std::string& name) {
  static auto* ops = new std::map<std::pair<const opregistry::Operator*, std::string>, Op>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Op& op = (*ops)[{entry, name}];
  if (op.name.empty()) op.name = name;
  return op;
}

// Flattens the nodes that an FGradient function returned into steps.
class GradientTracer {
 public:
  GradientTracer(const Op& op, const FGradient& function, const GradientRequest& request)
      : forward_(Node::Create()) {
    forward_->attrs = node_attrs(op, request.attributes, true);
    for (size_t i = 0; i < request.wanted.size(); ++i) {
      forward_->inputs.push_back(variable(opregistry::forward_input(i)));
    }
    std::vector<NodeEntry> out_grads;
    for (size_t i = 0; i < request.output_count; ++i) {
      out_grads.push_back(variable(opregistry::output_gradient(i)));
    }
    const std::vector<NodeEntry> in_grads = function(forward_, out_grads);
    for (size_t i = 0; i < in_grads.size(); ++i) {
      const Node& maker = *in_grads[i].node;
      if (maker.op() && maker.op()->name == "zeros_like") continue;
      // An open operator writes every output, and learns their types from these names.
      const auto* step =
          maker.op() ? opregistry::find_operator("mxnet", maker.op()->name) : nullptr;
      const bool is_open = step && !step->schema.declared;
      name_of(in_grads[i], request.wanted.at(i) || is_open ? opregistry::input_gradient(i) : "");
    }
    for (GradientStep& step : steps) skip_unwanted_outputs(step);
  }

  std::vector<GradientStep> steps;

 private:
  static NodeEntry variable(std::string name) {
    ObjectPtr node = Node::Create();
    node->attrs.name = std::move(name);
    return node;
  }

  std::string name_of(const NodeEntry& entry, const std::string& proposed) {
    if (entry.node == forward_) return opregistry::forward_output(entry.index);
    if (entry.node->is_variable()) return entry.node->attrs.name;
    std::vector<std::string>& outputs = step_of(*entry.node).outputs;
    if (outputs.size() <= entry.index) outputs.resize(entry.index + 1);
    if (outputs[entry.index].empty()) outputs[entry.index] = proposed;
    return outputs[entry.index];
  }

  GradientStep& step_of(const Node& node) {
    if (!positions_.count(&node)) {
      GradientStep step{node.op()->name, {}, {}, {}};
      for (const NodeEntry& input : node.inputs) {
        step.inputs.push_back(name_of(input, "temporary:" + std::to_string(temporaries_++)));
      }
      // Values that came from the forward call get their types back.
      for (const auto& [name, value] : node.attrs.dict) {
        const auto original = forward_->attrs.dict.find(name);
        const opregistry::Attribute* typed = forward_->attrs.typed->find(name);
        const bool is_same = original != forward_->attrs.dict.end() && original->second == value;
        step.attributes.set(name, typed && is_same ? *typed : value);
      }
      const opregistry::Operator* entry = opregistry::find_operator("mxnet", step.op);
      const opregistry::Attribute* trains = forward_->attrs.typed->find(opregistry::kTraining);
      if (trains && entry && !entry->schema.declared)
        step.attributes.set(opregistry::kTraining, *trains);
      positions_[&node] = steps.size();
      steps.push_back(std::move(step));
    }
    return steps[positions_[&node]];
  }

  static void skip_unwanted_outputs(GradientStep& step) {
    const opregistry::Operator* op = opregistry::find_operator("mxnet", step.op);
    OPREGISTRY_CHECK(op, "its gradient needs the operator ", step.op, ", which has no kernel");
    const auto& specs = op->schema.attributes;
    if (std::none_of(specs.begin(), specs.end(), [](auto& spec) { return spec.name == "req"; })) {
      return;
    }
    std::string req;
    for (const std::string& output : step.outputs) req += output.empty() ? ",null" : ",write";
    step.attributes.set("req", req.substr(1));
  }

  ObjectPtr forward_;
  std::map<const Node*, size_t> positions_;
  size_t temporaries_ = 0;
};

}  // namespace

uint32_t Node::num_outputs() const {
  if (is_variable()) return 1;
  NodeAttrs parsed = attrs;
  if (op()->get_num_outputs && op()->attr_parser) op()->attr_parser(&parsed);
  return count_outputs(*op(), parsed);
}

// By the registry's entry, so that a plugin's operator never disturbs one of the same name.
Op& Op::Register(const std::string& name) {
  return op_of(&opregistry::register_operator("mxnet", name), name);
}

const Op* Op::Get(const std::string& name) {
  if (opregistry::loading_plugin()) return &Register(name);
  return &op_of(opregistry::find_operator("mxnet", name), name);
}

Op& Op::describe(const std::string& description) {
  std::string& doc = entry_of(*this).schema.doc;
  if (doc.empty()) doc = description;
  return *this;
}

Op& Op::add_alias(const std::string& alias) { return entry_of(*this).schema.alias(alias), *this; }
Op& Op::set_num_outputs(uint32_t count) {
  return entry_of(*this).legacy.output_count = num_outputs = count, *this;
}

Op& Op::set_num_outputs(std::function<uint32_t(const NodeAttrs&)> count) {
  entry_of(*this).legacy.count_outputs = [this](const Attributes& attributes) {
    return count_outputs(*this, node_attrs(*this, attributes, true));
  };
  return get_num_outputs = std::move(count), *this;
}

Op& Op::set_num_inputs(uint32_t count) {
  opregistry::LegacyFacts& legacy = entry_of(*this).legacy;
  return legacy.least_inputs = legacy.most_inputs = count, *this;
}

Op& Op::set_num_inputs(std::function<uint32_t(const NodeAttrs&)> count) {
  return get_num_inputs = std::move(count), *this;
}

Op& Op::add_argument(const std::string& name, const std::string& type, const std::string&) {
  opregistry::LegacyFacts& legacy = entry_of(*this).legacy;
  const bool is_tensor = type.find("NDArray") != type.npos || type.find("Symbol") != type.npos;
  return (is_tensor ? legacy.inputs : legacy.attributes).push_back(name), *this;
}

Op& Op::add_arguments(const std::vector<std::string>& names) {
  for (const std::string& name : names) add_argument(name, "", "");
  return *this;
}

Op& Op::set_attr_parser(std::function<void(NodeAttrs*)> parser) {
  return attr_parser = parser, *this;
}

Op& Op::store(const std::string& key, std::any value) {
  if (key == "FCompute<cpu>") add_compute<mxnet::cpu>(*this, get<mxnet::FCompute>(value));
  if (key == "FCompute<gpu>") add_compute<mxnet::gpu>(*this, get<mxnet::FCompute>(value));
  if (key == "FResourceRequest") {
    count_resources = [list = get<mxnet::FResourceRequest>(value)](const NodeAttrs& attrs) {
      return list(attrs).size();
    };
  }
  if (key == "FInferType") infer_type = get<FInferType>(value);
  if (key == "FInferShape") {
    infer_shape = get<FInferShape>(value);
    entry_of(*this).legacy.infer = [this](const auto& inputs, const Attributes& attributes) {
      return infer(*this, inputs, attributes);
    };
  }
  if (key == "FGradient") {
    entry_of(*this).gradient = [this, function = get<FGradient>(value)](const auto& request) {
      return GradientTracer(*this, function, request).steps;
    };
  }
  return *this;
}

}  // namespace nnvm
