#include "chat/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "chat/jinja/spelling.h"
#include "text/utf8.h"

namespace chaski::jinja {
namespace {

std::string index_key(const Value& key) {
  return key.is(Value::Kind::String) ? "'" + key.string() : repr(key);
}

/// Shares `data`, which has allocated `bytes`, and counts its memory while it lives.
template <typename T>
std::shared_ptr<void> counted(T data, std::size_t bytes) {
  struct Counted {
    Counted(T from, std::size_t size) : allocation(size), data(std::move(from)) {}

    Allocation allocation;
    T data;
  };
  constexpr std::size_t kAllocatorBytes = 48;
  const auto owner =
      std::make_shared<Counted>(std::move(data), kAllocatorBytes + sizeof(Counted) + bytes);
  return {owner, &owner->data};
}

}  // namespace

Value::Value(text::MarkedText value) : kind_(Kind::String), spelled_bytes_(16 + value.size()) {
  check_value_size(static_cast<double>(spelled_bytes_));
  const std::size_t bytes = value.allocated_bytes();
  data_ = counted(std::move(value), bytes);
}

Value::Value(jinja::List items, Sequence sequence) : kind_(Kind::List), sequence_(sequence) {
  for (const Value& item : items) hold(item);
  const std::size_t bytes = items.capacity() * sizeof(Value);
  data_ = counted(std::move(items), bytes);
}

Value::Value(jinja::Dict entries) : kind_(Kind::Dict) {
  std::size_t bytes = 0;
  for (const auto& [key, value] : entries) {
    hold(key);
    hold(value);
    bytes += 4 * sizeof(Value) + key.spelled_bytes_;  // the entry, and its place in the index
  }
  data_ = counted(std::move(entries), bytes);
}

void Value::hold(const Value& part) {
  is_data_ &= part.is_data_;
  spelled_bytes_ += part.spelled_bytes_;
  depth_ = std::max(depth_, part.depth_ + 1);
  check_value_size(static_cast<double>(spelled_bytes_));
  if (depth_ > kMaxValueDepth) fail("a value nests more than {} levels deep", kMaxValueDepth);
}

Value Value::undefined(std::string_view name) {
  Value value(name);
  value.kind_ = Kind::Undefined;
  return value;
}

Value Value::function(jinja::Function body) {
  Value value;
  value.kind_ = Kind::Function;
  value.is_data_ = false;
  value.data_ = std::make_shared<jinja::Function>(std::move(body));
  return value;
}

Value Value::name_space(jinja::Dict entries) {
  Value value(std::move(entries));
  value.kind_ = Kind::Namespace;
  value.is_data_ = false;
  return value;
}

std::size_t Value::own_bytes() const {
  if (is(Kind::List)) return spelled_bytes_ / 8 + list().size() * 2 * sizeof(Value);
  if (is(Kind::Dict)) return spelled_bytes_ / 8 + dict().size() * 4 * sizeof(Value);
  return spelled_bytes_;
}

template <typename T>
const T& Value::shared(Kind kind, std::string_view what) const {
  if (kind_ != kind) fail_expecting(what);
  return *static_cast<const T*>(std::get<2>(data_).get());
}

void Value::fail_expecting(std::string_view what) const {
  constexpr std::array kNames = {"",         "none",   "a boolean", "an integer",  "a number",
                                 "a string", "a list", "a mapping", "a namespace", "a function"};
  if (is(Kind::Undefined)) {
    fail("\"{:.60}\" is undefined",
         static_cast<const text::MarkedText*>(std::get<2>(data_).get())->string());
  }
  fail("expected {}, not {}", what, kNames[static_cast<int>(kind_)]);
}

std::int64_t Value::integer() const {
  if (!is_integer()) fail_expecting("an integer");
  return std::get<std::int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) fail_expecting("a number");
  return is_integer() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const text::MarkedText& Value::marked() const {
  return shared<text::MarkedText>(Kind::String, "a string");
}

const List& Value::list() const {
  return shared<jinja::List>(Kind::List, "a list");
}

const Dict& Value::dict() const {
  return shared<jinja::Dict>(Kind::Dict, "a mapping");
}

Dict& Value::attributes() const {
  if (!is(Kind::Namespace)) fail_expecting("a namespace");
  return *static_cast<jinja::Dict*>(std::get<2>(data_).get());
}

Value Value::call(const Arguments& arguments) const {
  return shared<jinja::Function>(Kind::Function, "a function")(arguments);
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is(Kind::String)) return !string().empty();
  if (is(Kind::List)) return !list().empty() || sequence_ == Sequence::Generator;
  return is(Kind::Dict) ? dict().size() > 0 : !is_absent();
}

List Value::items() const {
  jinja::List items;
  if (is(Kind::Dict)) {
    for (const auto& [key, value] : dict()) items.push_back(key);
  } else if (is(Kind::String)) {
    check_value_size(1.0 * sizeof(Value) * string().size());
    for (std::string_view rest = string(); !rest.empty();) {
      items.emplace_back(marked().part(rest.substr(0, text::character_length(rest[0]))));
      rest.remove_prefix(items.back().string().size());
    }
  } else if (!is(Kind::Undefined)) {
    return list();
  }
  return items;
}

bool Value::operator==(const Value& other) const {
  if (is_integer() && other.is_integer()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind_ != other.kind_) return false;
  if (is(Kind::String)) return string() == other.string();
  if (is(Kind::List)) return sequence_ == other.sequence_ && list() == other.list();
  if (!is(Kind::Dict)) return is_absent() || data_ == other.data_;
  return dict().size() == other.dict().size() && std::ranges::all_of(dict(), [&](const auto& own) {
           const Value* theirs = other.dict().find(own.first);
           return theirs != nullptr && *theirs == own.second;
         });
}

Dict::Dict(std::initializer_list<std::pair<Value, Value>> entries) {
  for (const auto& [key, value] : entries) set(key, value);
}

const Value* Dict::find(const Value& key) const {
  const auto found = index_.find(index_key(key));
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

Value Dict::get(std::string_view key) const {
  const Value* found = find(key);
  return found != nullptr ? *found : Value::undefined(key);
}

void Dict::set(const Value& key, Value value) {
  const auto [entry, is_new] = index_.try_emplace(index_key(key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[entry->second].second = std::move(value);
}

Value Arguments::get(std::size_t index, std::string_view name, Value fallback) const {
  if (index < positional.size()) return positional[index];
  const Value* found = named.find(name);
  if (found != nullptr) return *found;
  return fallback;
}

Value Arguments::require(std::size_t index, std::string_view name) const {
  if (index >= positional.size() && named.find(name) == nullptr) {
    fail("the argument \"{}\" is missing", name);
  }
  return get(index, name, {});
}

}  // namespace chaski::jinja
