// The entry point that onnxruntime looks for: every core operator, in opregistry.<framework>.
#include <deque>
#include <map>
#include <mutex>

#include "custom_op.h"

namespace opregistry::ort {
namespace {

// Sessions keep pointers into this, so it is never freed.
class Domains {
 public:
  Domains() {
    for (const Operator* op : all_operators()) {
      if (!op->schema.declared) continue;
      declare(*op, op->name);
      for (const std::string& alias : op->schema.aliases) declare(*op, alias);
    }
  }

  void add_to(SessionOptions* options) const {
    for (const auto& [name, domain] : domains_) check(AddCustomOpDomain(options, domain));
  }

 private:
  void declare(const Operator& op, const std::string& node_type) {
    const auto entry = domains_.try_emplace("opregistry." + op.framework, nullptr).first;
    if (!entry->second) check(CreateCustomOpDomain(entry->first.c_str(), &entry->second));
    for (Device device : {Device::CPU, Device::CUDA}) {
      for (DType dtype : op.dtypes(device)) {
        check(CustomOpDomain_Add(entry->second,
                                 &declarations_.emplace_back(op, node_type, device, dtype)));
      }
    }
  }

  std::map<std::string, Domain*> domains_;
  std::deque<Declaration> declarations_;
};

}  // namespace

extern "C" OPREGISTRY_API Status* RegisterCustomOps(SessionOptions* options, const ApiBase* base) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const Api* offered = base->get_api(kApiVersion);
  const auto refuse = [&](const char* reason) {
    return reinterpret_cast<Status* (*)(int, const char*)>(base->get_api(1)[0])(kFail, reason);
  };
  if (!offered) return refuse("opregistry needs onnxruntime 1.18 or later");
  if (!api) api = offered;
  if (api != offered) return refuse("another onnxruntime in this process already uses opregistry");
  return as_status([&] {
    static const Domains* domains = new Domains;
    domains->add_to(options);
  });
}

}  // namespace opregistry::ort
