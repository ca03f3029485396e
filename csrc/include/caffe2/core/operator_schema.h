// OPERATOR_SCHEMA. It names inputs and arguments but gives them no types, so the registry takes
// only the number of outputs and the description from it; OPREGISTRY_SCHEMA says the rest.
#pragma once

#include "caffe2/core/types.h"
#include "opregistry/registry.h"

namespace caffe2 {

class OpSchema {
 public:
  explicit OpSchema(const char* name) : op_(&opregistry::register_operator("caffe2", name)) {}

  OpSchema& NumInputs(int) { return *this; }
  OpSchema& NumInputs(int, int) { return *this; }
  OpSchema& NumOutputs(int count) { return op_->legacy_output_count = count, *this; }
  OpSchema& NumOutputs(int least, int /*most*/) { return NumOutputs(least); }
  OpSchema& Arg(const char*, const char*, bool /*required*/ = false) { return *this; }
  OpSchema& Input(int, const char*, const char*) { return *this; }
  OpSchema& Output(int, const char*, const char*) { return *this; }

  OpSchema& SetDoc(const string& doc) {
    if (op_->schema.doc.empty()) op_->schema.doc = doc;
    return *this;
  }

 private:
  opregistry::Operator* op_;
};

}  // namespace caffe2

#define OPERATOR_SCHEMA(name)                                                    \
  [[maybe_unused]] static ::caffe2::OpSchema OPREGISTRY_UNIQUE(caffe2_schema_) = \
      ::caffe2::OpSchema(#name)
