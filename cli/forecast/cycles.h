// Choosing the cycles of the calendar that a forecaster is told of.
#pragma once

#include "forecast/parts.h"

namespace rondel::cli {

// Of the day, the week and the year, those whose pattern in the training part also holds in the validation
// part. A network would take any other as a way to learn the training part by heart.
std::vector<Cycle> useful_cycles(const Parts& parts, Forecaster forecaster);

}  // namespace rondel::cli
