#include "backend/device.h"
#include "base/error.h"

// What a device does when it is asked for something that it should have refused.
namespace chaski::backend {
namespace {

void report_missing_part() {
  ensure(false, "a device refuses the workloads that it cannot run");
}

}  // namespace

void Sampler::keep_vectors(View /*rows*/) {
  report_missing_part();
}

void Ops::add_position_embeddings(const Matrix& /*positions*/, const Matrix* /*types*/,
                                  View /*rows*/) {
  report_missing_part();
}

void Ops::attend_both_ways(const AttentionParams& /*params*/, View /*qkv*/, View /*out*/) {
  report_missing_part();
}

void Ops::average_output_rows(View /*rows*/) {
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
