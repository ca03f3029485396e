#include "opregistry/schema.h"

#include <algorithm>

namespace opregistry {
namespace {

bool contains(const std::vector<std::string>& list, const std::string& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

Schema& add(Schema& schema, std::string name, Attribute fallback) {
  const AttributeType type = type_of(fallback);
  schema.attributes.push_back({std::move(name), type, std::move(fallback), {}, {}});
  return schema;
}

void refuse_unknown(const std::vector<AttributeSpec>& specs, const Attributes& given) {
  for (const Attributes::Entry& entry : given.entries()) {
    const auto matches = [&](const AttributeSpec& spec) {
      return spec.name == entry.first || contains(spec.aliases, entry.first);
    };
    if (std::any_of(specs.begin(), specs.end(), matches)) continue;
    std::vector<std::string> names;
    for (const AttributeSpec& spec : specs) names.push_back(spec.name);
    throw Error(text("there is no attribute ", entry.first, "; the attributes are ", names));
  }
}

}  // namespace

Schema& Schema::input(Port port) { return inputs.push_back(std::move(port)), *this; }
Schema& Schema::output(Port port) { return outputs.push_back(std::move(port)), *this; }

Schema& Schema::attribute(std::string name, bool fallback) { return add(*this, name, fallback); }
Schema& Schema::attribute(std::string name, double fallback) { return add(*this, name, fallback); }
Schema& Schema::attribute(std::string name, Ints fallback) { return add(*this, name, fallback); }
Schema& Schema::attribute(std::string name, Floats fallback) { return add(*this, name, fallback); }

Schema& Schema::attribute(std::string name, int fallback) {
  return add(*this, name, int64_t{fallback});
}

Schema& Schema::attribute(std::string name, const char* fallback,
                          std::vector<std::string> choices) {
  add(*this, name, std::string(fallback)).attributes.back().choices = std::move(choices);
  return *this;
}

Schema& Schema::required_attribute(std::string name, AttributeType type) {
  return attributes.push_back({std::move(name), type, std::nullopt, {}, {}}), *this;
}

Schema& Schema::also_spelled(std::string name) {
  return attributes.back().aliases.push_back(std::move(name)), *this;
}

Schema& Schema::for_dtypes(std::vector<DType> list) { return dtypes = std::move(list), *this; }
Schema& Schema::alias(std::string name) { return aliases.push_back(std::move(name)), *this; }
Schema& Schema::shapes(ShapeFunction function) { return shape_function = function, *this; }
Schema& Schema::mixed_precision(MixedPrecision value) { return precision = value, *this; }
Schema& Schema::on_host() { return computes_on_host = true, *this; }
Schema& Schema::quirk(std::string description) { return doc = std::move(description), *this; }
Schema& Schema::with(const std::function<void(Schema&)>& declare) { return declare(*this), *this; }

Schema& Schema::equivalents(std::string onnx, std::string torch) {
  onnx_equivalent = std::move(onnx);
  torch_equivalent = std::move(torch);
  return *this;
}

const Port& Schema::output_port(size_t index, size_t count) const {
  size_t list = 0;
  while (list + 1 < outputs.size() && !outputs[list].is_variadic) ++list;
  const size_t from_end = count - index;
  const bool follows_list = index >= list && from_end < outputs.size() - list;
  return outputs[follows_list ? outputs.size() - from_end : std::min(index, list)];
}

Attributes Schema::bind(Attributes given) const {
  if (!declared) return given;
  refuse_unknown(attributes, given);
  Attributes bound;
  for (const AttributeSpec& spec : attributes) {
    const Attribute* value = given.find(spec.name);
    for (const std::string& spelling : spec.aliases) {
      const Attribute* other = given.find(spelling);
      OPREGISTRY_CHECK(!value || !other, spelling, " and ", spec.name, " are the same attribute");
      if (other) value = other;
    }
    OPREGISTRY_CHECK(value || spec.fallback, "attribute ", spec.name, " is required");
    Attribute typed = value ? convert(spec.name, *value, spec.type) : *spec.fallback;
    OPREGISTRY_CHECK(spec.choices.empty() || contains(spec.choices, std::get<std::string>(typed)),
                     "attribute ", spec.name, " must be one of ", spec.choices, ", got '",
                     to_string(typed), "'");
    bound.set(spec.name, std::move(typed));
  }
  return bound;
}

}  // namespace opregistry
