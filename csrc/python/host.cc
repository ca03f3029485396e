#include "python/host.h"

#include <pthread.h>

#include <optional>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace opregistry::python {
namespace {

bool is_forked_child = false;

// A shorter call on the CPU keeps the GIL, which costs more to take back than the call does.
// On a GPU a call of any size may wait for the stream.
constexpr int64_t kElementsWorthReleasingFor = 4096;
// Such a call also takes this much scratch from the heap, and not through Python.
constexpr size_t kMostOwnScratch = 64 << 10;

}  // namespace

Objects PythonHost::run(const Operator& op, Call& call) {
  int64_t elements = 0;
  for (const Tensor& input : call.inputs) elements += input.count();
  is_short_ = elements <= kElementsWorthReleasingFor && call.device == Device::CPU;
  outputs_.assign(op.schema.outputs.size(), py::none());
  {
    std::optional<py::gil_scoped_release> release;
    // A plugin's node may wait for another thread, which needs the GIL to end its call.
    if (!is_short_ || !op.schema.declared) release.emplace();
    op.run(call);
  }
  outputs_.resize(call.outputs.size(), py::none());
  return std::move(outputs_);
}

void* PythonHost::allocate_output(size_t index, DType dtype, const Shape& shape) {
  const py::gil_scoped_acquire gil;
  if (outputs_.size() <= index) outputs_.resize(index + 1, py::none());
  Buffer buffer = allocate(index, dtype, shape);
  outputs_[index] = std::move(buffer.owner);
  return buffer.address;
}

void* PythonHost::allocate_scratch(size_t bytes) {
  if (is_short_ && bytes <= kMostOwnScratch)
    return own_scratch_.emplace_back(new char[bytes]).get();
  const py::gil_scoped_acquire gil;
  return scratch_.emplace_back(allocate(kScratch, DType::UInt8, {static_cast<int64_t>(bytes)}))
      .address;
}

int PythonHost::thread_count() const {
#ifdef _OPENMP
  return is_forked_child ? 1 : threads_ > 0 ? threads_ : omp_get_max_threads();
#else
  return 1;
#endif
}

// Always the full team: changing its size makes libgomp stop and start threads.
void PythonHost::run_tasks(int count, const std::function<void(int)>& task) {
#ifdef _OPENMP
#pragma omp parallel for num_threads(thread_count()) schedule(static, 1)
#endif
  for (int i = 0; i < count; ++i) task(i);
}

void keep_forked_children_serial() {
  pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
}

}  // namespace opregistry::python
