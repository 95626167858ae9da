#include "train/data/passes.h"

#include <algorithm>

#include "base/random.h"

namespace chaski::train {
namespace {

void add_to_pass(const Sequence& sequence, std::optional<std::uint64_t> dropout_key, Pass& pass) {
  pass.sequences.push_back({pass.size(), sequence.size()});
  for (int position = 0; position < sequence.size(); ++position) {
    pass.tokens.push_back(sequence.tokens[position]);
    pass.targets.push_back(position + 1 < sequence.size() ? sequence.labels[position + 1]
                                                          : kNoLabel);
    pass.positions.push_back(position);
    if (dropout_key) pass.dropout_keys.push_back(random_bits(*dropout_key, position));
  }
}

}  // namespace

Passes passes_of(const std::vector<Example>& examples, std::span<const int> chosen,
                 PassLayout layout, std::optional<std::uint64_t> dropout_key) {
  Passes own;
  std::vector<std::int64_t> loads(layout.ranks);
  std::uint64_t number = 0;
  for (int place = 0; place < std::ssize(chosen); ++place) {
    for (const Sequence& sequence : examples[chosen[place]].sequences) {
      ++number;
      own.tokens += sequence.size();
      own.targets += sequence.targets();
      // A sequence goes to the rank with the fewest tokens, and there to the first pass with room.
      const auto lightest = std::ranges::min_element(loads);
      *lightest += sequence.size();
      if (lightest - loads.begin() != layout.rank) continue;
      const auto has_room = [&](const Pass& pass) {
        return pass.size() + sequence.size() <= layout.max_tokens;
      };
      const std::size_t index = std::ranges::find_if(own.passes, has_room) - own.passes.begin();
      own.passes.resize(std::max(own.passes.size(), index + 1));
      own.owners.resize(own.passes.size());
      add_to_pass(sequence,
                  dropout_key ? std::optional(random_bits(*dropout_key, number)) : std::nullopt,
                  own.passes[index]);
      own.owners[index].push_back(place);
    }
  }
  return own;
}

}  // namespace chaski::train
