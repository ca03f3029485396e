#include "opregistry/registry.h"

#include <algorithm>

namespace opregistry {
namespace {

// Never destroyed: a host may call an operator from a static destructor of its own.
std::map<std::pair<std::string, std::string>, Operator>& table() {
  static auto* operators = new std::map<std::pair<std::string, std::string>, Operator>;
  return *operators;
}

}  // namespace

Operator& register_operator(const std::string& framework, const std::string& name) {
  return table().try_emplace({framework, name}, framework, name).first->second;
}

Schema& declare_schema(const std::string& framework, const std::string& name) {
  Schema& schema = register_operator(framework, name).schema;
  OPREGISTRY_CHECK(!schema.declared, framework, "::", name, " already has a schema");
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
  OPREGISTRY_CHECK(kernels_.try_emplace({device, dtype}, std::move(kernel)).second,
                   qualified_name(), " already has that ", name_of(device), " kernel");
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
