#include "core/staging.h"

#include <memory>

#include "core/device.h"

namespace opregistry {
namespace {

size_t bytes_of(DType dtype, const Shape& shape) { return element_count(shape) * size_of(dtype); }

// Lends host memory, where the frontend would lend the device's, and the frontend's threads.
class StagingHost final : public Host {
 public:
  explicit StagingHost(Host& frontend) : frontend_(frontend) {}

  void* allocate_output(size_t index, DType dtype, const Shape& shape) override {
    void* data = allocate_scratch(bytes_of(dtype, shape));
    outputs.emplace_back(index, Tensor(data, dtype, shape));
    return data;
  }

  void* allocate_scratch(size_t bytes) override {
    return blocks_.emplace_back(std::unique_ptr<std::byte[]>(new std::byte[bytes])).get();
  }

  int thread_count() const override { return frontend_.thread_count(); }
  void run_tasks(int count, const std::function<void(int)>& task) override {
    frontend_.run_tasks(count, task);
  }

  std::vector<std::pair<size_t, Tensor>> outputs;

 private:
  Host& frontend_;
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
};

}  // namespace

void run_on_host(const Operator& op, Call& call) {
  const DeviceGuard guard(call);
  StagingHost host(call.host);
  Call staged{host, Device::CPU, -1, call.layout, {}, call.attributes, call.output_count};
  staged.more_attributes = call.more_attributes;
  staged.state = call.state;
  for (const Tensor& input : call.inputs) {
    staged.inputs.emplace_back();
    if (!input.present()) continue;
    const size_t bytes = bytes_of(input.dtype(), input.shape());
    void* copy = host.allocate_scratch(bytes);
    if (bytes) copy_bytes(call, copy, input.raw(), bytes);
    staged.inputs.back() = Tensor(copy, input.dtype(), input.shape());
  }
  wait_for_stream(call);

  op.run(staged);

  call.dtype = staged.dtype;
  call.outputs.resize(staged.outputs.size());
  for (const auto& [index, result] : host.outputs) {
    void* output = call.host.allocate_output(index, result.dtype(), result.shape());
    const size_t bytes = bytes_of(result.dtype(), result.shape());
    if (bytes) copy_bytes(call, output, result.raw(), bytes);
    call.outputs[index] = Tensor(output, result.dtype(), result.shape());
  }
}

}  // namespace opregistry
