// The named, non-tensor arguments of a call.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "opregistry/error.h"

namespace opregistry {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

// In the order of Attribute's alternatives.
enum class AttributeType { Bool, Int, Float, String, Ints, Floats };
using Attribute = std::variant<bool, int64_t, double, std::string, Ints, Floats>;

inline AttributeType type_of(const Attribute& value) { return AttributeType(value.index()); }
OPREGISTRY_API const char* name_of(AttributeType type);
OPREGISTRY_API std::string to_string(const Attribute& value);

// Converts where nothing is lost: 2 becomes 2.0 or [2], but 2.5 is no integer.
OPREGISTRY_API Attribute convert(std::string_view name, Attribute value, AttributeType type);

class OPREGISTRY_API Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  void set(std::string name, Attribute value);
  const Attribute* find(std::string_view name) const;
  const Attribute& at(std::string_view name) const;
  const std::vector<Entry>& entries() const { return entries_; }

  // T is a number type, std::string, or a vector of a number type.
  template <class T>
  T get(std::string_view name) const {
    if constexpr (std::is_same_v<T, bool>) {
      return converted<bool>(name);
    } else if constexpr (std::is_integral_v<T>) {
      return narrow<T>(name, converted<int64_t>(name));
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(converted<double>(name));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return converted<std::string>(name);
    } else if constexpr (std::is_integral_v<typename T::value_type>) {
      const Ints values = converted<Ints>(name);
      T result;
      for (int64_t value : values) result.push_back(narrow<typename T::value_type>(name, value));
      return result;
    } else {
      const Floats values = converted<Floats>(name);
      return T(values.begin(), values.end());
    }
  }

  template <class T>
  T get(std::string_view name, const T& fallback) const {
    return find(name) ? get<T>(name) : fallback;
  }

 private:
  // T is one of Attribute's alternatives.
  template <class T>
  OPREGISTRY_API T converted(std::string_view name) const;

  template <class T>
  static T narrow(std::string_view name, int64_t value) {
    const T result = static_cast<T>(value);
    OPREGISTRY_CHECK(static_cast<int64_t>(result) == value && (std::is_signed_v<T> || value >= 0),
                     "attribute ", name, " is out of range: ", value);
    return result;
  }

  std::vector<Entry> entries_;
};

}  // namespace opregistry
