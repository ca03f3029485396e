// mshadow's functions on whole tensors: memory, copies, softmax, sorting and random numbers.
#pragma once

#include "mshadow/reductions.h"
#include "mshadow/tensor.h"
#include "opregistry/standard_library.h"

namespace mshadow {

template <class xpu>
constexpr opregistry::Device kDeviceOf = expr::ExecutorOf<xpu>::kDevice;

namespace detail {

// What AllocSpace gave and FreeSpace has not taken back.
struct Allocations {
  static Allocations& all() {
    static auto* allocations = new Allocations;
    return *allocations;
  }

  std::mutex mutex;
  std::map<const void*, std::shared_ptr<void>> blocks;
};

}  // namespace detail

template <class xpu, int kRank, class T>
void AllocSpace(Tensor<xpu, kRank, T>* tensor, bool /*pads rows*/ = false) {
  opregistry::LastingMemory memory(kDeviceOf<xpu>);
  tensor->dptr_ = static_cast<T*>(memory.allocate_scratch(tensor->shape_.Size() * sizeof(T) + 1));
  tensor->stride_ = tensor->size(kRank - 1);
  const std::lock_guard lock(detail::Allocations::all().mutex);
  detail::Allocations::all().blocks[tensor->dptr_] = memory.block();
}

template <class xpu, int kRank, class T>
void FreeSpace(Tensor<xpu, kRank, T>* tensor) {
  const std::lock_guard lock(detail::Allocations::all().mutex);
  detail::Allocations::all().blocks.erase(std::exchange(tensor->dptr_, nullptr));
}

template <class xpu, class T, int kRank>
Tensor<xpu, kRank, T> NewTensor(const Shape<kRank>& shape, T value, bool /*pads rows*/ = false,
                                Stream<xpu>* stream = nullptr) {
  Tensor<xpu, kRank, T> tensor(nullptr, shape, stream);
  AllocSpace(&tensor);
  return tensor = value;
}

template <class To, class From, int kRank, class T>
void Copy(Tensor<To, kRank, T> to, const Tensor<From, kRank, T>& from, void* /*stream*/ = nullptr) {
  CHECK(to.shape_ == from.shape_) << "Copy got " << to.shape_ << " and " << from.shape_;
  const bool is_dense = to.CheckContiguous() && from.CheckContiguous();
  const int64_t count = to.shape_.Size(), run = is_dense ? count : to.size(kRank - 1);
  const bool waits = To::kDevCPU && !From::kDevCPU;
  for (int64_t i = 0; i < count; i += run) {
    if (To::kDevCPU && From::kDevCPU)
      std::memmove(&to.reference(i), &from.reference(i), run * sizeof(T));
    else opregistry::copy_in_call(&to.reference(i), &from.reference(i), run * sizeof(T), waits);
  }
}

// A tensor that owns its memory.
template <class xpu, int kRank, class T = float>
class TensorContainer : public Tensor<xpu, kRank, T> {
  using View = Tensor<xpu, kRank, T>;

 public:
  explicit TensorContainer(bool /*pads rows*/ = false) {}
  explicit TensorContainer(const Shape<kRank>& shape) { Resize(shape); }
  TensorContainer(const Shape<kRank>& shape, T value) { Resize(shape, value); }
  TensorContainer(const TensorContainer& other) : View() { *this = other; }

  TensorContainer& operator=(const TensorContainer& other) {
    Resize(other.shape_);
    return Copy(*this, other), *this;
  }
  template <class E>
  View& operator=(const E& source) {
    return this->fill_from(source), *this;
  }

  void Resize(const Shape<kRank>& shape) {
    void* data = memory_.allocate_scratch(shape.Size() * sizeof(T));
    View::operator=(View(static_cast<T*>(data), shape, this->stream_));
  }
  void Resize(const Shape<kRank>& shape, T value) { Resize(shape), this->fill_from(value); }
  void set_pad(bool) {}
  void Release() {
    memory_ = opregistry::LastingMemory(kDeviceOf<xpu>);
    View::operator=(View());
  }

 private:
  opregistry::LastingMemory memory_{kDeviceOf<xpu>};
};

namespace detail {

// Along axis 1, for one position of the other axes.
template <class View>
struct SoftmaxAt {
  View out, in;
  int64_t size, inner;

  OPREGISTRY_BOTH void operator()(int64_t i) const {
    using Real = opregistry::Wide<typename View::Element>;
    const int64_t first = i / inner * size * inner + i % inner, end = first + size * inner;
    Real most = in.at(first), total = 0;
    for (int64_t at = first; at < end; at += inner)
      most = Real(in.at(at)) > most ? Real(in.at(at)) : most;
    for (int64_t at = first; at < end; at += inner) total += std::exp(Real(in.at(at)) - most);
    for (int64_t at = first; at < end; at += inner)
      out.reference(at) = std::exp(Real(in.at(at)) - most) / total;
  }
};

template <class View, class Labels>
struct SoftmaxGradientAt {
  View out, in;
  Labels labels;
  int64_t size, inner;
  bool ignores;
  int ignored;

