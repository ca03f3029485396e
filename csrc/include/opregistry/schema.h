// An operator's typed signature. The legacy macros hold no usable one, and every frontend is
// generated from this.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "opregistry/attributes.h"
#include "opregistry/dim.h"
#include "opregistry/dtype.h"

namespace opregistry {

// An input or an output.
struct Port {
  std::string name;
  std::vector<DType> dtypes;  // empty: the type that the call is dispatched on
  bool is_optional = false;
  bool is_variadic = false;  // the last input, or any one output
  bool is_image = false;
  std::string omitting_flag;

  Port(const char* name) : name(name) {}

  Port& of(std::vector<DType> allowed) { return dtypes = std::move(allowed), *this; }
  Port& optional() { return is_optional = true, *this; }
  Port& variadic() { return is_variadic = true, *this; }
  // The kernels honour Call::layout for this port, so a channels-last tensor needs no copy.
  Port& image() { return is_image = true, *this; }
  // A true value of this attribute takes the port away, as MXNet's no_bias does.
  Port& omitted_by(std::string flag) { return omitting_flag = std::move(flag), optional(); }
};

struct AttributeSpec {
  std::string name;
  AttributeType type;
  std::optional<Attribute> fallback;  // none: required
  std::vector<std::string> choices;   // for a string; empty: any
  std::vector<std::string> aliases;
};

// An absent optional input, or an output that the call does not produce, has no shape.
using Shapes = std::vector<std::optional<Dims>>;

// Checks shapes and attributes, and gives the output shapes. `inputs` has an entry for each port.
using ShapeFunction = std::function<Shapes(const Shapes& inputs, const Attributes& attributes)>;

// What an operator computes in when the host mixes precisions.
enum class MixedPrecision { Float32, Half };

struct OPREGISTRY_API Schema {
  std::vector<Port> inputs, outputs;
  std::vector<AttributeSpec> attributes;
  std::vector<DType> dtypes;  // for kernels that register for any type; empty: all
  std::vector<std::string> aliases;
  ShapeFunction shape_function;
  MixedPrecision precision = MixedPrecision::Float32;
  std::string doc, onnx_equivalent, torch_equivalent;
  bool computes_on_host = false;
  bool declared = false;  // if not, inputs and attributes pass unchecked

  Schema& input(Port port);
  Schema& output(Port port);
  Schema& attribute(std::string name, bool fallback);
  Schema& attribute(std::string name, int fallback);
  Schema& attribute(std::string name, double fallback);
  Schema& attribute(std::string name, Ints fallback);
  Schema& attribute(std::string name, Floats fallback);
  Schema& attribute(std::string name, const char* fallback, std::vector<std::string> choices = {});
  Schema& required_attribute(std::string name, AttributeType type);
  // Another spelling of the attribute declared last.
  Schema& also_spelled(std::string name);
  Schema& for_dtypes(std::vector<DType> list);
  Schema& alias(std::string name);
  Schema& shapes(ShapeFunction function);
  Schema& mixed_precision(MixedPrecision value);
  // The CPU kernels serve CUDA tensors too. Dispatch copies them both ways, and waits for the
  // stream.
  Schema& on_host();
  // What `lookup` shows: the behaviour that would surprise, and the nearest modern operators.
  Schema& quirk(std::string description);
  Schema& equivalents(std::string onnx, std::string torch);
  // Applies declarations that several operators share.
  Schema& with(const std::function<void(Schema&)>& declare);

  // The port of one of a call's `count` outputs.
  const Port& output_port(size_t index, size_t count) const;

  // Every attribute, converted to its type, in declaration order. An unknown name is an error.
  Attributes bind(Attributes given) const;
};

}  // namespace opregistry
