// PD_BUILD_OP and PD_BUILD_GRAD_OP, with which most custom operators were written.
#pragma once

#include <cmath>
#include <iostream>
#include <tuple>

#include "paddle/functions.h"
#include "paddle/tensor_names.h"

namespace paddle {

inline std::string Grad(const std::string& name) { return name + "@GRAD"; }
inline std::string Vec(const std::string& name) { return name + "*"; }
inline std::string Optional(const std::string& name) { return name + "?"; }

namespace detail {

// Hands a function its operands and then its attributes, by the types of its parameters.
template <class Operand>
class Arguments {
 public:
  Arguments(const opregistry::Operator& op, std::vector<std::optional<Operand>> operands,
            const opregistry::Attributes& attributes)
      : op_(op),
        operands_(std::move(operands)),
        attributes_(attributes),
        lengths_(opregistry::port_lengths(op.legacy.inputs, operands_.size(),
                                          attributes.find(opregistry::kListLengths))) {}

  template <class Result, class... Parameters>
  Result pass_to(Result (*function)(Parameters...)) {
    // Braces, because only they fix the order of evaluation.
    std::tuple<std::decay_t<Parameters>...> values{next<std::decay_t<Parameters>>()...};
    return std::apply(function, values);
  }

 private:
  template <class T>
  T next() {
    if (port_ < lengths_.size()) {
      const std::string& name = op_.legacy.inputs[port_];
      std::vector<Operand> list;
      for (size_t left = lengths_[port_++]; left > 0; --left, ++operand_) {
        if (operands_[operand_]) list.push_back(*operands_[operand_]);
      }
      if constexpr (std::is_same_v<T, std::vector<Operand>>) {
        return list;
      } else if constexpr (std::is_same_v<T, optional<std::vector<Operand>>>) {
        return list.empty() ? T() : T(list);
      } else if constexpr (std::is_same_v<T, optional<Operand>>) {
        return list.empty() ? T() : T(list[0]);
      } else if constexpr (std::is_same_v<T, Operand>) {
        OPREGISTRY_CHECK(!list.empty(), "input ", name, " is missing");
        return list[0];
      }
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      return phi::words_of(attributes_.get<std::string>(op_.legacy.attributes.at(attribute_++)));
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> ||
                         std::is_same_v<T, std::vector<int>> ||
                         std::is_same_v<T, std::vector<int64_t>> ||
                         std::is_same_v<T, std::vector<float>> ||
                         std::is_same_v<T, std::vector<double>>) {
      return attributes_.get<T>(op_.legacy.attributes.at(attribute_++));
    }
    PD_THROW("a function's parameters do not match the inputs and attributes that are declared");
  }

  const opregistry::Operator& op_;
  std::vector<std::optional<Operand>> operands_;
  const opregistry::Attributes& attributes_;
  std::vector<size_t> lengths_;
  size_t port_ = 0, operand_ = 0, attribute_ = 0;
};

class OpBuilder {
 public:
  explicit OpBuilder(const std::string& name)
      : op_(&opregistry::register_operator("paddle", name)) {
    op_->legacy.lists_all_attributes = op_->legacy.kernel_decides_types = true;
  }

  OpBuilder& Inputs(std::vector<std::string> names) {
    if (std::none_of(names.begin(), names.end(),
                     [](auto& name) { return name.find('*') != name.npos; }))
      op_->legacy.most_inputs = names.size();
    return op_->legacy.inputs = std::move(names), with_default_types();
  }

  OpBuilder& Outputs(std::vector<std::string> names) {
    op_->legacy.output_count = names.size();
    return op_->legacy.outputs = std::move(names), with_default_types();
  }

  // Each is "name: type".
  OpBuilder& Attrs(const std::vector<std::string>& declarations) {
    for (const std::string& each : declarations)
      op_->legacy.attributes.push_back(each.substr(0, each.find_first_of(" :")));
    return *this;
  }

  // From inputs to the outputs that overwrite them. The kernel gets copies of those inputs.
  OpBuilder& SetInplaceMap(const std::map<std::string, std::string>& map) {
    return rules_->in_place = map, *this;
  }

  template <class Function>
  OpBuilder& SetKernelFn(Function function) {
    const auto kernel = [function, op = op_, rules = rules_](opregistry::Call& call) {
      const Place place =
          call.device == opregistry::Device::CPU ? PlaceType::kCPU : PlaceType::kGPU;
      std::vector<std::optional<Tensor>> inputs;
      for (const opregistry::Tensor& input : call.inputs)
        inputs.push_back(input.present() ? std::optional(Tensor(input, place)) : std::nullopt);
      const auto overwritten = copy_overwritten(op->legacy, rules->in_place, call, inputs);
      Arguments<Tensor> arguments(*op, inputs, call.attributes);
      std::vector<Tensor> outputs;
      if constexpr (std::is_void_v<decltype(arguments.pass_to(function))>)
        arguments.pass_to(function);
      else outputs = arguments.pass_to(function);
      // A kernel need not return the outputs that are in place.
      if (outputs.size() < op->legacy.outputs.size()) {
        for (const auto& [index, tensor] : overwritten)
          outputs.insert(outputs.begin() + std::min(index, outputs.size()), tensor);
      }
      call.outputs.clear();
      for (const Tensor& output : outputs)
        call.outputs.push_back(output.defined() ? output.core() : opregistry::Tensor());
    };
    op_->add_kernel(opregistry::Device::CPU, opregistry::DType::Undefined, kernel);
#ifdef PADDLE_WITH_CUDA
    op_->add_kernel(opregistry::Device::CUDA, opregistry::DType::Undefined, kernel);
#endif
    return *this;
  }

