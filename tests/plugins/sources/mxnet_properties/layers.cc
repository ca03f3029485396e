#include "./layers-inl.h"

namespace mxnet::op {

template <>
Operator* CreateOp<cpu>(LayerParam param, int dtype) {
  return MakeLayer<cpu>(param, dtype);
}

class LayerProp : public OperatorProperty {
 public:
  using Names = std::vector<std::string>;

  void Init(const std::vector<std::pair<std::string, std::string>>& kwargs) override {
    param_.Init(kwargs);
  }
  std::map<std::string, std::string> GetParams() const override { return param_.__DICT__(); }
  OperatorProperty* Copy() const override { return new LayerProp(*this); }
  std::string TypeString() const override { return "Layer"; }

  Names ListArguments() const override {
    if (param_.kind == kGate) return {"data", "weight", "bias"};
    return param_.kind == kPatches ? Names{"data", "weight"} : Names{"data"};
  }
  Names ListOutputs() const override {
    return param_.kind == kGate ? Names{"output", "gate"} : Names{"output"};
  }
  Names ListAuxiliaryStates() const override {
    return param_.kind == kCenter ? Names{"mean"} : Names{};
  }
  int NumVisibleOutputs() const override { return 1; }

  bool InferShape(ShapeVector* in, ShapeVector* out, ShapeVector* aux) const override {
    TShape shape = in->at(0);
    if (param_.kind == kGate) {
      SHAPE_ASSIGN_CHECK(*in, 2, Shape1(shape[1] = in->at(1)[0]));
    } else if (param_.kind == kPatches) {
      shape[1] = in->at(1)[0];
      for (int axis : {0, 1}) shape[2 + axis] = (shape[2 + axis] + 2 - param_.kernel[axis]) / 2 + 1;
    }
    out->assign(NumOutputs(), param_.kind == kFormula ? Shape1(512) : shape);
    if (param_.kind == kCenter) aux->assign(1, Shape1(shape[1]));
    return true;
  }

  bool InferType(std::vector<int>* in, std::vector<int>* out,
                 std::vector<int>* aux) const override {
    for (std::vector<int>* types : {out, aux, in}) types->assign(types->size(), int{in->at(0)});
    return true;
  }

  std::vector<ResourceRequest> ForwardResource(const ShapeVector&) const override {
    return {ResourceRequest::kTempSpace, ResourceRequest::kRandom};
  }
  std::vector<ResourceRequest> BackwardResource(const ShapeVector&) const override {
    return {ResourceRequest::kTempSpace};
  }

  Operator* CreateOperator(Context) const override { return nullptr; }
  Operator* CreateOperatorEx(Context ctx, ShapeVector*, std::vector<int>* types) const override {
    DO_BIND_DISPATCH(CreateOp, param_, types->at(0));
  }

 private:
  LayerParam param_;
};

DMLC_REGISTER_PARAMETER(LayerParam);

// It does not list its attributes, which must reach it all the same.
MXNET_REGISTER_OP_PROPERTY(Layer, LayerProp).describe("One of several layers.");

}  // namespace mxnet::op
