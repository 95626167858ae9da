#include "parallel/heartbeat.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "chaski/error.h"

namespace chaski::parallel {
namespace {

constexpr int kBeatsASecond = 4;

/// Returns the peer that fell silent, if one does. Silence is counted in beats, so time in which
/// this process was itself stopped does not count.
std::optional<int> beat(Mail& mail, Heartbeat::Peers peers, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  std::vector<int> silences(peers.heard);
  while (!stop.stop_requested()) {
    try {
      for (int peer = 0; peer < peers.told; ++peer) mail.send(peer, Heartbeat::kTag, {});
      while (const auto message = mail.receive(Heartbeat::kTag)) silences.at(message->sender) = 0;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a broken link shows as silence
    }
    for (int peer = 0; peer < peers.heard; ++peer) {
      if (++silences[peer] > Heartbeat::kPatienceSeconds * kBeatsASecond) return peer;
    }
    never.wait_for(lock, stop, std::chrono::milliseconds(1000 / kBeatsASecond),
                   [] { return false; });
  }
  return std::nullopt;
}

}  // namespace

Heartbeat::Heartbeat(Mail& mail, Peers peers, std::function<void(int)> on_silence)
    : thread_([&mail, peers, on_silence = std::move(on_silence)](const std::stop_token& stop) {
        if (const std::optional<int> peer = beat(mail, peers, stop)) on_silence(*peer);
      }) {}

}  // namespace chaski::parallel
