#pragma once

#include "model/footprint.h"
#include "plan/efficiencies.h"
#include "plan/hardware.h"

namespace chaski::plan {

/// Seconds, by what they wait for. An unknown peak adds none.
struct Time {
  double bandwidth = 0, arithmetic = 0, link = 0, latency = 0;

  double total() const { return bandwidth + arithmetic + link + latency; }
};

struct Lengths {
  int input, output;
};

/// How long one replica's steps take, for requests of one length.
class Roofline {
 public:
  Roofline(const model::Model& share, const Peaks& peaks, const Efficiencies& efficiencies,
           Lengths lengths, int step_rows);

  /// Until the first token of a prompt that arrives while `others` decode.
  Time first_token(int others) const;
  /// Of a step in which so many decode, and none starts.
  Time decoding(int sequences) const { return run(sequences, 0); }
  /// The mean time in which each of so many gets a token, when a request starts as soon as one
  /// ends.
  Time steady(int sequences) const;

  const Lengths& lengths() const { return lengths_; }
  /// Whether its times are only lower bounds.
  bool lacks_a_figure() const;

 private:
  Time run(double decoding, double prompts) const;

  model::ModelSpec spec_;
  model::Footprint cost_;
  Peaks peaks_;
  Efficiencies shares_;
  Lengths lengths_;
  int step_rows_;
};

}  // namespace chaski::plan
