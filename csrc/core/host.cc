#include "opregistry/host.h"

#include <exception>

namespace opregistry {
namespace {

// Below this many elements, waking a thread costs more than it saves.
constexpr double kElementsPerWorker = 16384;

}  // namespace

const char* name_of(Device device) { return device == Device::CPU ? "cpu" : "cuda"; }

int Cpu::workers(int64_t count, int64_t cost) const {
  const double worthwhile = std::min<double>(count, double(count) * cost / kElementsPerWorker);
  return worthwhile < 2 ? 1 : static_cast<int>(std::min<double>(worthwhile, host_->thread_count()));
}

void Cpu::parallel_for(int64_t count, int64_t cost,
                       const std::function<void(int64_t, int64_t, int)>& body) const {
  const int parts = workers(count, cost);
  if (parts == 1) {
    if (count > 0) body(0, count, 0);
    return;
  }
  std::vector<std::exception_ptr> failures(parts);
  host_->run_tasks(parts, [&](int worker) {
    try {
      body(count * worker / parts, count * (worker + 1) / parts, worker);
    } catch (...) {
      failures[worker] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace opregistry
