// The maker that declares a fluid operator's ports and attributes, and the makers of its gradient.
#pragma once

#include "paddle/fluid/framework/operator.h"

namespace paddle::framework {

template <class T>
opregistry::Attribute to_attribute(const T& value) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, opregistry::Attribute>) return value;
  else if constexpr (std::is_integral_v<T>) return int64_t(value);
  else if constexpr (std::is_floating_point_v<T>) return double(value);
  else if constexpr (std::is_convertible_v<T, std::string>) return std::string(value);
  else if constexpr (std::is_integral_v<typename T::value_type>)
    return opregistry::Ints(value.begin(), value.end());
  else if constexpr (std::is_floating_point_v<typename T::value_type>)
    return opregistry::Floats(value.begin(), value.end());
  else {
    std::string list;
    for (const std::string& word : value) list += "," + word;
    return list.substr(!list.empty());
  }
}

// What a maker declares. Not in Paddle.
struct Declarations {
  opregistry::Operator* entry = nullptr;
  std::vector<std::function<void(const AttributeMap&)>> checks;
};

template <class T>
class TypedAttrChecker {
 public:
  TypedAttrChecker(Declarations& declared, std::string name) : declared_(declared), name_(name) {}

  TypedAttrChecker& SetDefault(const T& value) {
    return declared_.entry->legacy.defaults.set(name_, to_attribute(value)), *this;
  }
  TypedAttrChecker& AddCustomChecker(const std::function<void(const T&)>& check) {
    declared_.checks.push_back(
        [check, name = name_](const AttributeMap& given) { check(attribute_of<T>(given, name)); });
    return *this;
  }
  TypedAttrChecker& GreaterThan(const T& bound) {
    return require([=](const T& value) { return value > bound; });
  }
  TypedAttrChecker& EqualGreaterThan(const T& bound) {
    return require([=](const T& value) { return value >= bound; });
  }
  TypedAttrChecker& InEnum(const std::unordered_set<T>& choices) {
    return require([=](const T& value) { return choices.count(value) > 0; });
  }
  TypedAttrChecker& AsExtra() { return *this; }

 private:
  TypedAttrChecker& require(std::function<bool(const T&)> holds) {
    return AddCustomChecker([holds, name = name_](const T& value) {
      OPREGISTRY_CHECK(holds(value), "attribute ", name, " cannot be ", value);
    });
  }

  Declarations& declared_;
  std::string name_;
};

class OpProtoAndCheckerMaker {
 public:
  virtual ~OpProtoAndCheckerMaker() = default;
  virtual void Make() = 0;

  void declare_into(Declarations& declared) { declared_ = &declared, Make(); }  // not in Paddle

 protected:
  struct VariableBuilder {
    VariableBuilder& AsDuplicable() { return port += "*", *this; }
    VariableBuilder& AsDispensable() { return port += "?", *this; }
    VariableBuilder& AsIntermediate() { return *this; }
    VariableBuilder& AsExtra() { return *this; }

    std::string& port;
  };

  VariableBuilder AddInput(const std::string& name, const std::string& /*comment*/) {
    return {declared_->entry->legacy.inputs.emplace_back(name)};
  }
  VariableBuilder AddOutput(const std::string& name, const std::string& /*comment*/) {
    return {declared_->entry->legacy.outputs.emplace_back(name)};
  }
  void AddComment(const std::string& comment) { declared_->entry->schema.doc = comment; }

  template <class T>
  TypedAttrChecker<T>& AddAttr(const std::string& name, const std::string& /*comment*/,
                               bool /*generated*/ = false) {
    declared_->entry->legacy.attributes.push_back(name);
    const auto checker = std::make_shared<TypedAttrChecker<T>>(*declared_, name);
    checkers_.push_back(checker);
    return checker->AddCustomChecker([](const T&) {});  // it must be given, in its type
  }

 private:
  Declarations* declared_ = nullptr;
  std::vector<std::shared_ptr<void>> checkers_;
};

using Names = std::vector<std::string>;

