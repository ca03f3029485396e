// Runs an operator on memory that Python objects own.
#pragma once

#include <memory>

#include "python/convert.h"

namespace opregistry::python {

class PythonHost : public Host {
 public:
  // 0 threads takes OpenMP's default.
  explicit PythonHost(int threads) : threads_(threads) {}

  // Releases the GIL, unless the call is short.
  Objects run(const Operator& op, Call& call);

  void* allocate_output(size_t index, DType dtype, const Shape& shape) override;
  void* allocate_scratch(size_t bytes) override;
  int thread_count() const override;
  void run_tasks(int count, const std::function<void(int)>& task) override;

 protected:
  struct Buffer {
    py::object owner;
    void* address;
    size_t bytes;
  };
  static constexpr size_t kScratch = SIZE_MAX;

  // `index` is an output's, or kScratch. The GIL is held.
  virtual Buffer allocate(size_t index, DType dtype, const Shape& shape) = 0;

  std::vector<Buffer> scratch_;

 private:
  int threads_;
  bool is_short_ = false;
  Objects outputs_;
  std::vector<std::unique_ptr<char[]>> own_scratch_;
};

// OpenMP's threads do not survive a fork, and waiting for them would hang the child.
void keep_forked_children_serial();

}  // namespace opregistry::python
