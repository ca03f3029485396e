// Operators that have only what their legacy macros said, and no schema.
#include "core/open_operator.h"

#include <memory>

#include "core/device.h"
#include "opregistry/running_call.h"

namespace opregistry {
namespace {

class HeapHost final : public Host {
 public:
  void* allocate_output(size_t, DType, const Shape&) override { return nullptr; }
  void* allocate_scratch(size_t bytes) override {
    return blocks_.emplace_back(new std::byte[bytes]).get();
  }

 private:
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
};

struct Scope {
  explicit Scope(Call& call);
  ~Scope();

  Call& call;
  HeapHost heap;
  Scope* outer;
};

thread_local Scope* innermost = nullptr;

Scope::Scope(Call& call) : call(call), outer(innermost) { innermost = this; }
Scope::~Scope() { innermost = outer; }

template <class Action>
auto guarding(Action action) {
  try {
    return action();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(error.what());
  } catch (...) {
    throw Error("it threw something that is not a std::exception");
  }
}

void check_call(const LegacyFacts& legacy, size_t inputs, const Attributes& attributes) {
  OPREGISTRY_CHECK(inputs >= legacy.least_inputs, "it takes at least ", legacy.least_inputs,
                   " inputs, got ", inputs);
  OPREGISTRY_CHECK(inputs <= legacy.most_inputs, "it takes at most ", legacy.most_inputs,
                   " inputs, got ", inputs);
  for (const auto& [name, value] : attributes.entries()) {
    const bool known = !legacy.lists_all_attributes || is_reserved(name) ||
                       std::count(legacy.attributes.begin(), legacy.attributes.end(), name);
    OPREGISTRY_CHECK(known, "it has no attribute ", name, "; the attributes are ",
                     legacy.attributes);
  }
}

// Each is a dtype, a rank and the sizes.
FixedTypes decode_types(const Ints& numbers) {
  FixedTypes types;
  for (auto at = numbers.begin(); at != numbers.end(); at += 2 + at[1]) {
    OPREGISTRY_CHECK(numbers.end() - at >= 2 && at[1] >= 0 && numbers.end() - at - 2 >= at[1],
                     kOutputTypes, " is malformed");
    types.push_back({DType(at[0]), Shape(at + 2, at + 2 + at[1])});
  }
  return types;
}

}  // namespace

Call& running_call() {
  OPREGISTRY_CHECK(innermost, "a tensor was made outside any operator");
  return innermost->call;
}

Tensor temporary_on(Device device) {
  Call& call = running_call();
  OPREGISTRY_CHECK(device == call.device || device == Device::CPU, "it needs CUDA tensors");
  return Tensor::temporary(device == call.device ? call.host : innermost->heap);
}

void copy_in_call(void* to, const void* from, size_t bytes, bool to_host) {
  const Call& call = running_call();
  if (bytes) copy_bytes(call, to, from, bytes);
  if (to_host && call.device == Device::CUDA) wait_for_stream(call);
}

size_t Operator::output_count(const Attributes& attributes) const {
  if (attributes.find(kOutputTypes)) return decode_types(attributes.get<Ints>(kOutputTypes)).size();
  if (attributes.find(kOutputCount)) return attributes.get<uint16_t>(kOutputCount);
  return legacy.count_outputs ? legacy.count_outputs(attributes) : legacy.output_count;
}

std::optional<FixedTypes> Operator::legacy_types(const FixedTypes& inputs,
                                                 const Attributes& attributes) const {
  if (attributes.find(kOutputTypes)) return decode_types(attributes.get<Ints>(kOutputTypes));
  if (!legacy.infer) return std::nullopt;
  return guarding([&] { return legacy.infer(inputs, attributes); });
}

bool Operator::size_outputs(Call& call) const {
  FixedTypes inputs;
  for (const Tensor& input : call.inputs) inputs.push_back({input.dtype(), input.shape()});
  const std::optional<FixedTypes> types = legacy_types(inputs, call.attributes);
  if (!types) return false;
  call.outputs.assign(types->size(), Tensor::temporary(call.host));
  for (size_t i = 0; i < types->size(); ++i) {
    call.outputs[i].resize((*types)[i].shape);
    call.outputs[i].allocate((*types)[i].dtype);
  }
  return true;
}

TensorTypes infer_open(const Operator& op, const TensorTypes& inputs,
                       const Attributes& attributes) {
  check_call(op.legacy, inputs.size(), attributes);
  FixedTypes fixed(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    fixed[i].dtype = inputs[i]->dtype;
    for (const Dim& size : inputs[i]->shape) fixed[i].shape.push_back(size.value());
  }
  const std::optional<FixedTypes> types = op.legacy_types(fixed, attributes);
  OPREGISTRY_CHECK(types,
                   "its source does not tell the types of its outputs. Give them with "
                   "opregistry.plugins.declare");
  TensorTypes outputs;
  for (const FixedType& type : *types) {
    Dims sizes;
    for (int64_t size : type.shape) sizes.push_back(size < 0 ? Dim::data_dependent() : size);
    outputs.push_back(TensorType{type.dtype, sizes});
  }
  return outputs;
}

void run_open(const Operator& op, const Kernel& kernel, Call& call) {
  while (!call.inputs.empty() && !call.inputs.back().present()) call.inputs.pop_back();
  check_call(op.legacy, call.inputs.size(), call.attributes);
  const Scope scope(call);
  guarding([&] {
    call.outputs.assign(call.output_count ? call.output_count : op.output_count(call.attributes),
                        Tensor::temporary(call.host));
    kernel(call);
  });
  check_launches(call);
  // A kernel may resize an output after writing it, while a host gives each only once.
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Tensor& staged = call.outputs[i];
    if (!staged.has_data()) continue;
    void* output = call.host.allocate_output(i, staged.dtype(), staged.shape());
    if (const size_t bytes = staged.count() * size_of(staged.dtype()))
      copy_bytes(call, output, staged.raw(), bytes);
  }
}

}  // namespace opregistry
