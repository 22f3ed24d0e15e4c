// Line charts in SVG.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rondel::cli {

struct Line {
  std::string name;
  double first_x;              // the x of the first value; each next one is 1 further
  std::vector<double> values;  // NaN leaves a gap
};

// A shaded area in the colour of a chart's second line.
struct Band {
  std::string name;
  double first_x;
  std::vector<double> lower;
  std::vector<double> upper;
};

struct Chart {
  std::string title;
  std::string x_name;
  std::vector<Line> lines;
  std::optional<Band> band = {};
  std::map<int64_t, std::string> x_labels = {};  // in place of the numbers along the x axis
};

// An SVG document with the charts one above another.
std::string svg_of(const std::vector<Chart>& charts);

}  // namespace rondel::cli
