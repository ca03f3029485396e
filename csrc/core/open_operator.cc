// Operators that have only what their legacy macros said, and no schema.
#include "core/open_operator.h"

#include "core/device.h"
#include "core/open_call.h"
#include "core/trial.h"
#include "opregistry/node_state.h"

namespace opregistry {
namespace {

constexpr char kNothingWritten[] =
    "its kernel wrote no output. If its source does the work only in CUDA, give it CUDA tensors";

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

bool fits(const FixedType& expected, DType dtype, const Shape& shape) {
  return (expected.dtype == dtype || expected.dtype == DType::Undefined) &&
         std::equal(expected.shape.begin(), expected.shape.end(), shape.begin(), shape.end(),
                    [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; });
}

bool has_every_dtype(const std::optional<FixedTypes>& types) {
  return types && std::none_of(types->begin(), types->end(), [](const FixedType& type) {
           return type.dtype == DType::Undefined;
         });
}

// A trial tells dtypes and ranks. Sizes come from the source's shape function, if the trial agrees.
FixedTypes types_by_trial(const Operator& op, const FixedTypes& inputs,
                          const Attributes& attributes) {
  std::optional<FixedTypes> hints, tried;
  std::string failure = "there is no GPU to try it on", hint_failure;
  try {
    hints = op.legacy_types(inputs, attributes);
  } catch (const Error& error) {
    hint_failure = error.what();
  }
  for (Device device : {Device::CPU, Device::CUDA}) {
    if (tried || op.dtypes(device).empty()) continue;
    // A stray access on the GPU would spoil it for the whole process, so that is the last resort.
    if (device == Device::CUDA && (has_every_dtype(hints) || attributes.find(kMadeUpSizes) ||
                                   op.schema.computes_on_host || !has_gpu()))
      continue;
    try {
      const Kernel& kernel = op.kernel_for(device, inputs.empty() ? DType{} : inputs[0].dtype);
      tried = trial_types(op, kernel, device, inputs, attributes);
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  if (!tried && has_every_dtype(hints)) return *hints;
  OPREGISTRY_CHECK(tried || hint_failure.empty(), hint_failure);
  OPREGISTRY_CHECK(
      tried, failure,
      ". That was on made-up inputs, to learn the types of its outputs. If it is right "
      "on real ones, give the types with opregistry.plugins.declare");
  for (size_t i = 0; i < tried->size(); ++i) {
    FixedType& type = (*tried)[i];
    const FixedType* hint = hints && i < hints->size() ? &(*hints)[i] : nullptr;
    if (hint && type.dtype == DType::Undefined) type = *hint;
    else if (hint && fits(*hint, type.dtype, type.shape)) type.shape = hint->shape;
    else type.shape.assign(type.shape.size(), -1);
  }
  return *tried;
}

bool outputs_hold_only(const Call& call, char byte) {
  size_t total = 0;
  for (const Tensor& output : call.outputs) {
    const char* data = static_cast<const char*>(output.raw());
    const size_t bytes = byte_count(output);
    if (std::any_of(data, data + bytes, [=](char each) { return each != byte; })) return false;
    total += bytes;
  }
  return total > 0;
}

// Outputs start as zeros. To tell whether a kernel wrote those, run it again on another filling.
bool leaves_outputs_untouched(const Operator& op, const Kernel& kernel, const Call& call) {
  constexpr char kFilling = '\xff';
  OpenCall second(call, nullptr, nullptr, kFilling);
  for (Tensor& input : second.call.inputs) input = copy_on(Device::CPU, input);
  try {
    second.run(op, kernel);
  } catch (const Error&) {
    return false;  // it needed the node's state, so it does something
  }
  return outputs_hold_only(second.call, kFilling);
}

void check_expectations(const Call& call) {
  const FixedTypes expected = decode_types(call.attributes.get<Ints>(kExpectedTypes, {}));
  for (size_t i = 0; i < std::min(expected.size(), call.outputs.size()); ++i) {
    const Tensor& output = call.outputs[i];
    // A module may have been cast to another dtype, so only the shape counts.
    OPREGISTRY_CHECK(
        !output.has_data() || fits({DType::Undefined, expected[i].shape}, {}, output.shape()),
        "output ", i, " is ", output.shape(), ", but the graph was built for ", expected[i].shape,
        ". Give its type with opregistry.plugins.declare");
  }
}

}  // namespace

Ints encode_types(const FixedTypes& types) {
  Ints numbers;
  for (const FixedType& type : types) {
    numbers.insert(numbers.end(), {int64_t(type.dtype), int64_t(type.shape.size())});
    numbers.insert(numbers.end(), type.shape.begin(), type.shape.end());
  }
  return numbers;
}

FixedTypes decode_types(const Ints& numbers) {
  FixedTypes types;
  for (auto at = numbers.begin(); at != numbers.end(); at += 2 + at[1]) {
    OPREGISTRY_CHECK(numbers.end() - at >= 2 && at[1] >= 0 && numbers.end() - at - 2 >= at[1],
                     "a list of types is malformed");
    types.push_back({DType(at[0]), Shape(at + 2, at + 2 + at[1])});
  }
  return types;
}

void require_some_output(const Call& call) {
  const auto is_written = [](const Tensor& output) { return output.has_data(); };
  OPREGISTRY_CHECK(
      call.outputs.empty() || std::any_of(call.outputs.begin(), call.outputs.end(), is_written),
      kNothingWritten);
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
  const bool is_told = !op.legacy.kernel_decides_types || attributes.find(kOutputTypes);
  const std::optional<FixedTypes> types =
      is_told ? op.legacy_types(fixed, attributes) : types_by_trial(op, fixed, attributes);
  OPREGISTRY_CHECK(types,
                   "its source does not tell the types of its outputs. Give them with "
                   "opregistry.plugins.declare");
  TensorTypes outputs;
  for (const FixedType& type : *types) {
    Dims sizes;
    for (int64_t size : type.shape) sizes.push_back(size < 0 ? Dim::data_dependent() : size);
    outputs.emplace_back();
    if (type.dtype != DType::Undefined) outputs.back() = {type.dtype, sizes};
  }
  return outputs;
}

void run_open(const Operator& op, const Kernel& kernel, Call& call) {
  while (!call.inputs.empty() && !call.inputs.back().present()) call.inputs.pop_back();
  check_call(op.legacy, call.inputs.size(), call.attributes);
  std::shared_ptr<NodeState> named;
  if (!call.state && call.attributes.find(kState))
    named = node_state_named(call.attributes.get<std::string>(kState));
  NodeState* state = named ? named.get() : call.state;
  std::unique_lock<std::mutex> lock;
  if (state) lock = std::unique_lock(state->mutex);

  const DefaultStreamGuard guard(call);
  OpenCall inner(call, state, guard.stream(), 0);
  inner.run(op, kernel);
  require_some_output(inner.call);
  if (call.device == Device::CPU && outputs_hold_only(inner.call, 0))
    OPREGISTRY_CHECK(!leaves_outputs_untouched(op, kernel, call), kNothingWritten);
  check_expectations(inner.call);

  // A kernel may resize an output after writing it, while a host gives each only once.
  call.outputs.assign(inner.call.outputs.size(), {});
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Tensor& staged = inner.call.outputs[i];
    if (!staged.has_data()) continue;
    void* output = call.host.allocate_output(i, staged.dtype(), staged.shape());
    copy_in_call(output, staged.raw(), byte_count(staged), false);
    call.outputs[i] = Tensor(output, staged.dtype(), staged.shape());
  }
  if (state && !call.outputs.empty()) state->last_output = call.outputs[0].raw();
}

}  // namespace opregistry
