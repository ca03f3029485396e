// OPERATOR_SCHEMA. It names inputs and arguments but gives them no types. A built-in operator says
// the rest with OPREGISTRY_SCHEMA.
#pragma once

#include <climits>
#include <set>

#include "caffe2/core/operator_def.h"

namespace caffe2 {

class TensorShape {
 public:
  const vector<int64_t>& dims() const { return dims_; }
  int64_t dims(int axis) const { return dims_.at(axis); }
  int dims_size() const { return static_cast<int>(dims_.size()); }
  void add_dims(int64_t size) { dims_.push_back(size); }
  void set_dims(int axis, int64_t size) { dims_.at(axis) = size; }
  void clear_dims() { dims_.clear(); }
  TensorProto::DataType data_type() const { return type_; }
  void set_data_type(TensorProto::DataType type) { type_ = type; }
  bool unknown_shape() const { return is_unknown_; }
  void set_unknown_shape(bool is_unknown) { is_unknown_ = is_unknown; }

 private:
  vector<int64_t> dims_;
  TensorProto::DataType type_ = TensorProto::FLOAT;
  bool is_unknown_ = false;
};

template <class Size>
TensorShape CreateTensorShape(const vector<Size>& sizes, TensorProto::DataType type) {
  TensorShape shape;
  for (Size size : sizes) shape.add_dims(size);
  return shape.set_data_type(type), shape;
}

inline vector<int64_t> GetDimsVector(const TensorShape& shape) { return shape.dims(); }

class OpSchema {
 public:
  using TensorInferenceFunctionType =
      std::function<vector<TensorShape>(const OperatorDef&, const vector<TensorShape>&)>;

  explicit OpSchema(const char* name) : op_(&opregistry::register_operator("caffe2", name)) {}

  OpSchema& NumInputs(int count) { return NumInputs(count, count); }
  OpSchema& NumInputs(int least, int most) {
    return op_->legacy.least_inputs = least, op_->legacy.most_inputs = most, *this;
  }
  OpSchema& NumInputs(const std::set<int>& counts) {
    return NumInputs(*counts.begin(), *counts.rbegin());
  }
  OpSchema& NumOutputs(int count) { return op_->legacy.output_count = count, *this; }
  OpSchema& NumOutputs(int least, int /*most*/) { return NumOutputs(least); }
  OpSchema& NumOutputs(const std::set<int>& counts) { return NumOutputs(*counts.begin()); }
  template <class Test, class = std::enable_if_t<std::is_invocable_v<Test, int>>>
  OpSchema& NumInputs(Test) {
    return *this;
  }
  template <class Test, class = std::enable_if_t<std::is_invocable_v<Test, int>>>
  OpSchema& NumOutputs(Test allows) {
    int count = 1;
    while (count < 64 && !allows(count)) ++count;
    return NumOutputs(count);
  }
  OpSchema& Arg(const char* name, const char*, bool /*required*/ = false) {
    return op_->legacy.attributes.push_back(name), *this;
  }
  OpSchema& Input(int index, const char* name, const char*) {
    return name_port(op_->legacy.inputs, index, name);
  }
  OpSchema& Output(int index, const char* name, const char*) {
    return name_port(op_->legacy.outputs, index, name);
  }

  OpSchema& SetDoc(const string& doc) {
    if (op_->schema.doc.empty()) op_->schema.doc = doc;
    return *this;
  }

  OpSchema& TensorInferenceFunction(TensorInferenceFunctionType function) {
    op_->legacy.infer = [function, op = op_](const opregistry::FixedTypes& inputs,
                                             const opregistry::Attributes& attributes) {
      vector<TensorShape> shapes;
      for (const auto& input : inputs)
        shapes.push_back(CreateTensorShape(input.shape, TypeMetaToDataType(input.dtype)));
      const OperatorDef def(op->name, vector<string>(inputs.size()),
                            vector<string>(op->output_count(attributes)), attributes);
      opregistry::FixedTypes outputs;
      for (const TensorShape& shape : function(def, shapes)) {
        outputs.emplace_back();
        if (!shape.unknown_shape())
          outputs.back() = {DataTypeToTypeMeta(shape.data_type()), shape.dims()};
      }
      outputs.resize(def.output_size());
      return outputs;
    };
    return *this;
  }

