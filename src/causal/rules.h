// The rules that convert one node for streaming. Each gets the node, and the context of its shape rule.
#pragma once

#include "causal/converter.h"

namespace rondel::causal {

using graph::InferenceContext;

// Returns false, having done nothing, if the node does not act along the time axis.
using Rule = bool (*)(Converter& to, Node& node, InferenceContext& context);

// In windows.cc: ops whose outputs each depend on a few frames.
void convert_sliding(Converter& to, Node& node, InferenceContext& context,
                     const graph::SlidingWindow& window);
bool convert_pad(Converter& to, Node& node, InferenceContext& context);
bool convert_slice(Converter& to, Node& node, InferenceContext& context);
bool convert_concat(Converter& to, Node& node, InferenceContext& context);
bool convert_reshape(Converter& to, Node& node, InferenceContext& context);
bool convert_resize(Converter& to, Node& node, InferenceContext& context);

// In recurrences.cc: ops that carry a state from frame to frame. `inputs` are those that have the frames.
void convert_recurrent(Converter& to, Node& node, InferenceContext& context,
                       const std::vector<size_t>& inputs);
void convert_cumulative(Converter& to, Node& node, InferenceContext& context);

// In rules.cc: gives the node the sizes of a block, in each input that holds the size of the clip's output.
void use_block_sizes(Converter& to, Node& node, InferenceContext& context, const Place& output);
// Throws unless the node's inputs from `first` on are the same for the whole clip.
void need_timeless(const Converter& to, const Node& node, size_t first);
// The place of an input's frames. Throws unless they fill their axis, and go on for as long as the clip does.
Place plain_place(const Converter& to, ValueId id);

}  // namespace rondel::causal
