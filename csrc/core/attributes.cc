#include "opregistry/attributes.h"

#include <iomanip>
#include <optional>

namespace opregistry {
namespace {

std::optional<double> as_float(const Attribute& value) {
  if (auto* number = std::get_if<double>(&value)) return *number;
  if (auto* number = std::get_if<int64_t>(&value)) return static_cast<double>(*number);
  return std::nullopt;
}

std::optional<int64_t> as_int(const Attribute& value) {
  if (auto* number = std::get_if<int64_t>(&value)) return *number;
  if (auto* flag = std::get_if<bool>(&value)) return *flag;
  auto* number = std::get_if<double>(&value);
  if (number && std::trunc(*number) == *number && std::abs(*number) < 0x1p63) {
    return static_cast<int64_t>(*number);
  }
  return std::nullopt;
}

std::optional<Ints> as_ints(const Attribute& value) {
  if (const auto single = as_int(value)) return Ints{*single};
  auto* floats = std::get_if<Floats>(&value);
  if (!floats) return std::nullopt;
  Ints result;
  for (double item : *floats) {
    const auto whole = as_int(item);
    if (!whole) return std::nullopt;
    result.push_back(*whole);
  }
  return result;
}

std::optional<Attribute> try_convert(const Attribute& value, AttributeType type) {
  switch (type) {
    case AttributeType::Bool:
      if (const auto number = as_int(value); number == 0 || number == 1) return *number == 1;
      return std::nullopt;
    case AttributeType::Int: return as_int(value);
    case AttributeType::Float: return as_float(value);
    case AttributeType::Ints: return as_ints(value);
    case AttributeType::Floats:
      if (auto* ints = std::get_if<Ints>(&value)) return Floats(ints->begin(), ints->end());
      if (const auto single = as_float(value)) return Floats{*single};
      return std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

const char* name_of(AttributeType type) {
  constexpr const char* names[] = {"bool", "int", "float", "str", "int[]", "float[]"};
  return names[static_cast<int>(type)];
}

std::string to_string(const Attribute& value) {
  if (auto* string = std::get_if<std::string>(&value)) return *string;
  return std::visit([](const auto& item) { return text(std::setprecision(17), item); }, value);
}

Attribute convert(std::string_view name, Attribute value, AttributeType type) {
  if (type_of(value) == type) return value;
  auto converted = try_convert(value, type);
  OPREGISTRY_CHECK(converted, "attribute ", name, " must be ", name_of(type), ", got the ",
                   name_of(type_of(value)), " ", to_string(value));
  return std::move(*converted);
}

void Attributes::set(std::string name, Attribute value) {
  for (Entry& entry : entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return;
    }
  }
  if (entries_.empty()) entries_.reserve(12);
  entries_.emplace_back(std::move(name), std::move(value));
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

const Attribute& Attributes::at(std::string_view name) const {
  const Attribute* value = find(name);
  OPREGISTRY_CHECK(value, "attribute ", name, " is required");
  return *value;
}

template <class T>
T Attributes::converted(std::string_view name) const {
  const Attribute& value = at(name);
  if (const T* exact = std::get_if<T>(&value)) return *exact;
  return std::get<T>(convert(name, value, type_of(T())));
}

template bool Attributes::converted(std::string_view) const;
template int64_t Attributes::converted(std::string_view) const;
template double Attributes::converted(std::string_view) const;
template std::string Attributes::converted(std::string_view) const;
template Ints Attributes::converted(std::string_view) const;
template Floats Attributes::converted(std::string_view) const;

}  // namespace opregistry
