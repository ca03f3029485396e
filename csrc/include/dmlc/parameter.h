// dmlc::Parameter: a struct that fills its fields from an operator's attributes, which are text.
#pragma once

#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include "mxnet/tensor_blob.h"
#include "opregistry/checks.h"

namespace dmlc {

using std::nullopt;
using std::optional;

namespace detail {

template <class T>
bool parse(const std::string& text, T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return value = text, true;
  } else if constexpr (std::is_same_v<T, bool>) {
    value = text == "1" || text == "True" || text == "true";
    return value || text == "0" || text == "False" || text == "false";
  } else if constexpr (std::is_arithmetic_v<T>) {
    char* end = nullptr;
    const long double number = std::strtold(text.c_str(), &end);
    const bool whole =
        end != text.c_str() && std::string(end).find_first_not_of(" L") == std::string::npos;
    if constexpr (std::is_integral_v<T>) {
      if (!(number >= std::numeric_limits<T>::min() && number <= std::numeric_limits<T>::max()))
        return false;
    }
    value = static_cast<T>(number);
    return whole && (std::is_floating_point_v<T> || value == number);
  } else {
    value.clear();
    for (size_t at = 0; (at = text.find_first_not_of("()[], ", at)) != std::string::npos;) {
      const size_t end = std::min(text.find_first_of(",)]", at), text.size());
      if (!parse(text.substr(at, end - at), value.emplace_back())) return false;
      at = end;
    }
    return true;
  }
}

template <class T>
bool parse(const std::string& text, optional<T>& value) {
  return text == "None" ? (value.reset(), true) : parse(text, value.emplace());
}

struct AnyField {
  virtual ~AnyField() = default;
  // Null if the attribute was not given.
  virtual void fill(const std::string* text) = 0;
  std::string name;
};

template <class T>
class Field : public AnyField {
 public:
  explicit Field(T& value) : value_(value) {}

  Field& describe(const std::string&) { return *this; }
  Field& set_default(const T& value) { return default_.emplace(value), *this; }
  Field& add_enum(const std::string& word, int number) { return words_[word] = number, *this; }
  Field& set_lower_bound(double least) { return least_ = least, *this; }
  Field& set_range(double least, double most) { return least_ = least, most_ = most, *this; }
  Field& set_expect_ndim(size_t count) { return length_ = count, *this; }
  Field& enforce_nonzero() { return *this; }

  void fill(const std::string* text) override {
    if (!text) {
      OPREGISTRY_CHECK(default_, "attribute ", name, " is required");
      value_ = *default_;
      return;
    }
    const auto word = words_.find(*text);
    bool valid = word != words_.end() ? parse(std::to_string(word->second), value_)
                                      : (words_.empty() || *text == "None") && parse(*text, value_);
    if constexpr (std::is_arithmetic_v<T>) valid = valid && !(value_ < least_) && !(value_ > most_);
    if constexpr (std::is_base_of_v<opregistry::Shape, T>)
      valid = valid && (!length_ || value_.size() == length_);
    OPREGISTRY_CHECK(valid, "attribute ", name, " cannot be '", *text, "'");
  }

 private:
  T& value_;
  optional<T> default_;
  std::map<std::string, int> words_;
  double least_ = -HUGE_VAL, most_ = HUGE_VAL;
  size_t length_ = 0;
};

struct Fields {
  template <class T>
  Field<T>& add(const char* name, T& value) {
    all.push_back(std::make_unique<Field<T>>(value));
    all.back()->name = name;
    return static_cast<Field<T>&>(*all.back());
  }

  std::vector<std::unique_ptr<AnyField>> all;
};

}  // namespace detail

template <class Derived>
struct Parameter {
  template <class Pairs>
  void Init(const Pairs& pairs) {
    std::map<std::string, std::string> given(pairs.begin(), pairs.end());
    detail::Fields fields;
    static_cast<Derived*>(this)->declare_fields(fields);
    for (const auto& field : fields.all) {
      const auto text = given.extract(field->name);
      field->fill(text ? &text.mapped() : nullptr);
    }
    for (const auto& [name, text] : given)
      OPREGISTRY_CHECK(name.rfind("__", 0) == 0, "it has no attribute ", name);
  }

  static std::vector<std::string> __FIELDS__() {
    Derived instance;
    detail::Fields fields;
    instance.declare_fields(fields);
    std::vector<std::string> names;
    for (const auto& field : fields.all) names.push_back(field->name);
    return names;
  }
};

}  // namespace dmlc

#define DMLC_DECLARE_PARAMETER(Name) \
  void declare_fields([[maybe_unused]] ::dmlc::detail::Fields& dmlc_fields)
#define DMLC_DECLARE_FIELD(name) dmlc_fields.add(#name, this->name)
#define DMLC_REGISTER_PARAMETER(Name) static_assert(true)
