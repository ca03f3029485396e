// The one registry, keyed by framework, name, device and dtype. The legacy macros all end here.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "opregistry/gradient.h"
#include "opregistry/schema.h"
#include "opregistry/tensor.h"

namespace opregistry {

using AttributeSource = std::function<std::optional<Attribute>(const std::string& name)>;

struct NodeState;

// One invocation. The frontend fills the first group of members, and Operator::run the rest.
struct Call {
  Host& host;
  Device device = Device::CPU;
  int device_index = -1;  // the CUDA device to run on; -1 keeps the current one
  Layout layout = Layout::RowMajor;
  std::vector<Tensor> inputs = {};
  Attributes attributes = {};
  size_t output_count = 0;  // for variadic outputs; 0 takes the operator's usual number
  AttributeSource more_attributes = {};  // from a frontend that cannot list them
  NodeState* state = nullptr;            // of the node that is run, if there is one

  DType dtype = DType::Undefined;
  std::vector<Tensor> outputs = {};  // already sized where the shape function could tell
};

using Kernel = std::function<void(Call&)>;

struct TensorType {
  DType dtype;
  Dims shape;
};
using TensorTypes = std::vector<std::optional<TensorType>>;

// An absent input has no dtype, and an output's size that depends on the data is -1.
struct FixedType {
  DType dtype = DType::Undefined;
  Shape shape;
};
using FixedTypes = std::vector<FixedType>;

// What the legacy macros said. It is all that is known of an open operator: one with no schema.
struct LegacyFacts {
  std::vector<std::string> inputs, outputs, attributes;
  bool lists_all_attributes = false;
  size_t least_inputs = 0, most_inputs = SIZE_MAX, output_count = 1;
  std::function<size_t(const Attributes&)> count_outputs;
  std::function<FixedTypes(const FixedTypes&, const Attributes&)> infer;
  // The kernel gives the outputs their types, and `infer` is only a hint.
  bool kernel_decides_types = false;
  Attributes defaults;
  // Whether an output may be, or must be, the same tensor as an input.
  std::function<bool(int input, int output)> may_be_in_place, must_be_in_place;
};

// Attributes through which a frontend tells an open operator about its call or its node.
constexpr char kOutputCount[] = "_outputs";
constexpr char kOutputTypes[] = "_output_types";   // for each output, a dtype, a rank and the sizes
constexpr char kExpectedTypes[] = "_expected";     // the same, as the graph relies on them
constexpr char kAttributeNames[] = "_attributes";  // with commas between
constexpr char kListLengths[] = "_lengths";        // for each input port, how many tensors it has
constexpr char kInPlace[] = "_in_place";  // for each output, the input that it overwrites, or -1
constexpr char kState[] = "_state";       // the name of the node's state
constexpr char kTraining[] = "_training";
constexpr char kMadeUpSizes[] = "_made_up_sizes";  // in `infer`, the sizes are no real input's
constexpr char kSlots[] = "_slots";                // the ports of a fluid gradient operator
constexpr char kLodPrefix[] = "_lod_";  // and a port's name: the lengths of its sequences

inline bool is_reserved(const std::string& name) {
  for (const char* each : {kOutputCount, kOutputTypes, kExpectedTypes, kAttributeNames,
                           kListLengths, kInPlace, kState, kTraining, kMadeUpSizes, kSlots}) {
    if (name == each) return true;
  }
  return name.rfind(kLodPrefix, 0) == 0;
}

class OPREGISTRY_API Operator {
 public:
  Operator(std::string framework, std::string name)
      : framework(std::move(framework)), name(std::move(name)) {}

  const std::string framework, name;
  Schema schema;
  GradientMaker gradient;
  LegacyFacts legacy;

  // DType::Undefined registers a kernel that picks its own type.
  void add_kernel(Device device, DType dtype, Kernel kernel);
  std::vector<DType> dtypes(Device device) const;
  std::string qualified_name() const { return framework + "::" + name; }

  // Runs every check of a call, and gives its output types.
  TensorTypes infer(const TensorTypes& inputs, Attributes attributes) const;
  void run(Call& call) const;

  // For an open operator.
  size_t output_count(const Attributes& attributes) const;
  std::optional<FixedTypes> legacy_types(const FixedTypes& inputs,
                                         const Attributes& attributes) const;
  // Allocates the outputs, if their types are known.
  bool size_outputs(Call& call) const;
  const Kernel& kernel_for(Device device, DType dtype) const;

 private:
  DType check_dtypes(const std::vector<DType>& inputs, const Attributes& attributes) const;
  TensorTypes output_types(DType dtype, Shapes inputs, const Attributes& attributes) const;
  void prepare_outputs(Call& call) const;

  std::map<std::pair<Device, DType>, Kernel> kernels_;
};

// Creates the entry on first use, so that schemas and kernels may register in any order.
// Registration happens while a library loads, and must not overlap with calls.
OPREGISTRY_API Operator& register_operator(const std::string& framework, const std::string& name);
OPREGISTRY_API Schema& declare_schema(const std::string& framework, const std::string& name);

// By name or alias. Null if there is none.
OPREGISTRY_API const Operator* find_operator(const std::string& framework, const std::string& name);
OPREGISTRY_API std::vector<const Operator*> all_operators();

// Changes whenever a plugin adds or replaces operators.
OPREGISTRY_API size_t registry_version();

// Registers `function(const Cpu& or const Cuda&, Call&)`.
template <class Where>
void register_kernel(const std::string& framework, const std::string& name,
                     void (*function)(const Where&, Call&)) {
  register_operator(framework, name)
      .add_kernel(Where::kDevice, DType::Undefined,
                  [function](Call& call) { function(Where(call.host), call); });
}

}  // namespace opregistry

#define OPREGISTRY_SCHEMA(framework, name)                                              \
  [[maybe_unused]] static ::opregistry::Schema& OPREGISTRY_UNIQUE(opregistry_schema_) = \
      ::opregistry::declare_schema(#framework, #name)

#define OPREGISTRY_GRADIENT(framework, name, ...) \
  OPREGISTRY_AT_LOAD(::opregistry::register_operator(#framework, #name).gradient = __VA_ARGS__)

// For a framework that had no registration macro of its own.
#define OPREGISTRY_KERNEL(framework, name, ...) \
  OPREGISTRY_AT_LOAD(::opregistry::register_kernel(#framework, #name, __VA_ARGS__))
