#pragma once

#include <string>

#include "model/config/architecture.h"

// Reads the settings of routers and experts from configs and from GGUF.
namespace chaski::model {

/// Reads how many experts there are and how many a token uses. `usual` has the family's defaults
/// and its kind of router. Any other key about experts is refused, unless it is among `own_keys`,
/// which the caller follows, or agrees with `usual`.
ops::Routing read_routing(const Fields& config, ops::Routing usual, KeyList own_keys = {});

/// Gives every layer these experts in place of its MLP, whose width they take.
void replace_mlps(ExpertsSpec experts, ModelSpec& spec);

/// The GGUF keys that `read_gguf_experts` knows.
inline constexpr KeyList kGgufExpertKeys{
    "expert_feed_forward_length expert_gating_func expert_group_count expert_group_used_count "
    "expert_weights_norm expert_weights_scale"};

/// For layers that have their MLPs' widths. `key` starts the architecture's keys.
void read_gguf_experts(const Fields& metadata, const std::string& key, const GgufForm& form,
                       ModelSpec& spec);

}  // namespace chaski::model
