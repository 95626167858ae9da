#include "backend/cpu/experts/packed_experts.h"

#include <algorithm>

namespace chaski::backend::cpu {
namespace {

// A use counts half as much after about 700 steps.
constexpr double kUseDecay = 0.999;

// Packing an expert costs more than reading it once from its file, so experts that are used about
// as often must not keep taking each other's place.
bool is_used_clearly_more(const PackedExpert& one, const PackedExpert& other) {
  return one.use > 1.25 * other.use + 2;
}

void prefetch_bytes(std::span<const std::byte> bytes) {
  constexpr std::size_t kLineBytes = 64;
  for (std::size_t at = 0; at < bytes.size(); at += kLineBytes) __builtin_prefetch(&bytes[at]);
}

}  // namespace

void PackedExpert::pack(std::byte* memory, Packer packer, Progress* progress) {
  for (PackedMatrix* matrix : {&gate, &up, &down}) {
    matrix->pack(memory, packer, progress);
    memory += matrix->held_bytes();
  }
}

void PackedExpert::leave_in_file() {
  for (PackedMatrix* matrix : {&gate, &up, &down}) matrix->leave_in_file();
}

void PackedExpert::release_source() const {
  for (const PackedMatrix* matrix : {&gate, &up, &down}) matrix->release_source();
}

void PackedExpert::prefetch_layout() const {
  for (const PackedMatrix* matrix : {&gate, &up, &down}) {
    prefetch_bytes(std::as_bytes(std::span(matrix->segments())));
    prefetch_bytes(std::as_bytes(std::span(matrix->bands())));
  }
}

void ExpertCache::offer(PackedExpert& expert) {
  while (room_ < expert.bytes()) {
    const auto least = std::ranges::min_element(
        entries_, {}, [](const Entry& entry) { return entry.expert->use; });
    if (least == entries_.end() || !is_used_clearly_more(expert, *least->expert)) return;
    least->expert->leave_in_file();
    room_ += least->expert->bytes();
    std::swap(*least, entries_.back());
    entries_.pop_back();
  }
  const Entry& entry = entries_.emplace_back(Entry{&expert, {expert.bytes(), Pages::Size::Huge}});
  room_ -= expert.bytes();
  expert.pack(entry.pages.data(), packer_, nullptr);
}

PackedExperts::PackedExperts(std::span<const ops::ExpertWeights> weights, Packer packer,
                             Progress& progress) {
  std::size_t bytes = 0;
  for (const ops::ExpertWeights& own : weights) bytes += experts_.emplace_back(own).bytes();
  pages_ = Pages(bytes, Pages::Size::Huge);
  for (std::byte* memory = pages_.data(); PackedExpert & expert : experts_) {
    expert.pack(memory, packer, &progress);
    memory += expert.held_bytes();
  }
  // Reading one expert maps some pages of its neighbours again.
  for (const PackedExpert& expert : experts_) expert.release_source();
}

PackedExperts::PackedExperts(std::span<const ops::ExpertWeights> weights, ExpertCache& cache)
    : cache_(&cache) {
  for (const ops::ExpertWeights& own : weights) experts_.emplace_back(own);
}

void PackedExperts::begin_step(std::span<const int> used) {
  if (cache_ == nullptr) return;
  for (PackedExpert& expert : experts_) expert.use *= kUseDecay;
  for (const int index : used) experts_[index].use += 1;
  for (const int index : used) {
    if (!experts_[index].is_in_memory()) cache_->offer(experts_[index]);
  }
}

void PackedExperts::end_step(std::span<const int> used) const {
  for (const int index : used) {
    if (!experts_[index].is_in_memory()) experts_[index].release_source();
  }
}

}  // namespace chaski::backend::cpu
