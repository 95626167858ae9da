#include "engine/cache/cache_manager.h"

#include <algorithm>
#include <utility>

#include "base/units.h"

namespace chaski::engine {

using backend::Step;

CacheManager::CacheManager(ops::CacheLayout layout, int blocks, int block_size, int states,
                           const SnapshotSpacing& spacing)
    : layout_(std::move(layout)),
      block_size_(block_size),
      pool_(blocks * groups()),
      tree_(groups()) {
  if (states > 0) states_.emplace(states, block_size, spacing.rolling, tree_);
}

int CacheManager::used_blocks() const {
  return divide_up(pool_.used(), groups());
}

CacheManager::Match CacheManager::match(PrefixTree::Name root, std::span<const TokenId> tokens) {
  Match match{root};
  std::vector<int> unbroken_from(groups());
  std::size_t usable = 0;
  for (PrefixTree::Name before = root; std::ssize(tokens) >= block_size_;) {
    PrefixTree::Node* node = tree_.find(before, tokens.first(block_size_));
    if (node == nullptr) break;
    match.nodes.push_back(node);
    const int blocks = ++match.branch;
    bool is_usable = !states_ || node->snapshot >= 0;
    for (int group = 0; group < groups(); ++group) {
      if (node->blocks[group] < 0) unbroken_from[group] = blocks;
      is_usable &= unbroken_from[group] <= first_needed(group, blocks * block_size_);
    }
    if (is_usable) usable = blocks;
    before = node->name;
    tokens = tokens.subspan(block_size_);
  }
  match.nodes.resize(usable);
  return match;
}

int CacheManager::tokens_of(const Match& match) const {
  return static_cast<int>(match.nodes.size()) * block_size_;
}

bool CacheManager::can_start(const Match& match, int size) const {
  const int matched = static_cast<int>(match.nodes.size()), computed = tokens_of(match);
  int needed = 0;
  for (int group = 0; group < groups(); ++group) {
    needed += end_needed(group, computed, size) - matched;
    for (int index = first_needed(group, computed); index < matched; ++index)
      needed += pool_.is_held(match.nodes[index]->blocks[group]) ? 0 : 1;
  }
  return needed <= pool_.available() && (!states_ || states_->has_free_slot());
}

BlockTable CacheManager::start(const Match& match, int prompt_size,
                               std::vector<SnapshotPlace> places) {
  const auto matched = static_cast<int>(match.nodes.size());
  BlockTable table{.blocks = std::vector(matched * groups(), Step::kNoBlock),
                   .root = match.root,
                   .prefix = matched > 0 ? match.nodes.back() : nullptr,
                   .published = matched,
                   .prompt_size = prompt_size,
                   .branch = match.branch};
  PrefixTree::use(table.prefix);
  for (int group = 0; group < groups(); ++group) {
    table.spans.push_back({first_needed(group, tokens_of(match)), matched});
    for (int index = table.spans[group].first; index < matched; ++index) {
      const int block = table.blocks[index * groups() + group] = match.nodes[index]->blocks[group];
      pool_.hold(block);
      contents_[block].outlasts_window = true;
    }
  }
  if (states_) table.state = states_->start(match.nodes, std::move(places));
  return table;
}

void CacheManager::slide(BlockTable& table, int computed) {
  for (int group = 0; group < groups(); ++group) {
    for (int& index = table.spans[group].first; index < first_needed(group, computed); ++index) {
      const int block = std::exchange(table.blocks[index * groups() + group], Step::kNoBlock);
      give_up(block, contents_[block].outlasts_window);
    }
  }
}

bool CacheManager::can_extend(const BlockTable& table, int computed, int size) const {
  int needed = 0;
  for (int group = 0; group < groups(); ++group) {
    needed += std::max(0, end_needed(group, computed, size) - table.spans[group].end) +
              (must_copy(table, group, computed) ? 1 : 0);
  }
  return needed <= pool_.available() &&
         (!states_ || !states_->must_move(table.state) || states_->has_free_slot());
}

void CacheManager::extend(BlockTable& table, int computed, int size,
                          std::vector<Step::BlockCopy>& copies) {
  if (states_ && states_->must_move(table.state)) states_->move(table.state);
  for (int group = 0; group < groups(); ++group) {
    if (must_copy(table, group, computed)) {
      int& block = table.blocks[computed / block_size_ * groups() + group];
      copies.push_back({block, allocate()});
      give_up(std::exchange(block, copies.back().to), true);
    }
    while (table.spans[group].end < end_needed(group, computed, size)) append_block(table, group);
  }
}

int CacheManager::extend_into_free(BlockTable& table, int size) {
  int end = std::ranges::min(table.spans, {}, &BlockTable::Span::end).end;
  for (; end < divide_up(size, block_size_); ++end) {
    if (std::ranges::count(table.spans, end, &BlockTable::Span::end) > pool_.available()) break;
    for (int group = 0; group < groups(); ++group) {
      if (table.spans[group].end == end) append_block(table, group);
    }
  }
  return std::min(size, end * block_size_);
}

void CacheManager::publish(BlockTable& table, std::span<const TokenId> tokens) {
  for (int& index = table.published; index < std::ssize(tokens) / block_size_; ++index) {
    PrefixTree::Node* node = table.prefix =
        tree_.descend(table.root, table.prefix, tokens.subspan(index * block_size_, block_size_));
    for (int group = 0; group < groups(); ++group) {
      const int own = table.blocks[index * groups() + group];
      if (own == Step::kNoBlock) continue;
      bool outlasts_window = false;
      // A prefix that had to be computed again keeps the new blocks, since the old are evicted
      // sooner.
      if (const int old = node->blocks[group]; old >= 0 && !pool_.is_held(old)) {
        pool_.hold(old);
        outlasts_window = contents_[old].outlasts_window;
        give_up(old, false);
      }
      if (node->blocks[group] < 0) {
        node->blocks[group] = own;
        contents_[own] = {node, group, outlasts_window};
        PrefixTree::use(node);
      }
      contents_[node->blocks[group]].outlasts_window |= may_be_matched(table, group, index);
    }
  }
}

void CacheManager::advance_state(BlockTable& table, int drafted, Step& step) {
  if (states_) states_->advance(table.state, {table.prefix, table.published}, drafted, step);
}

BlockTable CacheManager::fork(const BlockTable& table) {
  if (states_ && !table.empty()) states_->share(table.state);
  for (const int block : table.blocks) {
    if (block != Step::kNoBlock) pool_.hold(block);
  }
  PrefixTree::use(table.prefix);
  return table;
}

void CacheManager::release(BlockTable& table) {
  if (states_ && !table.empty()) states_->release(table.state);
  // The tail goes first, because it is of no use without the head.
  for (; !table.blocks.empty(); table.blocks.pop_back()) {
    if (table.blocks.back() != Step::kNoBlock) give_up(table.blocks.back(), true);
  }
  tree_.drop(table.prefix);
  table = {};
}

int CacheManager::end_needed(int group, int computed, int size) const {
  return std::min(divide_up(size, block_size_),
                  first_needed(group, computed) + layout_.max_blocks(group, block_size_));
}

/// Beams share even the block that is being filled, until each writes to it.
bool CacheManager::must_copy(const BlockTable& table, int group, int computed) const {
  return computed % block_size_ != 0 &&
         pool_.is_shared(table.blocks[computed / block_size_ * groups() + group]);
}

/// If every block behind a window stayed cached, a long prompt would touch as much memory as with
/// no window. Later prompts are likely to part from this one near its end, or where it parted
/// itself.
bool CacheManager::may_be_matched(const BlockTable& table, int group, int index) const {
  const auto is_seen_from = [&](int earliest, int latest) {
    return index >= first_needed(group, earliest) && index < divide_up(latest, block_size_);
  };
  const int branch = table.branch * block_size_;
  return is_seen_from(table.prompt_size - 1 - layout_.windows[group], table.prompt_size) ||
         is_seen_from(branch, branch);
}

int CacheManager::allocate() {
  const int block = pool_.allocate();
  if (block == std::ssize(contents_)) contents_.emplace_back();
  unpublish(block);
  return block;
}

void CacheManager::append_block(BlockTable& table, int group) {
  const std::size_t first = std::size_t{1} * table.spans[group].end++ * groups();
  if (first == table.blocks.size()) table.blocks.resize(first + groups(), Step::kNoBlock);
  table.blocks[first + group] = allocate();
}

void CacheManager::unpublish(int block) {
  const Content content = std::exchange(contents_[block], {});
  if (content.node == nullptr) return;
  content.node->blocks[content.group] = -1;
  tree_.drop(content.node);
}

void CacheManager::give_up(int block, bool keeps_contents) {
  if (!keeps_contents && !pool_.is_shared(block)) unpublish(block);
  pool_.release(block, contents_[block].node != nullptr);
}

}  // namespace chaski::engine
