#include "opregistry/exported.h"

#include <deque>
#include <set>

namespace opregistry {
namespace {

// Pairs of a framework and a domain. Where two reach the same node, the first wins.
constexpr std::pair<const char*, const char*> kVerbatimDomains[] = {
    {"caffe2", "org.pytorch._caffe2"},
    {"mmcv", "mmcv"},
    {"mmdeploy", "mmdeploy"},
    {"mmcv", "mmdeploy"},
};

// Never destroyed, like the registry.
std::deque<ExportedNode>& declared_nodes() {
  static auto* nodes = new std::deque<ExportedNode>;
  return *nodes;
}

std::set<const Operator*>& hidden_operators() {
  static auto* operators = new std::set<const Operator*>;
  return *operators;
}

}  // namespace

ExportedNode& declare_exported_node(ExportedNode node) {
  return declared_nodes().emplace_back(std::move(node));
}

std::vector<ExportedNode> exported_nodes() {
  std::vector<ExportedNode> nodes;
  std::set<std::string> taken;
  const auto add = [&](const ExportedNode& node) {
    if (taken.insert(node.domain + "::" + node.type).second) nodes.push_back(node);
  };
  for (const ExportedNode& node : declared_nodes()) add(node);
  for (const auto& [framework, domain] : kVerbatimDomains) {
    for (const Operator* op : all_operators()) {
      if (op->framework != framework) continue;
      add({framework, op->name, domain, op->name});
      for (const std::string& alias : op->schema.aliases) add({framework, op->name, domain, alias});
    }
  }
  return nodes;
}

void declare_only_for_exported_files(const Operator& op) { hidden_operators().insert(&op); }

bool is_only_for_exported_files(const Operator& op) { return hidden_operators().count(&op); }

}  // namespace opregistry
