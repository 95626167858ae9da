#include "backend/cuda/runtime/transfers.h"

#include <algorithm>

namespace chaski::backend::cuda {

void Transfers::reserve(int max_rows, int cache_blocks) {
  constexpr std::size_t kRecordBytesPerRow = 512, kResultBytesPerRow = 64;
  records_.make_room(gpu_, kRecordBytesPerRow * max_rows + sizeof(int) * cache_blocks);
  results_.make_room(gpu_, kResultBytesPerRow * max_rows);
}

bool Transfers::send(const Step& step, const StepRecords& records) {
  if (spare_.empty()) spare_.emplace_back();
  Flight& flight = flights_.emplace_back(std::move(spare_.back()));
  spare_.pop_back();
  flight.tops_offset = records.outputs * sizeof(Sampled);
  flight.result_bytes = flight.tops_offset + records.tops * sizeof(TokenLogprob);
  flight.result.assign(step.outputs.size(), {});
  flight.sent.make_room(gpu_, records.bytes.size());
  flight.received.make_room(gpu_, flight.result_bytes + sizeof counted_);
  std::ranges::copy(records.bytes, flight.sent.at());
  flight.tasks = {flight.sent.at<SampleTask>(records.tasks), step.outputs.size()};

  const bool records_moved = records_.make_room(gpu_, records.bytes.size());
  const bool results_moved = results_.make_room(gpu_, flight.result_bytes);
  gpu_.copy(records_.at(), flight.sent.at(), records.bytes.size());
  return records_moved || results_moved;
}

void Transfers::keep_logits(int output, const std::byte* logits, int vocabulary) {
  std::vector<float>& kept = flights_.back().result[output].score.logits;
  kept.resize(vocabulary);
  gpu_.copy(kept.data(), logits, std::span(kept).size_bytes());
}

void Transfers::receive(bool has_results) {
  Flight& flight = flights_.back();
  if (has_results) gpu_.copy(flight.received.at(), results_.at(), flight.result_bytes);
  if (counter_ != nullptr)
    gpu_.copy(flight.received.at(flight.result_bytes), counter_, sizeof counted_);
  flight.landed = gpu_.mark();
  if (has_results) return;
  flight.landed->wait();
  spare_.push_back(std::move(flight));
  flights_.pop_back();
}

StepResult Transfers::take() {
  Flight& flight = flights_.front();
  flight.landed->wait();
  if (counter_ != nullptr)
    counted_ = load_unaligned<std::uint64_t>(flight.received.at(flight.result_bytes));
  StepResult result = std::move(flight.result);
  for (std::size_t index = 0; index < result.size(); ++index) {
    const auto& [output, first_top] = flight.tasks[index];
    const Sampled& sampled = flight.received.at<Sampled>()[index];
    TokenScore& score = result[index].score;
    result[index].failed = sampled.token < 0;
    score.token = std::max(sampled.token, 0);
    if (result[index].failed || output.top_logprobs == Step::Output::kNoScore) continue;
    score.logprob = sampled.logprob;
    score.rank = sampled.rank;
    const TokenLogprob* top = flight.received.at<TokenLogprob>(flight.tops_offset) + first_top;
    score.top.assign(top, top + output.top_logprobs);
  }
  spare_.push_back(std::move(flight));
  flights_.pop_front();
  return result;
}

}  // namespace chaski::backend::cuda
