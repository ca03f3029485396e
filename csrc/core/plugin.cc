#include "core/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "opregistry/plugin.h"

const char OPREGISTRY_ABI_SYMBOL = 0;

namespace opregistry {
namespace {

thread_local Plugin* loading = nullptr;

std::string explain(const std::string& reason) {
  if (reason.find("opregistry_abi_") == reason.npos) return reason;
  return "it was built for another version of opregistry's binary interface. Build it again";
}

}  // namespace

Plugin* loading_plugin() { return loading; }

Plugin& open_plugin(const std::string& path) {
  // A library is never unloaded, and runs its initialisers only once.
  static auto* plugins = new std::map<void*, Plugin*>;
  loading = new Plugin;
  void* handle = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  Plugin* fresh = std::exchange(loading, nullptr);
  if (!handle) {
    delete fresh;
    throw Error(text("Cannot load ", path, ": ", explain(dlerror()), "."));
  }
  const auto [known, is_new] = plugins->emplace(handle, fresh);
  if (!is_new) delete fresh;
  Plugin& plugin = *known->second;
  for (auto each = plugin.waiting.begin(); is_new && each != plugin.waiting.end();) {
    // A schema or a gradient may name an operator that the plugin does not bring.
    const Operator& op = each->second;
    if (op.dtypes(Device::CPU).empty() && op.dtypes(Device::CUDA).empty())
      new auto(plugin.waiting.extract(each++));
    else plugin.operators.push_back(&each++->second);
  }
  OPREGISTRY_CHECK(plugin.failure.empty(), "Cannot load ", path, ": ", plugin.failure, ".");
  OPREGISTRY_CHECK(!plugin.operators.empty(), path, " registers no operator.");
  return plugin;
}

}  // namespace opregistry

const char* opregistry_load_plugin(const char* path, int replace) {
  thread_local std::string message;
  try {
    opregistry::register_plugin(opregistry::open_plugin(path), replace);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}