  OPREGISTRY_BOTH void operator()(int64_t i) const {
    using T = typename View::Element;
    const int label = int(labels.at(i / inner / size * inner + i % inner));
    out.reference(i) =
        ignores && label == ignored ? T(0) : T(in.at(i) - T(i / inner % size == label));
  }
};

}  // namespace detail

template <class xpu, int kRank, class T>
void Softmax(Tensor<xpu, kRank, T> out, const Tensor<xpu, kRank, T>& in) {
  expr::common_shape(out, in);
  const int64_t size = in.size(kRank > 1), inner = in.shape_.ProdShape(2, kRank);
  for_each_index(expr::ExecutorOf<xpu>(opregistry::running_host()),
                 size ? in.shape_.Size() / size : 0, 16 * size,
                 detail::SoftmaxAt<decltype(out)>{out, in, size, inner});
}

template <class xpu, int kRank, class T, class... Ignored>
void SoftmaxGrad(Tensor<xpu, kRank, T> out, const Tensor<xpu, kRank, T>& in,
                 const Tensor<xpu, kRank - 1, T>& labels, Ignored... ignored) {
  expr::common_shape(out, in);
  for_each_index(expr::ExecutorOf<xpu>(opregistry::running_host()), in.shape_.Size(), 4,
                 detail::SoftmaxGradientAt<decltype(out), Tensor<xpu, kRank - 1, T>>{
                     out, in, labels, in.size(1), in.shape_.ProdShape(2, kRank),
                     sizeof...(ignored) > 0, (int(ignored) + ... + 0)});
}

// It is stable, and runs on the host.
template <class xpu, class Key, class Value, class... Ignored>
void SortByKey(Tensor<xpu, 1, Key> keys, Tensor<xpu, 1, Value> values, bool ascends = true,
               Ignored...) {
  CHECK(keys.shape_ == values.shape_) << "SortByKey needs a value for each key";
  TensorContainer<cpu, 1, Key> old_keys(keys.shape_), new_keys(keys.shape_);
  TensorContainer<cpu, 1, Value> old_values(keys.shape_), new_values(keys.shape_);
  Copy(old_keys, keys), Copy(old_values, values);
  std::vector<int64_t> order(keys.size(0));
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return ascends ? old_keys[a] < old_keys[b] : old_keys[a] > old_keys[b];
  });
  for (size_t i = 0; i < order.size(); ++i)
    new_keys[i] = old_keys[order[i]], new_values[i] = old_values[order[i]];
  Copy(keys, new_keys), Copy(values, new_values);
}

// It draws on the host, and not MXNet's sequence of numbers.
template <class xpu, class T = float>
class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  void Seed(unsigned seed) { engine_.seed(seed); }
  void set_stream(Stream<xpu>*) {}
  std::mt19937& GetRndEngine() { return engine_; }
  unsigned GetRandInt() { return engine_(); }

  template <int kRank>
  void SampleUniform(Tensor<xpu, kRank, T>* out, double low = 0, double high = 1) {
    draw(*out, std::uniform_real_distribution<opregistry::Wide<T>>(low, high));
  }
  template <int kRank>
  void SampleGaussian(Tensor<xpu, kRank, T>* out, double mean = 0, double deviation = 1) {
    draw(*out, std::normal_distribution<opregistry::Wide<T>>(mean, deviation));
  }
  template <int kRank>
  auto uniform(Shape<kRank> shape) {
    auto out = temporary(shape);
    return SampleUniform(&out), expr::F<op::identity>(out);
  }
  template <int kRank>
  auto gaussian(Shape<kRank> shape) {
    auto out = temporary(shape);
    return SampleGaussian(&out), expr::F<op::identity>(out);
  }

 private:
  template <int kRank>
  static Tensor<xpu, kRank, T> temporary(Shape<kRank> shape) {
    return {static_cast<T*>(opregistry::workspace_on(kDeviceOf<xpu>, shape.Size() * sizeof(T))),
            shape};
  }

  template <int kRank, class Distribution>
  void draw(Tensor<xpu, kRank, T> out, Distribution distribution) {
    TensorContainer<cpu, kRank, T> values(out.shape_);
    std::generate_n(values.dptr_, out.shape_.Size(), [&] { return T(distribution(engine_)); });
    Copy(out, values);
  }

  std::mt19937 engine_;
};

}  // namespace mshadow
