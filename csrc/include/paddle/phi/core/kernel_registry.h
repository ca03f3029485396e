// PD_REGISTER_KERNEL. The kernel's parameter types tell inputs, attributes and outputs apart; the
// attributes' names come from OPREGISTRY_SCHEMA or a plugin's declaration, in the same order.
#pragma once

#include <tuple>
#include <type_traits>

#include "opregistry/registry.h"
#include "paddle/phi/backends/cpu/cpu_context.h"
#include "paddle/phi/backends/gpu/gpu_context.h"

namespace phi::detail {

// Hands out a call's arguments in the order that a kernel's parameters ask for them.
class ArgumentReader {
 public:
  ArgumentReader(const opregistry::Operator& op, opregistry::Call& call) : op_(op), call_(call) {
    const bool sized = op.schema.shape_function || op.size_outputs(call);
    for (const opregistry::Tensor& output : call.outputs)
      outputs_.emplace_back(output).is_sized = sized;
  }

  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, DenseTensor*>) {
      const size_t index = output_++;
      return index < outputs_.size() && outputs_[index].present() ? &outputs_[index] : nullptr;
    } else if constexpr (std::is_same_v<T, DenseTensor>) {
      const opregistry::Tensor input = next_input();
      OPREGISTRY_CHECK(input.present(), "input ", input_ - 1, " is missing");
      return DenseTensor(input);
    } else if constexpr (std::is_same_v<T, optional<DenseTensor>>) {
      const opregistry::Tensor input = next_input();
      return input.present() ? T(DenseTensor(input)) : T();
    } else {
      return call_.attributes.get<T>(attribute_name(attribute_++));
    }
  }

  void return_outputs() { call_.outputs.assign(outputs_.begin(), outputs_.end()); }

 private:
  opregistry::Tensor next_input() {
    const size_t index = input_++;
    return index < call_.inputs.size() ? call_.inputs[index] : opregistry::Tensor();
  }

  const std::string& attribute_name(size_t index) const {
    if (op_.schema.declared) return op_.schema.attributes.at(index).name;
    OPREGISTRY_CHECK(
        index < op_.legacy.attributes.size(),
        "its source does not name its attributes. Give them with opregistry.plugins.declare");
    return op_.legacy.attributes[index];
  }

  const opregistry::Operator& op_;
  opregistry::Call& call_;
  std::vector<DenseTensor> outputs_;
  size_t input_ = 0, attribute_ = 0, output_ = 0;
};

template <class Context, class... Parameters>
void add_kernel(const char* name, opregistry::DType dtype,
                void (*function)(const Context&, Parameters...)) {
  opregistry::Operator& op = opregistry::register_operator("paddle", name);
  op.legacy.output_count = (size_t{std::is_same_v<Parameters, DenseTensor*>} + ... + 0);
  op.add_kernel(Context::kDevice, dtype, [function, &op](opregistry::Call& call) {
    ArgumentReader reader(op, call);
    // Braces, because only they fix the order of evaluation.
    std::tuple<std::decay_t<Parameters>...> arguments{reader.next<std::decay_t<Parameters>>()...};
    std::apply([&](auto&... each) { function(Context(call.host), each...); }, arguments);
    reader.return_outputs();
  });
}

template <class... Types, class Instantiate>
void register_kernels(const char* name, Instantiate instantiate) {
  (add_kernel(name, opregistry::dtype_of<Types>(), instantiate(Types{})), ...);
}

}  // namespace phi::detail

// The braces that follow the macro become the body of a function that nothing calls.
#define PD_REGISTER_KERNEL(name, backend, layout, function, ...)                             \
  OPREGISTRY_AT_LOAD(::phi::detail::register_kernels<__VA_ARGS__>(                           \
      #name, [](auto zero) { return &function<decltype(zero), ::phi::backend##Context>; })); \
  [[maybe_unused]] static void OPREGISTRY_UNIQUE(paddle_kernel_options_)()
