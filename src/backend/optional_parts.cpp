#include "backend/device.h"
#include "base/error.h"

// What a device does when it is asked for something that it should have refused.
namespace chaski::backend {
namespace {

void report_missing_part() {
  ensure(false, "a device refuses the workloads that it cannot run");
}

}  // namespace

void Ops::norm_runs(const Norm& /*norm*/, int /*first*/, int /*count*/, View /*rows*/) {
  report_missing_part();
}

void Ops::copy_columns(View /*in*/, int /*first*/, View /*out*/) {
  report_missing_part();
}

void Ops::write_columns(View /*in*/, int /*first*/, View /*out*/) {
  report_missing_part();
}

void Ops::cache_kv(const AttentionParams& /*params*/, const PositionTables& /*positions*/,
                   const CacheView& /*cache*/, View /*qkv*/) {
  report_missing_part();
}

void Ops::delay(History& /*history*/, View /*in*/, View /*out*/) {
  report_missing_part();
}

void Ops::recall(const History& /*history*/, View /*out*/) {
  report_missing_part();
}

void Ops::remember(History& /*history*/, View /*in*/) {
  report_missing_part();
}

void Ops::gate_by_columns(View /*in*/, int /*first*/, View /*rows*/) {
  report_missing_part();
}

void Ops::delta_net(DeltaNet& /*net*/, View /*in*/, View /*out*/) {
  report_missing_part();
}

void Ops::cache_index_keys(const AttentionParams& /*params*/, const PositionTables& /*positions*/,
                           const CacheView& /*cache*/, Indexer& /*indexer*/, View /*index*/) {
  report_missing_part();
}

void Ops::attend_sparsely(const AttentionParams& /*params*/, const PositionTables& /*positions*/,
                          const CacheView& /*cache*/, View /*index*/, View /*qkv*/, View /*out*/) {
  report_missing_part();
}

void Ops::norm_streams(View /*streams*/, const Norm& /*norm*/, int /*count*/, View /*out*/) {
  report_missing_part();
}

void Ops::mix_streams(View /*streams*/, View /*gates*/, View /*out*/) {
  report_missing_part();
}

void Ops::add_to_streams(View /*in*/, View /*gates*/, int /*first*/, View /*streams*/) {
  report_missing_part();
}

void Ops::gate_value(View /*queries*/, View /*value*/, View /*keys*/) {
  report_missing_part();
}

void Ops::embed_ngrams(NgramTable& /*table*/, View /*tokens*/, View /*out*/) {
  report_missing_part();
}

void Ops::add_convolved(Convolution& /*convolution*/, View /*in*/, View /*out*/) {
  report_missing_part();
}

void Ops::route(View /*in*/, const Router& /*router*/, View /*routes*/) {
  report_missing_part();
}

void Ops::gate_shared_expert(const Router& /*router*/, View /*routes*/, View /*rows*/) {
  report_missing_part();
}

void Ops::mix_experts(View /*in*/, const Router& /*router*/, View /*routes*/, Experts& /*experts*/,
                      const ops::Gating& /*gating*/, bool /*adds*/, View /*out*/) {
  report_missing_part();
}

std::unique_ptr<Router> Device::upload_router(const ops::RouterWeights& /*weights*/,
                                              const ops::Routing& /*routing*/) {
  report_missing_part();
  return nullptr;
}

std::unique_ptr<Experts> Device::upload_experts(std::span<const ops::ExpertWeights> /*weights*/,
                                                Progress& /*progress*/) {
  report_missing_part();
  return nullptr;
}

std::unique_ptr<DeltaNet> Device::upload_delta_net(const ops::DeltaNetShape& /*shape*/,
                                                   const ops::DeltaNetWeights& /*weights*/,
                                                   float /*epsilon*/) {
  report_missing_part();
  return nullptr;
}

std::unique_ptr<History> Device::allocate_history(const ops::HistoryShape& /*shape*/) {
  report_missing_part();
  return nullptr;
}

std::unique_ptr<Convolution> Device::upload_convolution(const ops::ConvolutionShape& /*shape*/,
                                                        std::span<const float> /*weights*/) {
  report_missing_part();
  return nullptr;
}

std::unique_ptr<NgramTable> Device::open_ngram_table(const ops::NgramTableWeights& /*weights*/) {
  report_missing_part();
  return nullptr;
}

std::unique_ptr<Indexer> Device::upload_indexer(const ops::IndexShape& /*shape*/,
                                                const ops::NormWeights& /*key_norm*/,
                                                float /*epsilon*/) {
  report_missing_part();
  return nullptr;
}

}  // namespace chaski::backend
