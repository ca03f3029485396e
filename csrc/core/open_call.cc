#include "core/open_call.h"

#include "core/device.h"
#include "kernels/matmul/matmul.h"
#include "opregistry/node_state.h"
#include "opregistry/plugin.h"

namespace opregistry {
namespace {

thread_local OpenCall* running = nullptr;

// One for each plugin with CUDA code. It grows only while a plugin loads.
std::vector<const char* (*)()>& launch_watchers() {
  static auto* watchers = new std::vector<const char* (*)()>;
  return *watchers;
}

const char* take_launch_failure() {
  const char* failure = nullptr;
  for (const auto watcher : launch_watchers()) {
    if (const char* message = watcher()) failure = message;
  }
  return failure;
}

}  // namespace

void* OwningHost::allocate_scratch(size_t bytes) {
  return blocks_.emplace_back(allocate_on(device_, bytes)).get();
}

void* LastingMemory::allocate_scratch(size_t bytes) {
  if (bytes <= bytes_) return block_.get();
  block_ = allocate_on(device_, bytes);
  bytes_ = bytes;
  fill_bytes(device_, running_host().stream(), block_.get(), 0, bytes);
  return block_.get();
}

void* OpenCall::Memory::allocate_scratch(size_t bytes) {
  void* data = source.allocate_scratch(bytes);
  fill_bytes(device_, stream_, data, filling_, bytes);
  return data;
}

bool OpenCall::Memory::multiply(const MatrixProduct& product) {
  return device_ == Device::CUDA && multiply_with_cublas(stream_, product);
}

OpenCall::OpenCall(const Call& outer, NodeState* state, CUstream_st* stream, int filling)
    : on_device_(outer.host, outer.host, outer.device, stream, filling),
      on_host_(heap_, outer.host, Device::CPU, stream, filling),
      outer_(running),
      call{on_device_,       outer.device,       outer.device_index,    outer.layout, outer.inputs,
           outer.attributes, outer.output_count, outer.more_attributes, state,        outer.dtype} {
  running = this;
}

OpenCall::~OpenCall() { running = outer_; }

OpenCall& OpenCall::innermost() {
  OPREGISTRY_CHECK(running, "a tensor was made outside any operator");
  return *running;
}

OpenCall::Memory& OpenCall::memory_on(Device device) {
  OPREGISTRY_CHECK(device == call.device || device == Device::CPU, "it needs CUDA tensors");
  return device == call.device ? on_device_ : on_host_;
}

void OpenCall::run(const Operator& op, const Kernel& kernel) {
  const bool on_gpu = call.device == Device::CUDA;
  if (on_gpu) take_launch_failure();  // of an earlier call, which threw
  guarding([&] {
    call.outputs.assign(call.output_count ? call.output_count : op.output_count(call.attributes),
                        Tensor::temporary(call.host));
    kernel(call);
  });
  check_launches(call);
  const char* failure = on_gpu ? take_launch_failure() : nullptr;
  OPREGISTRY_CHECK(!failure, "CUDA failed: ", failure);
}

Call& running_call() { return OpenCall::innermost().call; }

Host& running_host() {
  static OwningHost serial(Device::CPU);
  return running ? running->call.host : serial;
}

Tensor temporary_on(Device device) {
  return Tensor::temporary(OpenCall::innermost().memory_on(device));
}

void* scratch_on(Device device, size_t bytes) {
  return OpenCall::innermost().memory_on(device).allocate_scratch(std::max<size_t>(bytes, 1));
}

void* workspace_on(Device device, size_t bytes) {
  Host& source = OpenCall::innermost().memory_on(device).source;
  return source.allocate_scratch(std::max<size_t>(bytes, 1));
}

void copy_in_call(void* to, const void* from, size_t bytes, bool to_host) {
  const Call& call = running_call();
  if (bytes && to != from) copy_bytes(call, to, from, bytes);
  if (to_host && call.device == Device::CUDA) wait_for_stream(call);
}

Tensor copy_on(Device device, const Tensor& tensor) {
  if (!tensor.has_data()) return {};
  Tensor copy = temporary_on(device);
  copy.resize(tensor.shape());
  copy_in_call(copy.allocate(tensor.dtype()), tensor.raw(), byte_count(tensor),
               device == Device::CPU);
  return copy;
}

void multiply_on(Device device, const MatrixProduct& product) {
  Host& host = OpenCall::innermost().memory_on(device);
#if OPREGISTRY_WITH_CUDA
  if (device == Device::CUDA) return kernels::multiply(Cuda(host), product);
#endif
  kernels::multiply(Cpu(host), product);
}

std::shared_ptr<void>* kept_instance(const void* key) {
  NodeState* state = running ? running->call.state : nullptr;
  return state ? &state->instances[key] : nullptr;
}

std::shared_ptr<NodeState> node_state_named(const std::string& name) {
  static auto* states = new std::map<std::string, std::weak_ptr<NodeState>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (std::shared_ptr<NodeState> state = (*states)[name].lock()) return state;
  for (auto each = states->begin(); each != states->end();)
    each = each->second.expired() ? states->erase(each) : std::next(each);
  auto state = std::make_shared<NodeState>();
  return (*states)[name] = state, state;
}

std::vector<size_t> port_lengths(const std::vector<std::string>& ports, size_t count,
                                 const Attribute* given) {
  const auto is_list = [](const std::string& port) { return port.find('*') != port.npos; };
  std::vector<size_t> lengths(ports.size());
  size_t left = count;
  if (given) {
    const Ints numbers = std::get<Ints>(convert(kListLengths, *given, AttributeType::Ints));
    for (size_t i = 0; i < std::min(ports.size(), numbers.size()); ++i)
      left -= lengths[i] = std::min<size_t>(numbers[i] < 0 ? 1 : numbers[i], left);
  } else {
    OPREGISTRY_CHECK(std::count_if(ports.begin(), ports.end(), is_list) <= 1,
                     "it takes several lists of tensors, so each must be given as a list");
    for (size_t i = 0; i < ports.size(); ++i) {
      const size_t later = std::min(ports.size() - 1 - i, left);
      left -= lengths[i] = is_list(ports[i]) ? left - later : std::min<size_t>(left, 1);
    }
  }
  OPREGISTRY_CHECK(left == 0, "it has the ports ", ports, ", but got ", count, " tensors");
  return lengths;
}

}  // namespace opregistry

void opregistry_watch_launches(const char* (*last_failure)()) {
  auto& watchers = opregistry::launch_watchers();
  if (watchers.empty() || watchers.back() != last_failure) watchers.push_back(last_failure);
}
