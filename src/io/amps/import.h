// Guitar-amp models in JSON: Neural Amp Modeler's .nam files, RTNeural's and GuitarML's. Each becomes an
// ordinary network for whole clips, with its time axis recorded. docs/audio.md says what is covered.
#pragma once

#include "graph/graph.h"

namespace rondel::amps {

// Whether the file starts as a JSON object does.
bool is_json(const Storage& bytes);

// Returns a validated network, whose input is "input" and whose output is "output".
graph::Network import_model(const Storage& bytes);

}  // namespace rondel::amps
