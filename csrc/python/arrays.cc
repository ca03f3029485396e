#include "python/arrays.h"

#include <pybind11/numpy.h>

namespace opregistry::python {
namespace {

struct NumPy {
  Objects dtypes;
  py::dict codes;
  py::object ndarray, empty;
};
// Never destroyed, as the interpreter may be gone by then.
const NumPy* numpy = nullptr;

// Undefined if the core cannot read the object as it is.
DType dense_dtype(py::handle object) {
  if (!numpy || !py::type::handle_of(object).is(numpy->ndarray)) return DType::Undefined;
  constexpr int kAligned = 0x100, kDense = py::array::c_style | kAligned;
  const auto array = py::reinterpret_borrow<py::array>(object);
  PyObject* code = PyDict_GetItem(numpy->codes.ptr(), array.dtype().ptr());
  return code && (array.flags() & kDense) == kDense ? DType(PyLong_AsLong(code)) : DType::Undefined;
}

class ArrayHost final : public PythonHost {
 public:
  explicit ArrayHost(py::handle empty) : PythonHost(0), empty_(empty) {}

 private:
  Buffer allocate(size_t, DType dtype, const Shape& shape) override {
    py::array array = invoke(empty_, to_tuple(shape), numpy->dtypes[static_cast<size_t>(dtype)]);
    return {array, array.mutable_data(), static_cast<size_t>(array.nbytes())};
  }

  py::handle empty_;
};

}  // namespace

void use_numpy(const py::dict& dtypes) {
  const py::module_ module = py::module_::import("numpy");
  py::dict codes;
  for (const auto& [code, dtype] : dtypes) codes[dtype] = code;
  numpy = new NumPy{by_number(dtypes), codes, module.attr("ndarray"), module.attr("empty")};
}

bool are_dense_arrays(const Objects& inputs) {
  return numpy && std::all_of(inputs.begin(), inputs.end(), [](py::handle input) {
           return input.is_none() || dense_dtype(input) != DType::Undefined;
         });
}

Objects run_on_arrays(const Operator& op, const Objects& inputs, Attributes attributes,
                      py::handle empty, Layout layout) {
  if (!are_dense_arrays(inputs)) throw py::type_error("the inputs must be dense arrays");
  ArrayHost host(empty ? empty : py::handle(numpy->empty));
  Call call{host, Device::CPU, -1, layout, {}, std::move(attributes)};
  call.inputs.reserve(std::max(inputs.size(), op.schema.inputs.size()));
  for (py::handle input : inputs) {
    Tensor& tensor = call.inputs.emplace_back();
    if (input.is_none()) continue;
    const auto array = py::reinterpret_borrow<py::array>(input);
    tensor = {array.data(), dense_dtype(input), Shape(array.shape(), array.shape() + array.ndim())};
  }
  return host.run(op, call);
}

}  // namespace opregistry::python
