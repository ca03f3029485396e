// PD_BUILD_OP and PD_BUILD_GRAD_OP, with which most custom operators were written.
#pragma once

#include <cmath>
#include <iostream>
#include <tuple>

#include "paddle/tensor.h"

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
      : op_(op), operands_(std::move(operands)), attributes_(attributes) {}

  template <class Result, class... Parameters>
  Result pass_to(Result (*function)(Parameters...)) {
    // Braces, because only they fix the order of evaluation.
    std::tuple<std::decay_t<Parameters>...> values{next<std::decay_t<Parameters>>()...};
    return std::apply(function, values);
  }

 private:
  template <class T>
  T next() {
    const size_t ports = op_.legacy.inputs.size();
    if (port_ < ports) {
      const std::string& name = op_.legacy.inputs[port_++];
      if constexpr (std::is_same_v<T, std::vector<Operand>>) {
        T list;
        while (operand_ + ports - port_ < operands_.size()) list.push_back(take(name));
        return list;
      } else if constexpr (std::is_same_v<T, optional<Operand>>) {
        return operand_ < operands_.size() && operands_[operand_] ? T(take(name))
                                                                  : (++operand_, T());
      } else if constexpr (std::is_same_v<T, Operand>) {
        return take(name);
      }
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> ||
                         std::is_same_v<T, std::vector<int>> ||
                         std::is_same_v<T, std::vector<int64_t>> ||
                         std::is_same_v<T, std::vector<float>>) {
      return attributes_.get<T>(op_.legacy.attributes.at(attribute_++));
    }
    PD_THROW("a function's parameters do not match the inputs and attributes that are declared");
  }

  Operand take(const std::string& name) {
    OPREGISTRY_CHECK(operand_ < operands_.size() && operands_[operand_], "input ", name,
                     " is missing");
    return *operands_[operand_++];
  }

  const opregistry::Operator& op_;
  std::vector<std::optional<Operand>> operands_;
  const opregistry::Attributes& attributes_;
  size_t port_ = 0, operand_ = 0, attribute_ = 0;
};

class OpBuilder {
 public:
  explicit OpBuilder(const std::string& name)
      : op_(&opregistry::register_operator("paddle", name)) {
    op_->legacy.lists_all_attributes = true;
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

  template <class Function>
  OpBuilder& SetKernelFn(Function function) {
    const auto kernel = [function, op = op_](opregistry::Call& call) {
      const Place place =
          call.device == opregistry::Device::CPU ? PlaceType::kCPU : PlaceType::kGPU;
      std::vector<std::optional<Tensor>> inputs;
      for (const opregistry::Tensor& input : call.inputs)
        inputs.push_back(input.present() ? std::optional(Tensor(input, place)) : std::nullopt);
      const std::vector<Tensor> outputs =
          Arguments<Tensor>(*op, inputs, call.attributes).pass_to(function);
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
                             : std::optional(DataType(input.dtype)));
      return Arguments<DataType>(*op, dtypes, attributes).pass_to(function);
    };
    return with_default_types();
  }

  // Links the forward operator to this one, by the names of their inputs and outputs.
  OpBuilder& as_gradient_of(const std::string& name) {
    opregistry::Operator& forward = opregistry::register_operator("paddle", name);
    forward.gradient = [&forward, op = op_](const opregistry::GradientRequest& request) {
      opregistry::GradientStep step{op->name, {}, {}, {}};
      for (const std::string& port : op->legacy.inputs)
        step.inputs.push_back(tensor_named(forward.legacy, port));
      for (const std::string& port : op->legacy.outputs)
        step.outputs.push_back(tensor_named(forward.legacy, port));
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
  };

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
                                        : std::vector<DataType>{DataType(inputs.at(0).dtype)};
      opregistry::FixedTypes outputs;
      for (size_t i = 0; i < shapes.size(); ++i)
        outputs.push_back({opregistry::DType(dtypes.at(i)), shapes[i]});
      return outputs;
    };
    return *this;
  }

  static std::string tensor_named(const opregistry::LegacyFacts& forward, const std::string& port) {
    const auto bare = [](const std::string& name) {
      return name.substr(0, name.find_first_of("@?"));
    };
    const std::string prefix = port.find("@GRAD") == port.npos ? "" : "g";
    for (const auto& [names, kind] :
         {std::pair(&forward.inputs, "in:"), std::pair(&forward.outputs, "out:")}) {
      for (size_t i = 0; i < names->size(); ++i) {
        OPREGISTRY_CHECK((*names)[i].find('*') == port.npos,
                         "an operator with a list of tensors has no gradient here");
        if (bare((*names)[i]) == bare(port)) return prefix + kind + std::to_string(i);
      }
    }
    PD_THROW("its gradient names the unknown tensor ", port);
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
