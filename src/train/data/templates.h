#pragma once

#include "chat/template.h"
#include "model/model.h"
#include "train/job/job.h"

namespace chaski::train {

/// The job's chat template, as Jinja that needs nothing else: it has the job's default system
/// prompt and its setting for thinking. So whoever serves with it writes the prompts that were
/// trained.
chat::ChatTemplate template_for(const model::Model& model, const DataOptions& options);

}  // namespace chaski::train
