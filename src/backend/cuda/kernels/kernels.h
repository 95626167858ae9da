#pragma once

#include "backend/cuda/attention/attention_args.h"
#include "backend/cuda/experts/expert_args.h"
#include "backend/cuda/matmul/matmul_args.h"
#include "backend/cuda/state/state_args.h"

namespace chaski::backend::cuda {

struct Queue;

void launch(Queue& queue, const Embed& embed);
void launch(Queue& queue, const EmbedTiles& embed);
void launch(Queue& queue, const KeepRows& keep);
void launch(Queue& queue, const DrawWeights& draw);
void launch(Queue& queue, const RoundWeights& round);
void launch(Queue& queue, const Unpack& unpack);
void launch(Queue& queue, const Gather& gather);
void launch(Queue& queue, const RoundRows& round);
void launch(Queue& queue, const Fingerprint& print);
void launch(Queue& queue, const Normalize& norm);
void launch(Queue& queue, const NormalizeHeads& norm);
void launch(Queue& queue, const Finish& finish);
void launch(Queue& queue, const FewTokenMatmul& few);
void launch(Queue& queue, const TileMatmul& matmul);
void launch(Queue& queue, const Shrink& shrink);
void launch(Queue& queue, const Expand& expand);
void launch(Queue& queue, const CopyBlocks& copy);
void launch(Queue& queue, const RopeAndCache& rope);
void launch(Queue& queue, const Attend& attend);
void launch(Queue& queue, const JoinSplits& join);
void launch(Queue& queue, const AllReduce& reduce);
void launch(Queue& queue, const AllGather& gather);
void launch(Queue& queue, const JoinColumns& join);
void launch(Queue& queue, const Sample& sample);
void launch(Queue& queue, const MapColumns& map);
void launch(Queue& queue, const RouterLogits& logits);
void launch(Queue& queue, const ChooseExperts& choose);
void launch(Queue& queue, const SortPairs& sort);
void launch(Queue& queue, const GatherPairs& gather);
void launch(Queue& queue, const MixPairs& mix);
void launch(Queue& queue, const RunDeltaNet& net);
void launch(Queue& queue, const DelayRows& delay);

}  // namespace chaski::backend::cuda
