// The part of the OperatorDef message that operators and gradient makers use.
#pragma once

#include "caffe2/core/types.h"
#include "opregistry/attributes.h"

namespace caffe2 {

class OperatorDef {
 public:
  OperatorDef(string type, vector<string> inputs, vector<string> outputs,
              opregistry::Attributes arguments)
      : type_(std::move(type)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        arguments_(std::move(arguments)) {}

  const string& type() const { return type_; }
  const vector<string>& input() const { return inputs_; }
  const vector<string>& output() const { return outputs_; }
  const string& input(int index) const { return inputs_.at(index); }
  const string& output(int index) const { return outputs_.at(index); }
  int input_size() const { return static_cast<int>(inputs_.size()); }
  int output_size() const { return static_cast<int>(outputs_.size()); }
  const opregistry::Attributes& arguments() const { return arguments_; }

 private:
  string type_;
  vector<string> inputs_, outputs_;
  opregistry::Attributes arguments_;
};

}  // namespace caffe2