class OpDesc {
 public:
  void SetType(const std::string& name) { type = name; }
  void SetInput(const std::string& slot, const Names& names) { inputs[slot] = names; }
  void SetOutput(const std::string& slot, const Names& names) { outputs[slot] = names; }
  void SetAttrMap(const AttributeMap& map) { attributes = map; }
  template <class T>
  void SetAttr(const std::string& name, const T& value) {
    attributes.set(name, to_attribute(value));
  }

  std::string type;
  VariableNameMap inputs, outputs;
  AttributeMap attributes;
};

// What a gradient's maker is told of the forward call. Not in Paddle.
struct ForwardCall {
  const opregistry::Operator& entry;
  phi::TensorNames names;
  AttributeMap attributes;
};

class GradOpDescMakerBase {
 public:
  explicit GradOpDescMakerBase(const ForwardCall& forward) : forward_(forward) {}
  virtual ~GradOpDescMakerBase() = default;

  virtual std::vector<std::unique_ptr<OpDesc>> operator()() const = 0;

 protected:
  Names Input(const std::string& slot) const {
    return forward_.names.has(slot) ? forward_.names.of(slot) : Names();
  }
  Names Output(const std::string& slot) const { return Input(slot); }
  Names InputGrad(const std::string& slot, bool /*drops empty*/ = true) const {
    return Input(GradVarName(slot));
  }
  Names OutputGrad(const std::string& slot) const { return Input(GradVarName(slot)); }
  Names EmptyInputGrad() const { return {}; }
  bool HasInput(const std::string& slot) const { return !Input(slot).empty(); }
  bool HasOutput(const std::string& slot) const { return HasInput(slot); }
  Names InputNames() const { return bare(forward_.entry.legacy.inputs); }
  Names OutputNames() const { return bare(forward_.entry.legacy.outputs); }
  const std::string& ForwardOpType() const { return forward_.entry.name; }

  const AttributeMap& Attrs() const { return forward_.attributes; }
  const opregistry::Attribute& GetAttr(const std::string& name) const { return Attrs().at(name); }
  template <class T>
  T Attr(const std::string& name) const {
    return attribute_of<T>(Attrs(), name);
  }

 private:
  static Names bare(Names ports) {
    for (std::string& port : ports) port = phi::bare_name(port);
    return ports;
  }

  const ForwardCall& forward_;
};

template <class T>
using GradOpPtr = T*;

// `Apply` returned the operator until Paddle 1.7, and filled one in from 1.8.
template <class T>
class SingleGradOpMaker : public GradOpDescMakerBase {
 public:
  using GradOpDescMakerBase::GradOpDescMakerBase;

  std::vector<std::unique_ptr<OpDesc>> operator()() const override {
    std::vector<std::unique_ptr<OpDesc>> steps;
    return steps.push_back(Apply()), std::move(steps);
  }

 protected:
  virtual void Apply(GradOpPtr<T>) const {}
  virtual std::unique_ptr<T> Apply() const {
    auto step = std::make_unique<T>();
    return Apply(step.get()), std::move(step);
  }
};

class SingleGradOpDescMaker : public SingleGradOpMaker<OpDesc> {
 public:
  using SingleGradOpMaker::SingleGradOpMaker;
};

template <class T, bool kDropsEmpty = true>
class DefaultGradOpMaker : public SingleGradOpMaker<T> {
 public:
  using SingleGradOpMaker<T>::SingleGradOpMaker;

 protected:
  void Apply(GradOpPtr<T> step) const override {
    step->SetType(this->ForwardOpType() + "_grad");
    step->SetAttrMap(this->Attrs());
    for (const std::string& slot : this->InputNames()) {
      step->SetInput(slot, this->Input(slot));
      step->SetOutput(GradVarName(slot), this->InputGrad(slot));
    }
    for (const std::string& slot : this->OutputNames()) {
      step->SetInput(slot, this->Output(slot));
      step->SetInput(GradVarName(slot), this->OutputGrad(slot));
    }
  }
};

template <bool kDropsEmpty = true>
using DefaultGradOpDescMaker = DefaultGradOpMaker<OpDesc, kDropsEmpty>;

}  // namespace paddle::framework

// Sources register each maker twice: for programs, and for the imperative mode.
namespace paddle::imperative {
using OpBase = framework::OpDesc;
}

namespace paddle::operators {
using framework::GradOpPtr;
}
