#include "bindings.h"
#include "engine/pooling/prompts.h"
#include "engine/pooling/vectors.h"

namespace chaski::python {
namespace {

using engine::PoolingPrompts;

Request for_text(const PoolingPrompts& prompts, const std::string& field, std::string_view text) {
  return prompts.to_embed({field, text});
}

Request for_ids(const PoolingPrompts& prompts, const std::string& field,
                const std::vector<TokenId>& ids) {
  return prompts.to_embed(field, ids);
}

std::vector<Request> for_pairs(const PoolingPrompts& prompts,
                               const std::vector<std::string>& queries,
                               const std::vector<std::string>& documents) {
  std::vector<Request> requests;
  prompts.to_score(engine::named_texts("queries", queries),
                   engine::named_texts("documents", documents),
                   [&](Request request) { requests.push_back(std::move(request)); });
  return requests;
}

}  // namespace

void bind_pooling(nb::module_& module) {
  nb::class_<PoolingOptions>(module, "PoolingOptions")
      .def(nb::init<>())
      .def_rw("prompt_name", &PoolingOptions::prompt_name)
      .def_rw("instruction", &PoolingOptions::instruction)
      .def_rw("truncate_prompt_tokens", &PoolingOptions::truncate_prompt_tokens)
      .def_rw("dimensions", &PoolingOptions::dimensions)
      .def_rw("use_activation", &PoolingOptions::use_activation);
  nb::class_<PoolingPrompts>(module, "PoolingPrompts")
      .def(nb::init<const Engine&, PoolingOptions, bool>(), nb::keep_alive<1, 2>())
      .def("for_text", &for_text)
      .def("for_ids", &for_ids)
      .def("for_pairs", &for_pairs, WithoutGil());
  module.def("scores_from", [](const std::vector<engine::Vector>& results, std::size_t documents) {
    return engine::scores_from(results, documents);
  });
}

}  // namespace chaski::python
