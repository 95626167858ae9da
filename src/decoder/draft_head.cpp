#include "decoder/draft_head.h"

#include "model/cache_layout.h"

namespace chaski::decoder {

DraftHead::DraftHead(Workspace& workspace, const model::DraftHeadWeights& weights,
                     const Embedding& embedding, const Head& head, Progress& progress)
    : workspace_(workspace),
      embedding_(embedding),
      head_(head),
      streams_(workspace.buffer(Use::Draft, workspace.spec().residual_width())),
      earlier_hidden_(workspace.device().allocate_history(draft_history_of(workspace.spec()))),
      embedding_norm_(workspace.upload(weights.embedding_norm)),
      hidden_norm_(workspace.upload(weights.hidden_norm)),
      embedding_projection_(workspace, weights.embedding_projection, workspace.normed(), progress),
      hidden_projection_(workspace, weights.hidden_projection, workspace.normed(), progress),
      layer_({workspace, workspace.spec().layer_count(), weights.layer, {}, progress}),
      head_input_(workspace, weights.final_norm, weights.final_gates, progress) {}

void DraftHead::follow(Pass pass, View hidden) const {
  pass.has_adapters = false;
  const View streams = pass.view(streams_), normed = pass.view(workspace_.normed());
  // One stream is taken after the final norm, and several before they are mixed.
  const bool has_one_stream = workspace_.spec().streams == 1;
  if (has_one_stream) head_.input().forward(pass, hidden, normed);
  pass.ops.delay(*earlier_hidden_, has_one_stream ? normed : hidden, streams);
  join(pass, streams);
  layer_.cache(pass, streams);
}

void DraftHead::guess(const Pass& pass) const {
  const View streams = pass.view(streams_), normed = pass.view(workspace_.normed());
  pass.ops.recall(*earlier_hidden_, streams);
  join(pass, streams);
  layer_.mix(pass, streams);
  layer_.finish(pass, streams);
  head_input_.forward(pass, streams, normed);
  pass.ops.remember(*earlier_hidden_, workspace_.spec().streams == 1 ? normed : streams);
  head_.sample(normed);
}

void DraftHead::join(const Pass& pass, View streams) const {  // [row][streams × hidden]
  const model::ModelSpec& spec = workspace_.spec();
  const View input = pass.view(workspace_.normed());  // [row][hidden]
  const View of_token = pass.view(workspace_.buffer(Use::Branch, spec.hidden));
  const View joined = pass.view(workspace_.buffer(Use::Mixed, spec.hidden));
  embedding_.look_up(pass, input);
  pass.ops.norm(input, *embedding_norm_, input);
  embedding_projection_.forward(pass, input, of_token);
  pass.ops.norm_streams(streams, *hidden_norm_, spec.streams, streams);
  for (int first = 0; first < spec.residual_width(); first += spec.hidden) {
    pass.ops.copy_columns(streams, first, input);
    hidden_projection_.forward(pass, input, joined);
    pass.ops.add(of_token, 1, joined);
    pass.ops.write_columns(joined, first, streams);
  }
}

}  // namespace chaski::decoder
