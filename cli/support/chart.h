// Line charts in SVG.
#pragma once

#include <string>
#include <vector>

namespace rondel::cli {

struct Line {
  std::string name;
  double first_x;  // the x of the first value; each next one is 1 further
  std::vector<double> values;
};

struct Chart {
  std::string title;
  std::string x_name;
  std::vector<Line> lines;
};

// An SVG document with the charts one above another.
std::string svg_of(const std::vector<Chart>& charts);

}  // namespace rondel::cli
