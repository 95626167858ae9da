#pragma once

#include <map>
#include <string>
#include <vector>

namespace chaski::plan {

/// How far an engine stays below a device's limits. docs/planner.md gives the source of each.
struct Efficiencies {
  double bandwidth;  ///< of the peak
  double gemm;       ///< of the peak, for a large 16-bit matmul by itself
  double fp8;        ///< of `gemm`, for an FP8 matmul
  double int8;       ///< of `gemm`, for integers, which are unpacked and scaled too
  double attention;  ///< of `gemm`
  double serving;    ///< of `gemm`, for a whole layer under sustained load
  double link;       ///< of the peak, for an all-reduce
  double online;     ///< of the rate of a full queue, when requests come at random and are streamed
  double overlap;    ///< how much of the shorter of reading and multiplying hides behind the other
  double layer_us;   ///< the cost of a layer that does no work
  double all_reduce_us;

  static Efficiencies of_gpus();
  static Efficiencies of_cpus();

  /// Each of `settings` is NAME=VALUE.
  void change(const std::vector<std::string>& settings);
  std::map<std::string, double> by_name() const;
};

}  // namespace chaski::plan
