#include "python/run.h"

#include <pthread.h>
#include <pybind11/numpy.h>
#include <sys/mman.h>

#include <memory>
#include <optional>

#include "opregistry/blas.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace opregistry::python {
namespace {

bool is_forked_child = false;

// A shorter call keeps the GIL, which costs more to take back than the call does.
constexpr int64_t kElementsWorthReleasingFor = 4096;
// Such a call also takes this much scratch from the heap, and not through Python.
constexpr size_t kMostOwnScratch = 64 << 10;

void* address_of(py::handle buffer) {
  if (py::isinstance<py::array>(buffer)) {
    return const_cast<void*>(py::reinterpret_borrow<py::array>(buffer).data());
  }
  static const py::handle data_ptr = PyUnicode_InternFromString("data_ptr");
  return reinterpret_cast<void*>(buffer.attr(data_ptr)().cast<uintptr_t>());
}

// An output this large is fresh from the system, and faulting it in by small pages would take
// longer than the kernel. NumPy asks for the same.
void prefer_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20, kLeastBytes = 32 << 20;
  if (bytes < kLeastBytes) return;
  const size_t head = -reinterpret_cast<uintptr_t>(address) % kHugePage;
  madvise(static_cast<char*>(address) + head, (bytes - head) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

class PythonHost final : public Host, public Blas {
 public:
  PythonHost(py::handle allocate, py::handle given, uintptr_t stream, int threads,
             py::handle multiply)
      : allocate_(allocate), multiply_(multiply), stream_(stream), threads_(threads) {
    for (py::handle index : given) given_.push_back(index.cast<size_t>());
  }

  void* allocate_output(size_t index, DType dtype, const Shape& shape) override {
    const py::gil_scoped_acquire gil;
    if (outputs_.size() <= index) outputs_.resize(index + 1);
    outputs_[index] = allocate(dtype, shape, index);
    void* address = address_of(outputs_[index]);
    if (on_cpu && !output_is_given(index))
      prefer_huge_pages(address, element_count(shape) * size_of(dtype));
    return address;
  }

  bool output_is_given(size_t index) const override {
    return std::count(given_.begin(), given_.end(), index);
  }

  void* allocate_scratch(size_t bytes) override {
    if (on_cpu && is_short && bytes <= kMostOwnScratch)
      return own_scratch_.emplace_back(new char[bytes]).get();
    const py::gil_scoped_acquire gil;
    scratch_.push_back(allocate(DType::UInt8, {static_cast<int64_t>(bytes)}, -1));
    void* address = address_of(scratch_.back());
    scratch_spans_.emplace_back(reinterpret_cast<uintptr_t>(address), bytes);
    return address;
  }

  bool multiply(const MatrixProduct& product) override {
    if (multiply_.is_none()) return false;
    const py::gil_scoped_acquire gil;
    const py::object a = in_scratch(product, product.a, product.rows, product.depth);
    const py::object b = in_scratch(product, product.b, product.depth, product.columns);
    const py::object out = in_scratch(product, product.out, product.rows, product.columns);
    if (!a || !b || !out) return false;
    multiply_(static_cast<int>(product.dtype), product.add, a, b, out);
    return true;
  }

  CUstream_st* stream() const override { return reinterpret_cast<CUstream_st*>(stream_); }

#ifdef _OPENMP
  int thread_count() const override {
    return is_forked_child ? 1 : threads_ > 0 ? threads_ : omp_get_max_threads();
  }

  // Always the full team: changing its size makes libgomp stop and start threads.
  void run_tasks(int count, const std::function<void(int)>& task) override {
#pragma omp parallel for num_threads(thread_count()) schedule(static, 1)
    for (int i = 0; i < count; ++i) task(i);
  }
#endif

  bool on_cpu = false, is_short = false;

  py::list outputs(size_t count) {
    outputs_.resize(count);
    py::list list(count);
    for (size_t i = 0; i < count; ++i) list[i] = outputs_[i] ? outputs_[i] : py::none();
    return list;
  }

 private:
  py::object allocate(DType dtype, const Shape& shape, int64_t index) const {
    py::tuple sizes(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) sizes[i] = shape[i];
    return allocate_(static_cast<int>(dtype), sizes, index);
  }

  py::object in_scratch(const MatrixProduct& product, const Matrices& matrices, int64_t rows,
                        int64_t columns) const {
    for (size_t i = 0; i < scratch_.size(); ++i) {
      const size_t offset = reinterpret_cast<uintptr_t>(matrices.data) - scratch_spans_[i].first;
      if (offset >= scratch_spans_[i].second) continue;
      return py::make_tuple(
          scratch_[i], py::make_tuple(product.batch, rows, columns),
          py::make_tuple(matrices.batch_stride, matrices.row_stride, matrices.column_stride),
          offset / size_of(product.dtype));
    }
    return {};
  }

  py::handle allocate_, multiply_;
  uintptr_t stream_;
  int threads_;
  std::vector<size_t> given_;
  std::vector<py::object> outputs_, scratch_;
  std::vector<std::pair<uintptr_t, size_t>> scratch_spans_;
  std::vector<std::unique_ptr<char[]>> own_scratch_;
};

Tensor to_tensor(py::handle input) {
  if (input.is_none()) return {};
  const auto fields = py::reinterpret_borrow<py::tuple>(input);
  const py::tuple sizes = fields[2];
  Shape shape(sizes.size());
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = sizes[i].cast<int64_t>();
  return {address_of(fields[0]), DType(fields[1].cast<int>()), std::move(shape)};
}

}  // namespace

py::list run(const Operator& op, const py::list& inputs, const py::dict& attributes,
             const py::object& allocate, const py::tuple& given, bool channels_last, int device,
             uintptr_t stream, int threads, const py::object& multiply) {
  PythonHost host(allocate, given, stream, threads, multiply);
  Call call{host, device < 0 ? Device::CPU : Device::CUDA, device,
            channels_last ? Layout::ChannelsLast : Layout::RowMajor};
  host.on_cpu = device < 0;
  call.attributes = to_attributes(op, attributes);
  call.inputs.reserve(inputs.size());
  int64_t elements = 0;
  for (py::handle input : inputs) elements += call.inputs.emplace_back(to_tensor(input)).count();
  {
    std::optional<py::gil_scoped_release> release;
    host.is_short = elements <= kElementsWorthReleasingFor;
    // A plugin's node may wait for another thread, which needs the GIL to end its call.
    if (!host.is_short || !op.schema.declared) release.emplace();
    op.run(call);
  }
  return host.outputs(call.outputs.size());
}

void keep_forked_children_serial() {
  pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
}

}  // namespace opregistry::python
