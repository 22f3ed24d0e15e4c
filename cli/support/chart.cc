#include "support/chart.h"

#include <algorithm>
#include <cmath>

#include "support/escape.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr int kWidth = 760;
constexpr int kHeight = 300;

// A linear map from the values [least, most] to the pixels [from, to].
struct Scale {
  double from;
  double to;
  double least = HUGE_VAL;
  double most = -HUGE_VAL;

  void include(double value) {
    if (std::isfinite(value))
      std::tie(least, most) = std::pair(std::min(least, value), std::max(most, value));
  }
  double operator()(double value) const {
    return most > least ? from + (to - from) * (value - least) / (most - least) : (from + to) / 2;
  }

  // Round values to label the axis at, no closer than `finest`.
  std::vector<double> ticks(double finest) const {
    if (!(most > least)) return most == least ? std::vector{least} : std::vector<double>();
    const double power = std::pow(10, std::floor(std::log10((most - least) / 2)));
    const double count = (most - least) / power;
    int multiple = 1;
    if (count > 6) multiple = 2;
    if (count > 12) multiple = 5;
    const double step = std::max(finest, power * multiple);
    std::vector<double> values;
    for (int k = 0; k < 20 && (std::ceil(least / step) + k) * step <= most; ++k)
      values.push_back((std::ceil(least / step) + k) * step);
    return values;
  }
};

std::string label(double x, double y, const char* anchor, std::string_view text, const char* color = "#333") {
  return joined("<text x=\"", x, "\" y=\"", y, "\" text-anchor=\"", anchor, "\" fill=\"", color, "\">",
                xml_text(text), "</text>\n");
}

std::string path_of(const Line& line, const Scale& x, const Scale& y) {
  std::string path;
  bool is_joined = false;
  for (size_t i = 0; i < line.values.size(); ++i) {
    const bool was_joined = std::exchange(is_joined, std::isfinite(line.values[i]));
    if (is_joined)
      path += joined(was_joined ? 'L' : 'M', x(line.first_x + static_cast<double>(i)), ' ', y(line.values[i]),
                     was_joined ? "" : "h0");
  }
  return path;
}

std::string outline_of(const Band& band, const Scale& x, const Scale& y) {
  std::string points;
  const size_t count = band.lower.size();
  for (size_t k = 0; k < 2 * count; ++k) {
    const size_t i = k < count ? k : 2 * count - 1 - k;
    points += joined(x(band.first_x + static_cast<double>(i)), ',',
                     y((k < count ? band.lower : band.upper)[i]), ' ');
  }
  return points;
}

std::string drawn(const Chart& chart, int top) {
  constexpr const char* colors[] = {"#1f6fb4", "#d9640a", "#2c8c3c", "#777777"};
  Scale x{100, kWidth - 130};
  Scale y{top + kHeight - 50.0, top + 40.0};
  for (const Line& line : chart.lines) {
    for (size_t i = 0; i < line.values.size(); ++i) {
      x.include(line.first_x + static_cast<double>(i));
      y.include(line.values[i]);
    }
  }
  for (size_t i = 0; chart.band && i < chart.band->lower.size(); ++i) {
    for (const double value : {chart.band->lower[i], chart.band->upper[i]}) y.include(value);
  }
  std::string svg = label(x.from, top + 22, "start", chart.title) +
                    label((x.from + x.to) / 2, y.from + 38, "middle", chart.x_name);
  // Labels of text are wide, so there are only a few.
  for (const double tick : x.ticks(chart.x_labels.empty() ? 1 : std::ceil((x.most - x.least) / 3.5))) {
    const auto text = chart.x_labels.find(std::llround(tick));
    svg += label(x(tick), y.from + 18, "middle", text == chart.x_labels.end() ? joined(tick) : text->second);
  }
  for (const double tick : y.ticks(0))
    svg += joined("<path d=\"M", x.from, ' ', y(tick), 'H', x.to, "\" stroke=\"#ddd\"/>\n",
                  label(x.from - 8, y(tick) + 4, "end", joined(std::setprecision(12), tick)));
  if (chart.band) {
    svg += joined(R"(<polygon opacity="0.25" fill=")", colors[1], "\" stroke=\"", colors[1], "\" points=\"",
                  outline_of(*chart.band, x, y), "\"/>\n",
                  label(x.to + 12, y.to + 4 + 18 * static_cast<double>(chart.lines.size()), "start",
                        chart.band->name, "#e89c5c"));
  }
  for (size_t k = 0; k < chart.lines.size(); ++k) {
    const Line& line = chart.lines[k];
    const char* const color = colors[k % std::size(colors)];
    svg += joined(R"(<path fill="none" stroke-linecap="round" stroke-width=")",
                  line.values.size() == 1 ? 6 : 2, "\" stroke=\"", color, "\" d=\"");
    svg += path_of(line, x, y);
    svg += "\"/>\n" + label(x.to + 12, y.to + 4 + 18 * static_cast<double>(k), "start", line.name, color);
  }
  return svg;
}

}  // namespace

std::string svg_of(const std::vector<Chart>& charts) {
  std::string svg =
      joined(R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="13" width=")",
             kWidth, "\" height=\"", kHeight * charts.size(),
             "\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n");
  for (size_t k = 0; k < charts.size(); ++k) svg += drawn(charts[k], kHeight * static_cast<int>(k));
  return svg + "</svg>\n";
}

}  // namespace rondel::cli
