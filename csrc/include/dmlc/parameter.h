// dmlc::Parameter: a struct that fills its fields from an operator's attributes, which are text.
#pragma once

#include <cmath>
#include <iomanip>
#include <limits>
#include <map>
#include <memory>
#include <optional>

#include "mxnet/tensor_blob.h"
#include "nnvm/node.h"
#include "opregistry/checks.h"

namespace dmlc {

using nnvm::get;
using std::any;
using std::nullopt;
using std::optional;

template <class T>
T GetEnv(const char* name, T fallback) {
  if (const char* text = std::getenv(name)) std::istringstream(text) >> fallback;
  return fallback;
}

namespace detail {

template <class T, class = void>
constexpr bool is_list = false;
template <class T>
constexpr bool is_list<T, std::void_t<decltype(std::declval<T>().emplace_back())>> = true;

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
  } else if constexpr (!is_list<T>) {
    std::istringstream stream(text);
    return stream >> value, !stream.fail();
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

template <class T>
std::string printed(const T& value) {
  return opregistry::text(std::setprecision(17), value);
}
template <class T>
std::string printed(const optional<T>& value) {
  return value ? printed(*value) : "None";
}

struct AnyField {
  virtual ~AnyField() = default;
  // Null if the attribute was not given.
  virtual void fill(const std::string* text) = 0;
  virtual std::string text() const = 0;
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

  std::string text() const override {
    for (const auto& [word, number] : words_) {
      if (printed(number) == printed(value_)) return word;
    }
    return printed(value_);
  }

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
  std::map<std::string, std::string> aliases;  // to their fields' names
};

}  // namespace detail

template <class Derived>
struct Parameter {
  template <class Pairs>
  void Init(const Pairs& pairs) {
    for (const auto& [name, text] : InitAllowUnknown(pairs))
      OPREGISTRY_CHECK(name.rfind("__", 0) == 0, "it has no attribute ", name);
  }

  template <class Pairs>
  std::vector<std::pair<std::string, std::string>> InitAllowUnknown(const Pairs& pairs) {
    detail::Fields fields;
    static_cast<Derived*>(this)->declare_fields(fields);
    std::map<std::string, std::string> given;
    for (const auto& [name, text] : pairs)
      given[fields.aliases.count(name) ? fields.aliases[name] : name] = text;
    for (const auto& field : fields.all) {
      const auto text = given.extract(field->name);
      field->fill(text ? &text.mapped() : nullptr);
    }
    return {given.begin(), given.end()};
  }

  std::map<std::string, std::string> __DICT__() const {
    Derived copy = static_cast<const Derived&>(*this);
    detail::Fields fields;
    copy.declare_fields(fields);
    std::map<std::string, std::string> texts;
    for (const auto& field : fields.all) texts[field->name] = field->text();
    return texts;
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
#define DMLC_DECLARE_ALIAS(name, alias) dmlc_fields.aliases[#alias] = #name
#define DMLC_ATTRIBUTE_UNUSED __attribute__((unused))
#define DMLC_USE_CXX11 1
#define DMLC_REGISTER_PARAMETER(Name) static_assert(true)
