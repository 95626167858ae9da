#include "checkpoint/pytorch/reader.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numbers.h"
#include "checkpoint/pytorch/pickle.h"
#include "checkpoint/pytorch/zip.h"

namespace chaski::checkpoint {
namespace {

using Node = Pickle::Node;
using Kind = Node::Kind;
using Storages = std::map<std::string, std::span<const std::byte>>;

constexpr std::string_view kTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTypedTensor = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kSubclass = "torch._tensor._rebuild_from_type_v2";

constexpr auto kOtherNames = std::to_array<std::string_view>(
    {kTensor, kTypedTensor, kParameter, kParameterWithState, kSubclass, "collections.OrderedDict",
     "torch.Tensor", "torch.nn.parameter.Parameter", "torch.Size"});

constexpr auto kTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"torch.FloatStorage", "F32"},
    {"torch.HalfStorage", "F16"},
    {"torch.BFloat16Storage", "BF16"},
    {"torch.DoubleStorage", "F64"},
    {"torch.LongStorage", "I64"},
    {"torch.IntStorage", "I32"},
    {"torch.ShortStorage", "I16"},
    {"torch.CharStorage", "I8"},
    {"torch.ByteStorage", "U8"},
    {"torch.BoolStorage", "BOOL"},
    {"torch.storage.UntypedStorage", "U8"},
    {"torch.float8_e4m3fn", "F8_E4M3"},
    {"torch.float8_e5m2", "F8_E5M2"},
});

/// Empty for any other name.
std::string_view type_named(std::string_view name) {
  for (const auto& [torch_name, type] : kTypes) {
    if (torch_name == name) return type;
  }
  return {};
}

bool describes_tensors(std::string_view name) {
  return !type_named(name).empty() || std::ranges::count(kOtherNames, name) > 0;
}

/// A tensor whose bytes are not found yet.
struct View {
  std::string name;
  Tensor tensor;
  std::string storage;
  std::int64_t offset;  ///< in elements
};

class ViewReader {
 public:
  explicit ViewReader(std::shared_ptr<const MappedFile> file) : file_(std::move(file)) {}

  /// Values that are no tensors, such as a step count, are left out.
  std::vector<View> read(const Node& dict) const {
    std::vector<View> views;
    for (std::size_t i = 0; i + 1 < dict.items.size(); i += 2) {
      const Node* call = dict.items[i + 1];
      if (call->kind != Kind::Call) continue;
      if (call->text == kParameter || call->text == kParameterWithState)
        call = &item(*call->arguments, 0, Kind::Call);
      if (call->text == kTensor || call->text == kTypedTensor) {
        views.push_back(view_of(dict.items[i]->text, call->text, *call->arguments));
      } else if (call->text == kSubclass) {
        views.push_back(view_of(dict.items[i]->text, item(*call->arguments, 0, Kind::Name).text,
                                item(*call->arguments, 2, Kind::Container)));
      }
    }
    if (views.empty())
      fail("{} holds no dict of tensors; save the model's state_dict", file_->path().string());
    return views;
  }

 private:
  const Node& item(const Node& list, std::size_t index, Kind kind) const {
    if (index >= list.items.size() || list.items[index]->kind != kind)
      fail_damaged(*file_, "its pickle describes a tensor wrongly");
    return *list.items[index];
  }

