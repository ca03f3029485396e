#include "kernel.h"

#include <thread>

#include "opregistry/node_state.h"
#include "scratch.h"

namespace opregistry::ort {
namespace {

template <class T, class Getter>
std::optional<std::vector<T>> read_list(Getter getter, const KernelInfo* info, const char* name) {
  size_t count = 0;
  if (!succeeded(getter(info, name, nullptr, &count))) return std::nullopt;
  std::vector<T> values(count);
  if (count) check(getter(info, name, values.data(), &count));
  return values;
}

// In the type that the file has; the schema converts or refuses it. The list getters come last
// because they succeed, with no elements, on an attribute of any other type.
std::optional<Attribute> read_attribute(const KernelInfo* info, const char* name) {
  if (int64_t value; succeeded(KernelInfoGetAttribute_int64(info, name, &value))) return value;
  if (float value; succeeded(KernelInfoGetAttribute_float(info, name, &value)))
    return double{value};
  if (const auto chars = read_list<char>(KernelInfoGetAttribute_string, info, name)) {
    return std::string(chars->data());
  }
  const auto floats = read_list<float>(KernelInfoGetAttributeArray_float, info, name);
  if (floats && !floats->empty()) return Floats(floats->begin(), floats->end());
  return read_list<int64_t>(KernelInfoGetAttributeArray_int64, info, name);
}

Tensor view_of(const Value* value) {
  TypeAndShape* info = nullptr;
  check(GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<TypeAndShape, decltype(ReleaseTensorTypeAndShapeInfo)> owner(info, {});
  int dtype = 0;
  size_t rank = 0;
  void* data = nullptr;
  check(GetTensorElementType(info, &dtype));
  check(GetDimensionsCount(info, &rank));
  Shape shape(rank);
  check(GetDimensions(info, shape.data(), rank));
  check(GetTensorMutableData(value, &data));
  return {data, DType(dtype), std::move(shape)};
}

Tensor read_input(KernelContext* context, size_t index) {
  const Value* value = nullptr;
  check(KernelContext_GetInput(context, index, &value));
  return value ? view_of(value) : Tensor();
}

CUstream_st* stream_of(KernelContext* context, Device device) {
  void* stream = nullptr;
  if (device == Device::CUDA) check(KernelContext_GetGPUComputeStream(context, &stream));
  return static_cast<CUstream_st*>(stream);
}

class SessionHost final : public Host {
 public:
  SessionHost(KernelContext* context, const Binding& binding, Device device)
      : context_(context),
        binding_(binding),
        device_(device),
        stream_(stream_of(context, device)),
        cpu_scratch_(context),
        cuda_scratch_(stream_) {
    check(KernelContext_GetOutputCount(context, &output_count));
  }

  void* allocate_output(size_t index, DType dtype, const Shape& shape) override {
    Value* value = nullptr;
    if (const size_t slot = binding_.output_slot(index); slot < output_count) {
      check(KernelContext_GetOutput(context_, slot, shape.data(), shape.size(), &value));
    }
    // The node leaves this output out, but the kernel still needs somewhere to write.
    if (!value) return allocate_scratch(std::max<size_t>(element_count(shape) * size_of(dtype), 1));
    // The graph may have given an output of no fixed type another than the kernel writes.
    const Tensor output = view_of(value);
    OPREGISTRY_CHECK(output.dtype() == dtype, "output ", index, " is ", dtype,
                     " but the graph says ", output.dtype());
    return const_cast<void*>(output.raw());
  }

  void* allocate_scratch(size_t bytes) override {
    return device_ == Device::CUDA ? cuda_scratch_.allocate(bytes) : cpu_scratch_.allocate(bytes);
  }

  // The API does not tell how many threads the session has, so offer work for every core.
  int thread_count() const override {
    static const int cores = std::max(1u, std::thread::hardware_concurrency());
    return cores;
  }

  void run_tasks(int count, const std::function<void(int)>& task) override {
    using Task = std::function<void(int)>;
    const auto call = [](void* user, size_t index) { (*static_cast<Task*>(user))(index); };
    check(KernelContext_ParallelFor(context_, call, count, 0, const_cast<Task*>(&task)));
  }

  CUstream_st* stream() const override { return stream_; }

  size_t output_count = 0;

 private:
  KernelContext* context_;
  const Binding& binding_;
  Device device_;
  CUstream_st* stream_;
  CpuScratch cpu_scratch_;
  CudaScratch cuda_scratch_;
};

}  // namespace

NodeKernel::NodeKernel(const Binding& binding, Device device, const KernelInfo* info)
    : binding_(binding), device_(device) {
  const Operator& op = binding.op;
  for (const AttributeSpec& spec : op.schema.attributes) {
    std::vector<std::string> spellings = spec.aliases;
    spellings.push_back(spec.name);
    for (const std::string& name : spellings) {
      if (auto value = read_attribute(info, name.c_str())) attributes_.set(name, std::move(*value));
    }
  }
  if (!op.schema.declared) {
    KernelInfo* copy = nullptr;
    check(CopyKernelInfo(info, &copy));
    info_.reset(copy, ReleaseKernelInfo);
    std::vector<std::string> names = op.legacy.attributes;
    names.insert(names.end(), {kExpectedTypes, kListLengths, kInPlace, kState});
    // onnxruntime cannot list a node's attributes, so our own nodes do.
    std::istringstream listed(
        to_string(read_attribute(info, kAttributeNames).value_or(std::string())));
    for (std::string name; std::getline(listed, name, ',');) names.push_back(name);
    for (const std::string& name : names) {
      if (auto value = read_attribute(info, name.c_str())) attributes_.set(name, std::move(*value));
    }
    state_ = attributes_.find(kState) ? node_state_named(attributes_.get<std::string>(kState))
                                      : std::make_shared<NodeState>();
  }
  for (const auto& [in_node, in_operator] : binding.node.renamed) {
    if (auto value = read_attribute(info, in_node.c_str())) attributes_.set(in_operator, *value);
  }
  try {
    attributes_ = op.schema.bind(attributes_);
  } catch (const Error& error) {
    throw Error(text(op.qualified_name(), ": ", error.what()));
  }
}

void NodeKernel::compute(KernelContext* context) const {
  SessionHost host(context, binding_, device_);
  Call call{host, device_};
  call.attributes = attributes_;
  call.output_count = host.output_count;
  call.state = state_.get();
  if (info_)
    call.more_attributes = [&](const std::string& name) {
      return read_attribute(info_.get(), name.c_str());
    };
  size_t input_count = 0;
  check(KernelContext_GetInputCount(context, &input_count));
  const std::vector<size_t> places = binding_.input_places(input_count);
  for (size_t slot = 0; slot < input_count; ++slot) {
    call.inputs.resize(std::max(call.inputs.size(), places[slot] + 1));
    call.inputs[places[slot]] = read_input(context, slot);
  }
  binding_.op.run(call);
  // onnxruntime took each output's type from its slot, so the counts must agree.
  const size_t fixed = binding_.node.output_types.size();
  OPREGISTRY_CHECK(!fixed || call.outputs.size() == fixed, binding_.node.type, " gives ",
                   call.outputs.size(), " outputs with these attributes, not ", fixed);
}

}  // namespace opregistry::ort
