#include "python/tensors.h"

#include <sys/mman.h>

#include "opregistry/blas.h"
#include "python/dlpack.h"

namespace opregistry::python {
namespace {

struct Torch {
  Objects dtypes;
  py::object refuse, multiply, empty_on_cpu, current_stream;
  const dlpack::ExchangeApi* exchange;
  py::object module = py::module_::import("torch");
  py::object tensor = module.attr("Tensor"), parameter = module.attr("nn").attr("Parameter");
  py::object is_neg = tensor.attr("is_neg"), threads = module.attr("get_num_threads");
  py::object storage_offset = tensor.attr("storage_offset");
};
// Never destroyed, as the interpreter may be gone by then.
const Torch* torch = nullptr;

bool is_empty(const dlpack::View& view) {
  return std::count(view.shape, view.shape + view.rank, 0);
}

// Torch lends a tensor whose storage has no memory too. Its address is then only its offset.
bool has_null_storage(py::handle tensor, const dlpack::View& view) {
  constexpr uintptr_t kBeyondAnyOffset = uintptr_t{1} << 40;
  const uintptr_t address = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  if (address >= kBeyondAnyOffset || is_empty(view)) return false;
  return !view.data ||
         address == invoke(torch->storage_offset, tensor).cast<uintptr_t>() * (view.bits / 8);
}

// Nothing for a tensor with no strided memory, such as a sparse or a meta one.
std::optional<dlpack::View> view_of(py::handle tensor) {
  dlpack::View view;
  if (torch->exchange->view(tensor.ptr(), &view) == 0)
    return has_null_storage(tensor, view) ? std::nullopt : std::optional(view);
  PyErr_Clear();
  return std::nullopt;
}

DType dtype_in(const dlpack::View& view) {
  using namespace dlpack;
  static constexpr std::tuple<TypeCode, int, DType> kTypes[] = {
      {kFloat, 32, DType::Float32},   {kFloat, 16, DType::Float16}, {kFloat, 64, DType::Float64},
      {kBFloat, 16, DType::BFloat16}, {kInt, 32, DType::Int32},     {kInt, 64, DType::Int64},
      {kInt, 16, DType::Int16},       {kInt, 8, DType::Int8},       {kUInt, 8, DType::UInt8},
      {kUInt, 16, DType::UInt16},     {kBool, 8, DType::Bool}};
  for (const auto& [code, bits, dtype] : kTypes) {
    if (view.code == code && view.bits == bits && view.lanes == 1) return dtype;
  }
  return DType::Undefined;
}

// The axis that is `step` places from the innermost in memory.
int axis_at(int step, int rank, Layout layout) {
  constexpr int kChannelsLast[] = {1, 3, 2, 0};
  return layout == Layout::ChannelsLast ? kChannelsLast[step] : rank - 1 - step;
}

// As Tensor.is_contiguous.
bool is_dense(const dlpack::View& view, Layout layout) {
  if (is_empty(view)) return true;
  int64_t expected = 1;
  for (int step = 0; step < view.rank; ++step) {
    const int axis = axis_at(step, view.rank, layout);
    if (view.shape[axis] != 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

py::tuple dense_strides(const Shape& shape, Layout layout) {
  py::tuple strides(shape.size());
  uint64_t stride = 1;  // may wrap around in a tensor with no elements
  for (size_t step = 0; step < shape.size(); ++step) {
    const int axis = axis_at(step, shape.size(), layout);
    PyTuple_SET_ITEM(strides.ptr(), axis, py::int_(stride).release().ptr());
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_image(const std::vector<Port>& ports, size_t index, size_t rank) {
  return rank == 4 && index < ports.size() && ports[index].is_image;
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

class TorchHost final : public PythonHost, public Blas {
 public:
  TorchHost(const Operator& op, const Objects& out)
      : PythonHost(invoke(torch->threads).cast<int>()), op_(op), out_(out) {}

  // Sets the call's device, layout and inputs. It copies the tensors that are not dense.
  void describe(const Objects& inputs, Call& call) {
    std::vector<std::optional<dlpack::View>> views(inputs.size());
    const dlpack::View* first = nullptr;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].is_none()) continue;
      const auto& view = views[i] = view_of(inputs[i]);
      if (!view || dtype_in(*view) == DType::Undefined) refuse(inputs);
      if (!first) {
        first = &*view;
        if (view->device_type != dlpack::kCpu) enter_gpu(inputs, i, *view, call);
      }
      if (view->device_type != first->device_type || view->device_index != first->device_index)
        refuse(inputs);
      if (is_image(op_.schema.inputs, i, view->rank) && !is_dense(*view, Layout::RowMajor) &&
          is_dense(*view, Layout::ChannelsLast))
        layout_ = Layout::ChannelsLast;
    }
    call.layout = layout_;
    call.inputs.reserve(std::max(inputs.size(), op_.schema.inputs.size()));
    for (size_t i = 0; i < inputs.size(); ++i)
      call.inputs.push_back(views[i] ? dense_input(i, inputs[i], *views[i]) : Tensor());
  }

  bool output_is_given(size_t index) const override {
    return index < out_.size() && !out_[index].is_none();
  }

  CUstream_st* stream() const override { return stream_; }

  bool multiply(const MatrixProduct& product) override {
    if (torch->multiply.is_none()) return false;
    const py::gil_scoped_acquire gil;
    const py::object a = in_scratch(product, product.a, product.rows, product.depth);
    const py::object b = in_scratch(product, product.b, product.depth, product.columns);
    const py::object out = in_scratch(product, product.out, product.rows, product.columns);
    if (!a || !b || !out) return false;
    torch->multiply(static_cast<int>(product.dtype), product.add, a, b, out);
    return true;
  }

 private:
  [[noreturn]] void refuse(const Objects& inputs) const {
    torch->refuse(&op_, inputs);
    throw Unsupported(
        text(op_.qualified_name(), ": an input has no memory that a kernel can read"));
  }

  void enter_gpu(const Objects& inputs, size_t index, const dlpack::View& view, Call& call) {
    if (view.device_type != dlpack::kCuda || op_.dtypes(Device::CUDA).empty()) refuse(inputs);
    call.device = Device::CUDA;
    call.device_index = view.device_index;
    on_gpu_ = inputs[index];
    const py::object stream = invoke(torch->current_stream, py::int_(view.device_index));
    stream_ = reinterpret_cast<CUstream_st*>(stream.cast<uintptr_t>());
  }

  Tensor dense_input(size_t index, py::handle tensor, dlpack::View view) {
    const Layout layout =
        is_image(op_.schema.inputs, index, view.rank) ? layout_ : Layout::RowMajor;
    // Torch has tensors that are only marked as negated.
    if (!is_dense(view, layout) || is_true(invoke(torch->is_neg, tensor))) {
      const py::object format =
          torch->module.attr(layout == Layout::RowMajor ? "contiguous_format" : "channels_last");
      view = view_of(copies_.emplace_back(tensor.attr("clone")(py::arg("memory_format") = format)))
                 .value();
    }
    return {view.data + view.byte_offset, dtype_in(view),
            Shape(view.shape, view.shape + view.rank)};
  }

  Buffer allocate(size_t index, DType dtype, const Shape& shape) override {
    const py::object tensor = output_is_given(index) ? out_[index] : empty(index, dtype, shape);
    const dlpack::View view = view_of(tensor).value();
    const Buffer buffer = {tensor, view.data + view.byte_offset,
                           element_count(shape) * size_of(dtype)};
    if (!on_gpu_ && index != kScratch && !output_is_given(index))
      prefer_huge_pages(buffer.address, buffer.bytes);
    return buffer;
  }

  py::object empty(size_t index, DType dtype, const Shape& shape) const {
    const Layout layout =
        is_image(op_.schema.outputs, index, shape.size()) ? layout_ : Layout::RowMajor;
    const py::tuple sizes = to_tuple(shape), strides = dense_strides(shape, layout);
    const py::handle type = torch->dtypes[static_cast<size_t>(dtype)];
    if (!on_gpu_) return invoke(torch->empty_on_cpu, sizes, strides, type);
    return on_gpu_.attr("new_empty_strided")(sizes, strides, py::arg("dtype") = type);
  }

  py::object in_scratch(const MatrixProduct& product, const Matrices& matrices, int64_t rows,
                        int64_t columns) const {
    for (const Buffer& buffer : scratch_) {
      const size_t offset =
          reinterpret_cast<uintptr_t>(matrices.data) - reinterpret_cast<uintptr_t>(buffer.address);
      if (offset >= buffer.bytes) continue;
      return py::make_tuple(
          buffer.owner, to_tuple({product.batch, rows, columns}),
          to_tuple({matrices.batch_stride, matrices.row_stride, matrices.column_stride}),
          offset / size_of(product.dtype));
    }
    return {};
  }

  const Operator& op_;
  const Objects& out_;
  Objects copies_;
  Layout layout_ = Layout::RowMajor;
  py::handle on_gpu_;  // an input, if the call is on a GPU
  CUstream_st* stream_ = nullptr;
};

}  // namespace

void use_torch(const py::object& internals, const py::capsule& exchange, const py::dict& dtypes,
               const py::object& refuse, const py::object& multiply) {
  const auto* table = exchange.get_pointer<dlpack::ExchangeApi>();
  OPREGISTRY_CHECK(table->major == 1 && table->view, "This PyTorch lends its tensors by DLPack ",
                   table->major, ", and the core reads only DLPack 1.");
  torch = new Torch{by_number(dtypes),
                    refuse,
                    multiply,
                    internals.attr("empty_on_cpu"),
                    internals.attr("current_stream"),
                    table};
}

bool have_plain_types(const Objects& inputs) {
  return torch && std::all_of(inputs.begin(), inputs.end(), [](py::handle input) {
           const py::handle type = py::type::handle_of(input);
           return input.is_none() || type.is(torch->tensor) || type.is(torch->parameter);
         });
}

bool have_memory(const Objects& inputs) {
  return std::all_of(inputs.begin(), inputs.end(),
                     [](py::handle input) { return input.is_none() || view_of(input); });
}

Objects run_on_tensors(const Operator& op, const Objects& inputs, Attributes attributes,
                       const Objects& out) {
  TorchHost host(op, out);
  Call call{host};
  call.attributes = std::move(attributes);
  host.describe(inputs, call);
  return host.run(op, call);
}

}  // namespace opregistry::python