  std::vector<std::int64_t> integers(const Node& list) const {
    constexpr std::size_t kMaxDimensions = 64;
    if (list.items.size() > kMaxDimensions)
      fail_damaged(*file_, "a tensor has too many dimensions");
    std::vector<std::int64_t> values(list.items.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = item(list, i, Kind::Integer).integer;
    return values;
  }

  View view_of(const std::string& name, std::string_view builder, const Node& arguments) const {
    const Node& storage = *item(arguments, 0, Kind::PersistentId).arguments;
    const Node& type =
        builder == kTypedTensor ? item(arguments, 6, Kind::Name) : item(storage, 1, Kind::Name);
    if (type_named(type.text).empty()) fail_damaged(*file_, "a tensor has no type");
    return {name.substr(0, 500),
            {.type = std::string(type_named(type.text)),
             .shape = integers(item(arguments, 2, Kind::Container)),
             .file = file_,
             .strides = integers(item(arguments, 3, Kind::Container))},
            item(storage, 2, Kind::String).text.substr(0, 500),
            item(arguments, 1, Kind::Integer).integer};
  }

  std::shared_ptr<const MappedFile> file_;
};

Tensor placed(View view, const Storages& storages) {
  Tensor& tensor = view.tensor;
  const auto storage = storages.find(view.storage);
  if (storage == storages.end())
    fail_damaged(*tensor.file, fmt::format("it lacks the data of tensor {}", view.name));
  const BlockSize element = *element_of(tensor.type);
  if (stored_size(view.name, tensor, element) == 0) return tensor;

  const auto capacity = static_cast<std::int64_t>(storage->second.size() / element.bytes);
  bool fits =
      view.offset >= 0 && view.offset < capacity && tensor.strides.size() == tensor.shape.size();
  bool is_plain = true;
  std::int64_t reach = 1;
  for (std::size_t axis = tensor.shape.size(); fits && axis-- > 0;) {
    const std::int64_t steps = tensor.shape[axis] - 1;
    const std::int64_t stride = tensor.strides[axis];
    if (steps == 0) continue;
    fits = stride >= 0 && stride <= (capacity - view.offset - reach) / steps;
    is_plain = is_plain && stride == reach;
    if (fits) reach += steps * stride;
  }
  if (!fits) fail_damaged(*tensor.file, fmt::format("tensor {} lies outside its data", view.name));
  if (is_plain) tensor.strides.clear();
  tensor.bytes = storage->second.subspan(view.offset * element.bytes, reach * element.bytes);
  return tensor;
}

struct Contents {
  std::vector<View> views;
  Storages storages;
};

Contents read_archive(const std::shared_ptr<const MappedFile>& file) {
  Contents contents;
  for (const auto& [path, bytes] : stored_zip_entries(*file)) {
    const std::string name = path.substr(path.find('/') + 1);
    if (name == "byteorder" && text_of(bytes) != "little")
      fail("{} is big-endian; use a little-endian copy", file->path().string());
    if (name == "data.pkl")
      contents.views = ViewReader(file).read(Pickle(*file, bytes, describes_tensors).root());
    if (name.starts_with("data/")) contents.storages[name.substr(5)] = bytes;
  }
  if (contents.views.empty())
    fail("{} is an archive, but not one that torch.save wrote", file->path().string());
  return contents;
}

/// Three pickles of versions, the dict, a list of its storages, and then each with its length.
Contents read_old_form(const std::shared_ptr<const MappedFile>& file) {
  std::span<const std::byte> rest = file->bytes();
  for (int i = 0; i < 3; ++i) rest = Pickle(*file, rest, describes_tensors).rest();
  const Pickle dict(*file, rest, describes_tensors);
  const Pickle keys(*file, dict.rest(), describes_tensors);
  Contents contents{ViewReader(file).read(dict.root())};
  std::map<std::string, std::uint64_t> element_bytes;
  for (const View& view : contents.views)
    element_bytes[view.storage] = element_of(view.tensor.type)->bytes;

  std::uint64_t position = file->bytes().size() - keys.rest().size();
  for (const Node* key : keys.root().items) {
    if (!element_bytes.contains(key->text))
      fail("{} holds more than a dict of tensors; save the model's state_dict",
           file->path().string());
    const auto count =
        load_unaligned<std::uint64_t>(slice(*file, position, 0, 8, "its data").data());
    const std::uint64_t size =
        std::min<std::uint64_t>(count, file->bytes().size()) * element_bytes[key->text];
    contents.storages[key->text] = slice(*file, position, 8, size, "its data");
    position += 8 + size;
  }
  return contents;
}

}  // namespace

Tensors read_pytorch(const std::filesystem::path& path) {
  const auto file = map_checkpoint_file(path);
  const Contents contents =
      text_of(file->bytes()).starts_with("PK") ? read_archive(file) : read_old_form(file);
  Tensors tensors;
  for (const View& view : contents.views)
    add_tensor(tensors, view.name, placed(view, contents.storages));
  file->release(file->bytes());
  return tensors;
}

}  // namespace chaski::checkpoint
