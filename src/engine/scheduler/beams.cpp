#include <algorithm>

#include "engine/scheduler/scheduler.h"

// The scheduler's side of a beam search: which sequences stand for its beams, and whose blocks they
// share.
namespace chaski::engine {

void Scheduler::hand_to_search(const StatePointer& state, backend::OutputResult result) {
  // It was preempted while this step ran, and has nothing left to compute.
  if (state->blocks.empty()) std::erase(waiting_, state);
  state->awaits_search = true;
  Search& search = searches_.at(state->request);
  const auto beam = static_cast<int>(std::ranges::find(search.beams, state) - search.beams.begin());
  if (!search.chooser.offer(beam, state->sequence, std::move(result))) return;

  std::vector<StatePointer> children;
  for (auto& [parent, sequence] : search.chooser.advance()) {
    SequenceState& child =
        *children.emplace_back(std::make_shared<SequenceState>(*search.beams[parent]));
    child.sequence = std::move(sequence);
    child.awaits_search = false;
    child.blocks = cache_.fork(search.beams[parent]->blocks);
  }
  const auto is_own = [&](const StatePointer& other) { return other->request == state->request; };
  auto place = std::ranges::find_if(running_, is_own) - running_.begin();
  std::erase_if(running_, is_own);
  for (const StatePointer& parent : search.beams) release(*parent);
  for (const StatePointer& child : children) {
    if (child->blocks.empty()) {
      child->was_preempted = true;
      waiting_.push_front(child);
    } else {
      running_.insert(running_.begin() + place++, child);
    }
  }
  search.beams = std::move(children);
  if (search.beams.empty()) end_search(state->request, FinishReason::Length, "");
}

void Scheduler::end_search(RequestId id, FinishReason reason, const std::string& error) {
  const auto entry = searches_.extract(id);
  for (int choice = 0; Completion & reply : entry.mapped().chooser.replies(reason, error))
    events_.push_back({id, choice++, std::move(reply)});
}

}  // namespace chaski::engine
