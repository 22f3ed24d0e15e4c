// The modes of a recurrent layer by name, and the states that their cells carry.
#pragma once

#include <span>

#include "rondel/rnn_config.h"

namespace rondel {

// The mode with exactly this name, such as "RNN_TANH".
RONDEL_API RnnMode parse_rnn_mode(std::string_view name);

// The names of all the modes, in the order of the enum.
RONDEL_API std::span<const std::string_view> rnn_mode_names();

// Whether the mode's cell carries a second state, c, beside h.
RONDEL_API bool has_c(RnnMode mode);

}  // namespace rondel
