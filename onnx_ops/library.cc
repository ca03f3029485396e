// The entry point that onnxruntime looks for. It offers every core operator in the domain
// opregistry.<framework>, and in the domains that exporters wrote for it.
#include <deque>
#include <map>
#include <mutex>

#include "custom_op.h"

namespace opregistry::ort {
namespace {

// onnxruntime refuses options that have a domain twice, so this entry marks those that have ours.
constexpr char kRegisteredKey[] = "opregistry.registered";

// Sessions keep pointers into this, so it is never freed.
class Domains {
 public:
  Domains() : version(registry_version()) {
    for (const Operator* op : all_operators()) {
      if (is_only_for_exported_files(*op)) continue;
      const std::string domain = "opregistry." + op->framework;
      declare({op->framework, op->name, domain, op->name});
      for (const std::string& alias : op->schema.aliases) {
        declare({op->framework, op->name, domain, alias});
      }
    }
    for (const ExportedNode& node : exported_nodes()) declare(node);
  }

  void add_to(SessionOptions* options) const {
    int registered = 0;
    check(HasSessionConfigEntry(options, kRegisteredKey, &registered));
    if (registered) return;
    for (const auto& [name, domain] : domains_) check(AddCustomOpDomain(options, domain));
    check(AddSessionConfigEntry(options, kRegisteredKey, "1"));
  }

  const size_t version;

 private:
  void declare(const ExportedNode& node) {
    const Binding& binding = bindings_.emplace_back(node);
    const auto entry = domains_.try_emplace(node.domain, nullptr).first;
    if (!entry->second) check(CreateCustomOpDomain(entry->first.c_str(), &entry->second));
    for (Device device : {Device::CPU, Device::CUDA}) {
      for (DType dtype : binding.op.dtypes(device)) {
        const Declaration& declaration = declarations_.emplace_back(binding, device, dtype);
        check(CustomOpDomain_Add(entry->second, &declaration));
        if (!binding.op.schema.declared) break;  // its one declaration takes every dtype
      }
    }
  }

  std::map<std::string, Domain*> domains_;
  std::deque<Binding> bindings_;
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
    static const Domains* domains = nullptr;
    // A plugin may have brought operators since the last call.
    if (!domains || domains->version != registry_version()) domains = new Domains;
    domains->add_to(options);
  });
}

}  // namespace opregistry::ort
