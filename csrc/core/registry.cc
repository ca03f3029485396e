#include "opregistry/registry.h"

#include <algorithm>

#include "core/plugin.h"

namespace opregistry {
namespace {

// Never destroyed: a host may call an operator from a static destructor of its own.
OperatorTable& table() {
  static auto* operators = new OperatorTable;
  return *operators;
}

size_t version = 0;

void refuse(const std::string& reason) {
  Plugin* plugin = loading_plugin();
  if (!plugin) throw Error(reason);
  if (plugin->failure.empty()) plugin->failure = reason;
}

}  // namespace

size_t registry_version() { return version; }

void register_plugin(Plugin& plugin, bool replace) {
  for (const auto& [key, op] : plugin.waiting) {
    const Operator* other = find_operator(op.framework, op.name);
    OPREGISTRY_CHECK(replace || !other, "There is already an operator ", op.qualified_name(), ".");
  }
  // A session may still hold the operator that is replaced, so it is never freed.
  for (const auto& [key, op] : plugin.waiting) new auto(table().extract(key));
  version += plugin.waiting.size();
  table().merge(plugin.waiting);
}

Operator& register_operator(const std::string& framework, const std::string& name) {
  OperatorTable& operators = loading_plugin() ? loading_plugin()->waiting : table();
  return operators.try_emplace({framework, name}, framework, name).first->second;
}

Schema& declare_schema(const std::string& framework, const std::string& name) {
  Schema& schema = register_operator(framework, name).schema;
  if (schema.declared) refuse(text(framework, "::", name, " already has a schema"));
  schema.declared = true;
  return schema;
}

const Operator* find_operator(const std::string& framework, const std::string& name) {
  if (const auto found = table().find({framework, name}); found != table().end()) {
    return &found->second;
  }
  for (const auto& [key, op] : table()) {
    const auto& aliases = op.schema.aliases;
    if (op.framework == framework && std::count(aliases.begin(), aliases.end(), name)) return &op;
  }
  return nullptr;
}

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> operators;
  for (const auto& [key, op] : table()) operators.push_back(&op);
  return operators;
}

void Operator::add_kernel(Device device, DType dtype, Kernel kernel) {
  if (kernels_.try_emplace({device, dtype}, std::move(kernel)).second) return;
  refuse(text(qualified_name(), " already has that ", name_of(device), " kernel"));
}

std::vector<DType> Operator::dtypes(Device device) const {
  if (schema.computes_on_host && OPREGISTRY_WITH_CUDA) device = Device::CPU;
  if (kernels_.count({device, DType::Undefined})) {
    return schema.dtypes.empty() ? all_dtypes() : schema.dtypes;
  }
  std::vector<DType> registered;
  for (DType dtype : all_dtypes()) {
    if (kernels_.count({device, dtype})) registered.push_back(dtype);
  }
  return registered;
}

const Kernel& Operator::kernel_for(Device device, DType dtype) const {
  auto found = kernels_.find({device, dtype});
  const auto& allowed = schema.dtypes;
  if (found == kernels_.end() &&
      (allowed.empty() || std::count(allowed.begin(), allowed.end(), dtype))) {
    found = kernels_.find({device, DType::Undefined});
  }
  if (found != kernels_.end()) return found->second;
  const std::vector<DType> available = dtypes(device);
  OPREGISTRY_CHECK(!available.empty(), "this build has no ", name_of(device), " kernel for it");
  throw Error(text("there is no kernel for ", dtype, "; the dtypes are ", available));
}

}  // namespace opregistry
