#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "chat/jinja/budget.h"
#include "text/marked_text.h"

namespace chaski::jinja {

class Value;
class Dict;
struct Arguments;

using List = std::vector<Value>;
using Function = std::function<Value(const Arguments&)>;

inline constexpr int kMaxValueDepth = 200;

/// What Python would hold. All but a namespace are immutable, and copies are cheap. A string
/// keeps the marks of the text that it was made from.
class Value {
 public:
  enum class Kind { Undefined, None, Bool, Int, Float, String, List, Dict, Namespace, Function };
  /// A generator is always true and has no length.
  enum class Sequence { List, Tuple, Generator };

  Value() = default;  ///< None
  Value(bool value) : kind_(Kind::Bool), data_(std::int64_t{value}) {}
  template <std::integral T>
  Value(T value) : kind_(Kind::Int), data_(static_cast<std::int64_t>(value)) {}
  Value(double value) : kind_(Kind::Float), data_(value) {}
  Value(text::MarkedText value);
  Value(std::string value) : Value(text::MarkedText(std::move(value))) {}
  Value(std::string_view value) : Value(std::string(value)) {}
  Value(const char* value) : Value(std::string(value)) {}
  Value(List items, Sequence sequence = Sequence::List);
  Value(Dict entries);

  /// `name` is what was looked for.
  static Value undefined(std::string_view name);
  static Value function(Function body);
  static Value name_space(Dict entries);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::Bool) || is(Kind::Int); }
  bool is_number() const { return is_integer() || is(Kind::Float); }
  bool is_absent() const { return is(Kind::Undefined) || is(Kind::None); }
  /// It holds no namespace or function.
  bool is_data() const { return is_data_; }
  Sequence sequence() const { return sequence_; }
  std::size_t spelled_bytes() const { return spelled_bytes_; }
  /// About what this value took to make: a collection mostly shares its items with others.
  std::size_t own_bytes() const;

  // These refuse a value of another kind.
  std::int64_t integer() const;
  double number() const;
  const std::string& string() const { return marked().string(); }
  const text::MarkedText& marked() const;
  const List& list() const;
  const Dict& dict() const;
  Dict& attributes() const;  ///< of a namespace
  Value call(const Arguments& arguments) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;

  bool is_true() const;
  /// What a loop goes through.
  List items() const;

  bool operator==(const Value& other) const;

 private:
  template <typename T>
  const T& shared(Kind kind, std::string_view what) const;
  void hold(const Value& part);

  Kind kind_ = Kind::None;
  Sequence sequence_ = Sequence::List;
  bool is_data_ = true;
  int depth_ = 0;
  std::size_t spelled_bytes_ = 16;
  std::variant<std::int64_t, double, std::shared_ptr<void>> data_;
};

/// Keeps the order in which keys first came.
class Dict {
 public:
  Dict() = default;
  Dict(std::initializer_list<std::pair<Value, Value>> entries);

  const Value* find(const Value& key) const;
  /// Undefined if it is not there.
  Value get(std::string_view key) const;
  void set(const Value& key, Value value);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  std::size_t size() const { return entries_.size(); }

 private:
  std::vector<std::pair<Value, Value>> entries_;
  std::map<std::string, std::size_t> index_;
};

struct Arguments {
  List positional;
  Dict named;

  /// The argument at `index` or called `name`.
  Value get(std::size_t index, std::string_view name, Value fallback) const;
  Value require(std::size_t index, std::string_view name) const;
};

}  // namespace chaski::jinja
