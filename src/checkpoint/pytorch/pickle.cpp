#include "checkpoint/pytorch/pickle.h"

#include <map>

#include "base/error.h"
#include "base/numbers.h"
#include "checkpoint/container.h"

namespace chaski::checkpoint {
namespace {

using Node = Pickle::Node;
using Kind = Node::Kind;

// A tensor takes about 30 steps, and the largest models have a few thousand.
constexpr int kMaxSteps = 1 << 21;

enum class Opcode : std::uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersistentId = 'Q',
  Reduce = 'R',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Dict = 'd',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  NewObject,
  Tuple1 = 0x85,
  Tuple2,
  Tuple3,
  True,
  False,
  Long1,
  ShortBinUnicode = 0x8C,
  StackGlobal = 0x93,
  Memoize,
  Frame
};

}  // namespace

class Pickle::Reader {
 public:
  Reader(Pickle& pickle, const MappedFile& file,
         const std::function<bool(std::string_view)>& allowed)
      : pickle_(pickle), file_(file), allowed_(allowed) {}

  const Node* read() {
    for (int step = 0; step < kMaxSteps; ++step) {
      const auto opcode = number<Opcode>();
      if (opcode == Opcode::Stop) return pop();
      if (!push_constant(opcode) && !fill_container(opcode) && !use_memo(opcode)) run_other(opcode);
    }
    fail_damaged(file_, "its pickle is impossibly long");
  }

 private:
  bool push_constant(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case BinInt:
        return push({Kind::Integer, number<std::int32_t>()});
      case BinInt1:
        return push({Kind::Integer, number<std::uint8_t>()});
      case BinInt2:
        return push({Kind::Integer, number<std::uint16_t>()});
      case Long1:
        return push(long_integer(take(number<std::uint8_t>())));
      case BinUnicode:
        return push({Kind::String, 0, std::string(take(number<std::uint32_t>()))});
      case ShortBinUnicode:
        return push({Kind::String, 0, std::string(take(number<std::uint8_t>()))});
      case BinFloat:
        take(8);
        return push({});
      case None:
      case True:
      case False:
        return push({});
      default:
        return false;
    }
  }

  bool fill_container(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case EmptyTuple:
      case EmptyList:
      case EmptyDict:
        return push({Kind::Container});
      case Tuple1:
      case Tuple2:
      case Tuple3:
        return push({.kind = Kind::Container,
                     .items = pop_last(1 + static_cast<int>(opcode) - static_cast<int>(Tuple1))});
      case Tuple:
      case Dict:
        return push({.kind = Kind::Container, .items = pop_marked()});
      case Append:
        return extend(pop_last(1));
      case SetItem:
        return extend(pop_last(2));
      case Appends:
      case SetItems:
        return extend(pop_marked());
      default:
        return false;
    }
  }

  bool use_memo(Opcode opcode) {
    using enum Opcode;
    if (opcode == Memoize) return memo_.emplace(memo_.size(), top()).second;
    const bool is_long = opcode == LongBinPut || opcode == LongBinGet;
    if (!is_long && opcode != BinPut && opcode != BinGet) return false;
    const std::uint32_t key = is_long ? number<std::uint32_t>() : number<std::uint8_t>();
    if (opcode == BinPut || opcode == LongBinPut) {
      memo_[key] = top();
    } else {
      expect(memo_.contains(key));
      stack_.push_back(memo_[key]);
    }
    return true;
  }

  void run_other(Opcode opcode) {
    using enum Opcode;
    if (opcode == Protocol || opcode == Frame) {
      take(opcode == Frame ? 8 : 1);
    } else if (opcode == Mark) {
      marks_.push_back(stack_.size());
    } else if (opcode == Global) {
      const std::string_view module = line();
      push_name(module, line());
    } else if (opcode == StackGlobal) {
      const auto parts = pop_last(2);
      push_name(parts[0]->text, parts[1]->text);
    } else if (opcode == Reduce || opcode == NewObject) {
      const auto parts = pop_last(2);
      expect(parts[0]->kind == Kind::Name);
      push({Kind::Call, 0, parts[0]->text, parts[1]});
    } else if (opcode == BinPersistentId) {
      push({.kind = Kind::PersistentId, .arguments = pop()});
    } else if (opcode == Build) {
      pop();  // attributes, such as a state dict's versions
    } else {
      fail(
          "{} is not a plain PyTorch file of tensors: its pickle has the instruction {:#04x}, "
          "which chaski does not follow",
          file_.path().string(), static_cast<int>(opcode));
    }
  }

  void push_name(std::string_view module, std::string_view name) {
    std::string whole = fmt::format("{:.100}.{:.100}", module, name);
    if (!allowed_(whole)) {
      fail(
          "{} is refused: its pickle names {:?}, which is no tensor and could run code; save only "
          "the model's "
          "state_dict, or use safetensors",
          file_.path().string(), whole);
    }
    push({Kind::Name, 0, std::move(whole)});
  }

  static Node long_integer(std::string_view bytes) {
    if (bytes.size() > 8) return {};
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return {Kind::Integer, value};
  }

  void expect(bool holds) const {
    if (!holds) fail_damaged(file_, "its pickle is malformed");
  }

  std::string_view take(std::size_t size) {
    auto& rest = pickle_.rest_;
    if (size > rest.size()) fail_damaged(file_, "its pickle is incomplete");
    return text_of(std::exchange(rest, rest.subspan(size)).first(size));
  }

  template <typename T>
  T number() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }

  std::string_view line() {
    const std::string_view text = take(text_of(pickle_.rest_).find('\n'));
    take(1);
    return text;
  }

  bool push(Node node) {
    stack_.push_back(&pickle_.nodes_.emplace_back(std::move(node)));
    return true;
  }

  bool extend(const std::vector<const Node*>& items) {
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }

  Node* top() const {
    expect(!stack_.empty());
    return stack_.back();
  }

  const Node* pop() { return pop_last(1)[0]; }

  std::vector<const Node*> pop_last(std::size_t count) {
    expect(count <= stack_.size());
    std::vector<const Node*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Node*> pop_marked() {
    expect(!marks_.empty());
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop_last(stack_.size() - mark);
  }

  Pickle& pickle_;
  const MappedFile& file_;
  const std::function<bool(std::string_view)>& allowed_;
  std::vector<Node*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint32_t, Node*> memo_;
};

Pickle::Pickle(const MappedFile& file, std::span<const std::byte> bytes,
               const std::function<bool(std::string_view)>& allowed)
    : rest_(bytes) {
  root_ = Reader(*this, file, allowed).read();
}

}  // namespace chaski::checkpoint