  OpSchema& IdenticalTypeAndShape() {
    return TensorInferenceFunction(
        [](const OperatorDef&, const vector<TensorShape>& inputs) { return inputs; });
  }

  OpSchema& IdenticalTypeAndShapeOfInput(int index) {
    return TensorInferenceFunction([=](const OperatorDef&, const vector<TensorShape>& inputs) {
      return vector<TensorShape>{inputs.at(index)};
    });
  }

  OpSchema& IdenticalTypeAndShapeOfInputDim(int index, int axis) {
    return TensorInferenceFunction([=](const OperatorDef&, const vector<TensorShape>& inputs) {
      return vector<TensorShape>{
          CreateTensorShape<int64_t>({inputs.at(index).dims(axis)}, inputs[index].data_type())};
    });
  }

  OpSchema& ScalarType(TensorProto::DataType type) {
    return TensorInferenceFunction([=](const OperatorDef& def, const vector<TensorShape>&) {
      return vector<TensorShape>(def.output_size(), CreateTensorShape<int64_t>({}, type));
    });
  }

  OpSchema& FillUsing(const std::function<void(OpSchema&)>& fill) { return fill(*this), *this; }

  using Pairs = std::set<std::pair<int, int>>;
  using PairTest = std::function<bool(int, int)>;

  OpSchema& AllowInplace(PairTest test) { return op_->legacy.may_be_in_place = test, *this; }
  OpSchema& AllowInplace(const Pairs& pairs) { return AllowInplace(is_among(pairs)); }
  OpSchema& AllowOneToOneInplace() { return AllowInplace(std::equal_to<int>()); }
  OpSchema& EnforceInplace(PairTest test) { return op_->legacy.must_be_in_place = test, *this; }
  OpSchema& EnforceInplace(const Pairs& pairs) { return EnforceInplace(is_among(pairs)); }
  OpSchema& EnforceOneToOneInplace() { return EnforceInplace(std::equal_to<int>()); }

  struct Cost {
    uint64_t flops = 0, bytes_read = 0, bytes_written = 0, bytes_moved = 0, params_bytes = 0;
  };
  using CostInferenceFunctionType =
      std::function<Cost(const OperatorDef&, const vector<TensorShape>&)>;

  // These change no result here.
  OpSchema& CostInferenceFunction(const CostInferenceFunctionType&) { return *this; }
  OpSchema& NumInputsOutputs(const PairTest&) { return *this; }
  OpSchema& SameNumberOfOutput() { return *this; }
  OpSchema& InputsCanCrossDevices() { return *this; }
  OpSchema& DisallowInputFillers() { return *this; }
  OpSchema& ArgIsTest(const char*) { return Arg(Arg_IsTest, ""); }
  static constexpr const char* Arg_IsTest = "is_test";
  OpSchema& InheritOnnxSchema(const string& = "") { return *this; }
  OpSchema& Private() { return *this; }

 private:
  static PairTest is_among(Pairs pairs) {
    return [=](int input, int output) { return pairs.count({input, output}) > 0; };
  }

  OpSchema& name_port(vector<string>& names, size_t index, const char* name) {
    names.resize(std::max(names.size(), index + 1));
    return names[index] = name, *this;
  }

  opregistry::Operator* op_;
};

}  // namespace caffe2

#define OPERATOR_SCHEMA(name)                                                    \
  [[maybe_unused]] static ::caffe2::OpSchema OPREGISTRY_UNIQUE(caffe2_schema_) = \
      ::caffe2::OpSchema(#name)
#define GRADIENT_OPERATOR_SCHEMA OPERATOR_SCHEMA
