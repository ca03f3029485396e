// Gradient makers and REGISTER_GRADIENT.
#pragma once

#include "caffe2/core/operator_def.h"
#include "opregistry/registry.h"

namespace caffe2 {

struct GradientWrapper {
  string dense_;

  bool IsDense() const { return !dense_.empty(); }
  bool IsEmpty() const { return dense_.empty(); }
};

class GradientMakerBase {
 public:
  GradientMakerBase(const OperatorDef& def, const vector<GradientWrapper>& g_output)
      : def_(def), g_output_(g_output) {}
  virtual ~GradientMakerBase() = default;

  virtual bool CopyArguments() const { return true; }
  virtual bool CopyDeviceOption() const { return true; }
  virtual bool CopyEngine() const { return true; }
  virtual vector<OperatorDef> GetGradientDefs() = 0;
  const OperatorDef& Def() const { return def_; }

 protected:
  string I(int index) const { return def_.input(index); }
  string O(int index) const { return def_.output(index); }
  string GI(int index) const { return opregistry::input_gradient(index); }
  string GO(int index) const { return g_output_.at(index).dense_; }
  const GradientWrapper& GradOut(int index) const { return g_output_.at(index); }

  static vector<OperatorDef> SingleGradientDef(const string& type, const string& name,
                                               const vector<string>& inputs,
                                               const vector<string>& outputs,
                                               const vector<Argument>& arguments = {}) {
    return {CreateOperatorDef(type, name, inputs, outputs, arguments)};
  }

  const OperatorDef& def_;
  const vector<GradientWrapper>& g_output_;
};

namespace detail {

template <class Maker>
vector<opregistry::GradientStep> gradient_steps(const char* type,
                                                const opregistry::GradientRequest& request) {
  vector<string> inputs, outputs;
  vector<GradientWrapper> gradients;
  for (size_t i = 0; i < request.wanted.size(); ++i) inputs.push_back(opregistry::forward_input(i));
  for (size_t i = 0; i < request.output_count; ++i) {
    outputs.push_back(opregistry::forward_output(i));
    gradients.push_back({opregistry::output_gradient(i)});
  }
  const OperatorDef forward(type, inputs, outputs, request.attributes);
  Maker concrete(forward, gradients);
  GradientMakerBase& maker = concrete;  // legacy makers override privately
  vector<opregistry::GradientStep> steps;
  for (const OperatorDef& def : maker.GetGradientDefs()) {
    opregistry::Attributes arguments;
    for (const auto& [name, value] : request.attributes.entries()) {
      const bool is_copied = maker.CopyArguments() && !opregistry::is_reserved(name);
      if (is_copied || name == opregistry::kState) arguments.set(name, value);
    }
    for (const auto& [name, value] : def.arguments().entries()) {
      if (!opregistry::is_reserved(name)) arguments.set(name, value);
    }
#ifdef OPREGISTRY_PLUGIN
    opregistry::Ints overwritten;
    for (const string& output : def.output()) {
      const auto input = std::find(def.input().begin(), def.input().end(), output);
      overwritten.push_back(input == def.input().end() ? -1 : input - def.input().begin());
    }
    const opregistry::Operator* step = opregistry::find_operator("caffe2", def.type());
    if (step && !step->schema.declared) arguments.set(opregistry::kInPlace, overwritten);
#endif
    steps.push_back({def.type(), def.input(), def.output(), std::move(arguments)});
  }
  return steps;
}

}  // namespace detail
}  // namespace caffe2

#define REGISTER_GRADIENT(name, ...)                                                   \
  OPREGISTRY_GRADIENT(caffe2, name, [](const ::opregistry::GradientRequest& request) { \
    return ::caffe2::detail::gradient_steps<__VA_ARGS__>(#name, request);              \
  })

// An operator without a maker has no gradient, so these have nothing to register.
#define NO_GRADIENT(name) static_assert(true)
#define GRADIENT_NOT_IMPLEMENTED_YET(name) static_assert(true)
#define SHOULD_NOT_DO_GRADIENT(name) static_assert(true)
