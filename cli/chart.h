// Line charts in SVG.
#pragma once

#include <string>
#include <vector>

namespace rondel::cli {

struct Line {
  std::string name;
  double first_x;  // the values lie one apart from here
  std::vector<double> values;
};

struct Chart {
  std::string title;
  std::string x_name;
  std::vector<Line> lines;
};

// One above another.
std::string svg_of(const std::vector<Chart>& charts);

}  // namespace rondel::cli