  template <class Function>
  OpBuilder& SetInferShapeFn(Function function) {
    rules_->shapes = [function, op = op_](const opregistry::FixedTypes& inputs,
                                          const opregistry::Attributes& attributes) {
      std::vector<std::optional<opregistry::Shape>> shapes;
      for (const auto& input : inputs)
        shapes.push_back(input.dtype == opregistry::DType::Undefined ? std::nullopt
                                                                     : std::optional(input.shape));
      return Arguments<opregistry::Shape>(*op, shapes, attributes).pass_to(function);
    };
    return with_default_types();
  }

  template <class Function>
  OpBuilder& SetInferDtypeFn(Function function) {
    rules_->dtypes = [function, op = op_](const opregistry::FixedTypes& inputs,
                                          const opregistry::Attributes& attributes) {
      std::vector<std::optional<DataType>> dtypes;
      for (const auto& input : inputs)
        dtypes.push_back(input.dtype == opregistry::DType::Undefined
                             ? std::nullopt
                             : std::optional(phi::from_core(input.dtype)));
      return Arguments<DataType>(*op, dtypes, attributes).pass_to(function);
    };
    return with_default_types();
  }

  // Links the forward operator to this one, by the names of their inputs and outputs.
  OpBuilder& as_gradient_of(const std::string& name) {
    opregistry::Operator& forward = opregistry::register_operator("paddle", name);
    forward.gradient = [&forward, op = op_](const opregistry::GradientRequest& request) {
      const phi::TensorNames names(forward.legacy, request);
      opregistry::GradientStep step{op->name, {}, {}, {}};
      opregistry::Ints lengths;
      for (const std::string& port : op->legacy.inputs) {
        const std::vector<std::string> list = names.of(port);
        step.inputs.insert(step.inputs.end(), list.begin(), list.end());
        lengths.push_back(list.size());
      }
      step.attributes.set(opregistry::kListLengths, lengths);
      for (const std::string& port : op->legacy.outputs) {
        std::vector<std::string> list = names.of(port);
        if (port.find('*') == port.npos) list.resize(1);
        step.outputs.insert(step.outputs.end(), list.begin(), list.end());
      }
      for (const std::string& each : op->legacy.attributes)
        step.attributes.set(each, request.attributes.at(each));
      return std::vector<opregistry::GradientStep>{step};
    };
    return *this;
  }

 private:
  template <class Result>
  using Rule = std::function<std::vector<Result>(const opregistry::FixedTypes&,
                                                 const opregistry::Attributes&)>;
  struct Rules {
    Rule<opregistry::Shape> shapes;
    Rule<DataType> dtypes;
    std::map<std::string, std::string> in_place;
  };

  // Gives the copies by their outputs' places.
  static std::map<size_t, Tensor> copy_overwritten(
      const opregistry::LegacyFacts& ports, const std::map<std::string, std::string>& in_place,
      const opregistry::Call& call, std::vector<std::optional<Tensor>>& inputs) {
    const auto lengths = opregistry::port_lengths(ports.inputs, inputs.size(),
                                                  call.attributes.find(opregistry::kListLengths));
    std::map<size_t, Tensor> copies;
    for (size_t port = 0, first = 0; port < lengths.size(); first += lengths[port++]) {
      const auto pair = in_place.find(ports.inputs[port]);
      if (pair == in_place.end()) continue;
      OPREGISTRY_CHECK(lengths[port] <= 1, "a list of tensors cannot be in place here");
      const auto output = std::find(ports.outputs.begin(), ports.outputs.end(), pair->second);
      Tensor& copy = copies[output - ports.outputs.begin()];
      if (lengths[port] && inputs[first])
        inputs[first] = copy = inputs[first]->copy_to(inputs[first]->place());
    }
    return copies;
  }

  // As in Paddle, an operator with one input and one output needs no rules.
  OpBuilder& with_default_types() {
    const bool one_to_one = op_->legacy.inputs.size() == 1 && op_->legacy.outputs.size() == 1;
    op_->legacy.infer = nullptr;
    if (!one_to_one && !(rules_->shapes && rules_->dtypes)) return *this;
    op_->legacy.infer = [rules = rules_](const opregistry::FixedTypes& inputs,
                                         const opregistry::Attributes& attributes) {
      const auto shapes = rules->shapes ? rules->shapes(inputs, attributes)
                                        : std::vector<opregistry::Shape>{inputs.at(0).shape};
      const auto dtypes = rules->dtypes ? rules->dtypes(inputs, attributes)
                                        : std::vector{phi::from_core(inputs.at(0).dtype)};
      opregistry::FixedTypes outputs;
      for (size_t i = 0; i < shapes.size(); ++i)
        outputs.push_back({phi::to_core(dtypes.at(i)), shapes[i]});
      return outputs;
    };
    return *this;
  }

  opregistry::Operator* op_;
  std::shared_ptr<Rules> rules_ = std::make_shared<Rules>();
};

}  // namespace detail
}  // namespace paddle

#define PD_KERNEL(...) (&__VA_ARGS__)
#define PD_INFER_SHAPE PD_KERNEL
#define PD_INFER_DTYPE PD_KERNEL

#define OPREGISTRY_PD_BUILDER(name)                                                   \
  [[maybe_unused]] static ::paddle::detail::OpBuilder OPREGISTRY_UNIQUE(paddle_op_) = \
      ::paddle::detail::OpBuilder(name)
#define PD_BUILD_OP(name) OPREGISTRY_PD_BUILDER(#name)
#define PD_BUILD_GRAD_OP(name) OPREGISTRY_PD_BUILDER(#name "_grad").as_gradient_of(#name)
// It can be called, but is not linked to the first gradient.
#define PD_BUILD_DOUBLE_GRAD_OP(name) OPREGISTRY_PD_BUILDER(#name "_grad_grad")
