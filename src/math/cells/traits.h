// What a recurrent cell declares about itself, as plain data.
//
// Code that is not compiled once per cell reads these traits instead of testing the mode, and so need not
// include the cells' equations. cell.h explains each constant.
#pragma once

namespace rondel::math {

struct CellTraits {
  int gates;         // kGates
  int saved;         // kSaved
  bool has_c;        // kHasC
  bool reads_h;      // kReadsH
  int summed_gates;  // kSummedGates
};

}  // namespace rondel::math
