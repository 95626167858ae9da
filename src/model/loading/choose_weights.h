#pragma once

#include "checkpoint/checkpoint.h"
#include "model/model.h"

// Gives a model that has its spec the weights, and the types, that the options ask for.
namespace chaski::model {

/// Refuses the names of types that no checkpoint could have.
void check_type_names(const ModelOptions& options);

void use_stored_weights(const checkpoint::Checkpoint& checkpoint, const ModelOptions& options,
                        Model& model);

/// `usual_recipe` serves unless the options name one.
void use_random_weights(const ModelOptions& options, const std::string& usual_recipe, Model& model);

}  // namespace chaski::model
