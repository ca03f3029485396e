// The part of the OperatorDef message that operators and gradient makers use.
#pragma once

#include "caffe2/core/types.h"
#include "opregistry/registry.h"

namespace caffe2 {

using Argument = opregistry::Attributes::Entry;

template <class T>
Argument MakeArgument(const string& name, const T& value) {
  if constexpr (std::is_integral_v<T>) return {name, static_cast<int64_t>(value)};
  else if constexpr (std::is_floating_point_v<T>) return {name, static_cast<double>(value)};
  else if constexpr (std::is_convertible_v<T, string>) return {name, string(value)};
  else if constexpr (std::is_integral_v<typename T::value_type>)
    return {name, opregistry::Ints(value.begin(), value.end())};
  else return {name, opregistry::Floats(value.begin(), value.end())};
}

class OperatorDef {
 public:
  OperatorDef(string type, vector<string> inputs, vector<string> outputs,
              opregistry::Attributes arguments, opregistry::AttributeSource more = {})
      : type_(std::move(type)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        arguments_(std::move(arguments)),
        more_(std::move(more)) {}

  const string& type() const { return type_; }
  const string& name() const { return type_; }
  const vector<string>& input() const { return inputs_; }
  const vector<string>& output() const { return outputs_; }
  const string& input(int index) const { return inputs_.at(index); }
  const string& output(int index) const { return outputs_.at(index); }
  int input_size() const { return static_cast<int>(inputs_.size()); }
  int output_size() const { return static_cast<int>(outputs_.size()); }
  const vector<Argument>& arg() const { return arguments_.entries(); }
  const opregistry::Attributes& arguments() const { return arguments_; }

  // The arguments, with this one among them if the node has it.
  const opregistry::Attributes& arguments_with(const string& name) const {
    if (more_ && !arguments_.find(name)) {
      if (auto value = more_(name)) arguments_.set(name, std::move(*value));
    }
    return arguments_;
  }

 private:
  string type_;
  vector<string> inputs_, outputs_;
  mutable opregistry::Attributes arguments_;
  opregistry::AttributeSource more_;
};

inline OperatorDef CreateOperatorDef(const string& type, const string& /*name*/,
                                     const vector<string>& inputs, const vector<string>& outputs,
                                     const vector<Argument>& arguments = {}) {
  opregistry::Attributes attributes;
  for (const auto& [name, value] : arguments) attributes.set(name, value);
  return {type, inputs, outputs, attributes};
}

inline string ProtoDebugString(const OperatorDef& def) { return def.type(); }

class ArgumentHelper {
 public:
  explicit ArgumentHelper(const OperatorDef& def) : def_(def) {}

  static bool HasArgument(const OperatorDef& def, const string& name) {
    return ArgumentHelper(def).HasArgument(name);
  }
  template <class Def, class T>
  static T GetSingleArgument(const Def& def, const string& name, const T& default_value) {
    return ArgumentHelper(def).GetSingleArgument<T>(name, default_value);
  }

  bool HasArgument(const string& name) const { return def_.arguments_with(name).find(name); }

  template <class T>
  T GetSingleArgument(const string& name, const T& default_value) const {
    return def_.arguments_with(name).get<T>(name, default_value);
  }

  template <class T>
  vector<T> GetRepeatedArgument(const string& name, const vector<T>& default_value = {}) const {
    if constexpr (std::is_same_v<T, string>) {
      if (!HasArgument(name)) return default_value;
      vector<string> words;
      std::istringstream list(GetSingleArgument<string>(name, ""));
      for (string word; std::getline(list, word, ',');) words.push_back(word);
      return words;
    } else {
      return GetSingleArgument(name, default_value);
    }
  }

  template <class T>
  bool HasSingleArgumentOfType(const string& name) const {
    using opregistry::AttributeType;
    const opregistry::Attribute* value = def_.arguments_with(name).find(name);
    if (!value) return false;
    const AttributeType type = opregistry::type_of(*value);
    if (std::is_integral_v<T>) return type == AttributeType::Int || type == AttributeType::Bool;
    return type == (std::is_floating_point_v<T> ? AttributeType::Float : AttributeType::String);
  }

  bool has_debug_def() const { return true; }
  const OperatorDef& debug_def() const { return def_; }
  const OperatorDef& def() const { return def_; }
  const string& type() const { return def_.type(); }

 private:
  const OperatorDef& def_;
};

}  // namespace caffe2
