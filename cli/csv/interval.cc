#include "csv/interval.h"

#include <date/date.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "csv/dates.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr double kSecondsInWeek = 7 * kSecondsInDay;
constexpr double kSecondsInMonth = 365.2425 / 12 * kSecondsInDay;
constexpr double kFirstMonday = 4 * kSecondsInDay;  // of 1970

date::year_month_day day_of(double time) {
  return date::sys_days(date::days(static_cast<int>(std::floor(time / kSecondsInDay))));
}
double time_of_day(double time) { return time - std::floor(time / kSecondsInDay) * kSecondsInDay; }

double months_between(double earlier, double later) {
  const auto month_of = [](double time) { return day_of(time).year() / day_of(time).month(); };
  return (month_of(later) - month_of(earlier)).count();
}

// A time as a week and a step within it.
std::pair<double, int64_t> place_in_week(double time, double size) {
  const double week = std::floor((time - kFirstMonday) / kSecondsInWeek);
  return {week, static_cast<int64_t>((time - kFirstMonday - week * kSecondsInWeek) / size)};
}

// The shortest difference that is common. Longer ones are gaps, and a clock may jitter about it.
double usual_difference(std::vector<double> differences) {
  std::ranges::sort(differences);
  const double low = differences[differences.size() / 5];
  const auto first = std::ranges::lower_bound(differences, 0.7 * low);
  return first[(std::ranges::upper_bound(differences, 1.4 * low) - first) / 2];
}

template <class Difference>
std::vector<double> differences_in(const std::vector<std::vector<double>>& series, Difference between) {
  std::vector<double> differences;
  for (const std::vector<double>& times : series) {
    for (size_t k = 1; k < times.size(); ++k) {
      if (times[k] > times[k - 1]) differences.push_back(between(times[k - 1], times[k]));
    }
  }
  return differences;
}

int usual_day_of_month(const std::vector<std::vector<double>>& series) {
  std::map<int, int64_t> counts;
  for (const std::vector<double>& times : series) {
    for (const double time : times) ++counts[static_cast<int>(unsigned{day_of(time).day()})];
  }
  const int day = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  return day >= 28 && counts.contains(31) ? 31 : day;
}

// The steps of the week that the series have, if they leave out at least an eighth of it, week after week.
std::vector<int64_t> open_steps(const std::vector<std::vector<double>>& series, double size) {
  constexpr double least_weeks = 2.5;
  if (size > kSecondsInDay || size < 1 || std::fmod(kSecondsInDay, size) != 0) return {};
  std::set<int64_t> open;
  double longest = 0;
  double count = 0;
  for (const std::vector<double>& times : series) {
    for (const double time : times) open.insert(place_in_week(time, size).second);
    longest = std::max(longest, times.back() - times.front());
    count += static_cast<double>(times.size());
  }
  const auto kept = static_cast<double>(open.size());
  if (longest < least_weeks * kSecondsInWeek || count < least_weeks * kept ||
      8 * kept * size > 7 * kSecondsInWeek)
    return {};
  return {open.begin(), open.end()};
}

// The day of the month, where all from the 28th on count as the 28th, since a month may end on any of them.
int64_t place_in_month(double time) { return std::min(unsigned{day_of(time).day()}, 28U); }

// The days of the month that the series have, if steps of about `size` keep to a few, as the 1st and the
// 15th.
std::vector<int64_t> open_days(const std::vector<std::vector<double>>& series, double size) {
  const double per_month = std::round(kSecondsInMonth / size);
  if (per_month < 2 || per_month > 6) return {};
  std::set<int64_t> open;
  double longest = 0;
  for (const std::vector<double>& times : series) {
    for (const double time : times) open.insert(place_in_month(time));
    longest = std::max(longest, times.back() - times.front());
  }
  if (static_cast<double>(open.size()) != per_month || longest < 2.5 * kSecondsInMonth) return {};
  return {open.begin(), open.end()};
}

int latest_day_of_month(const std::vector<std::vector<double>>& series) {
  unsigned latest = 1;
  for (const std::vector<double>& times : series) {
    for (const double time : times) latest = std::max(latest, unsigned{day_of(time).day()});
  }
  return static_cast<int>(latest);
}

// The time on that day of a later month, or on its last day if it is shorter.
double months_later(double time, int64_t months, int64_t day) {
  const date::year_month month = day_of(time).year() / day_of(time).month() + date::months(months);
  const date::sys_days later = month / std::min(date::day(day), (month / date::last).day());
  return later.time_since_epoch().count() * kSecondsInDay + time_of_day(time);
}

}  // namespace

double Interval::steps_between(double earlier, double later) const {
  if (unit == Unit::months && open.empty()) return months_between(earlier, later) / size;
  if (open.empty()) return (later - earlier) / size;
  const auto number_of = [&](double time) {
    const std::pair<double, int64_t> place = unit == Unit::months
                                                 ? std::pair(months_between(0, time), place_in_month(time))
                                                 : place_in_week(time, size);
    const auto found = std::ranges::lower_bound(open, place.second);
    if (found == open.end() || *found != place.second) return double{NAN};
    return place.first * static_cast<double>(open.size()) + static_cast<double>(found - open.begin());
  };
  return number_of(later) - number_of(earlier);
}

double Interval::after(double time, int64_t steps) const {
  if (open.empty()) {
    return unit == Unit::months ? months_later(time, static_cast<int64_t>(size) * steps, day)
                                : time + size * static_cast<double>(steps);
  }
  const int64_t step = unit == Unit::months ? place_in_month(time) : place_in_week(time, size).second;
  const auto [cycles, rest] =
      std::div(std::ranges::upper_bound(open, step) - open.begin() - 1 + steps, std::ssize(open));
  if (unit == Unit::months) return months_later(time, cycles, open[rest] == 28 ? day : open[rest]);
  return time + static_cast<double>(cycles) * kSecondsInWeek + static_cast<double>(open[rest] - step) * size;
}

double Interval::seconds() const {
  if (unit == Unit::number) return 0;
  return unit == Unit::months ? size * kSecondsInMonth / static_cast<double>(std::max<size_t>(open.size(), 1))
                              : size;
}

int64_t Interval::season() const {
  if (unit == Unit::number) return 0;
  if (unit == Unit::seconds && !open.empty()) {
    std::set<int64_t> days;
    for (const int64_t step : open)
      days.insert(static_cast<int64_t>(static_cast<double>(step) * size / kSecondsInDay));
    return std::ssize(open) / (size < kSecondsInDay && open.size() % days.size() == 0 ? std::ssize(days) : 1);
  }
  for (const double cycle : {kSecondsInDay, kSecondsInWeek, 12 * kSecondsInMonth}) {
    if (cycle > 1.9 * seconds()) return std::llround(cycle / seconds());
  }
  return 0;
}

std::string Interval::text() const {
  if (unit == Unit::number) return joined("at steps of ", size);
  if (unit == Unit::months && !open.empty()) return joined(open.size(), " times a month");
  if (size == kSecondsInDay && open == std::vector<int64_t>{0, 1, 2, 3, 4}) return "every business day";
  const std::pair<double, const char*> names[] = {{12 * kSecondsInMonth, "year"},
                                                  {kSecondsInMonth, "month"},
                                                  {kSecondsInWeek, "week"},
                                                  {kSecondsInDay, "day"},
                                                  {3600, "hour"},
                                                  {60, "minute"}};
  const auto* const name =
      std::ranges::find_if(names, [&](const auto& each) { return std::fmod(seconds(), each.first) == 0; });
  const auto [length, word] = name == std::end(names) ? std::pair(1.0, "second") : *name;
  return (seconds() == length ? joined("every ", word)
                              : joined("every ", seconds() / length, ' ', word, 's')) +
         (open.empty() ? "" : joined(", ", open.size(), " times a week"));
}

Interval find_interval(const std::vector<std::vector<double>>& series, bool is_calendar, Spacing spacing) {
  const std::vector<double> differences = differences_in(series, [](double a, double b) { return b - a; });
  if (differences.empty()) return {is_calendar ? Interval::Unit::seconds : Interval::Unit::number};
  // Rounding to six digits undoes the error of a subtraction, as in 0.3 - 0.2.
  const double exact =
      spacing == Spacing::usual ? usual_difference(differences) : std::ranges::min(differences);
  const double size = exact == std::floor(exact) ? exact : *number_in(joined(exact));
  if (!is_calendar) return {Interval::Unit::number, size};
  const bool is_weekly =
      std::ranges::all_of(differences, [](double each) { return std::fmod(each, kSecondsInWeek) == 0; });
  const double months = std::round(size / kSecondsInMonth);
  if (months >= 1 && std::abs(size - months * kSecondsInMonth) < 3.5 * kSecondsInDay &&
      !(is_weekly && std::ranges::count(differences, size) > std::ssize(differences) * 3 / 4))
    return {Interval::Unit::months, months, {}, usual_day_of_month(series)};
  if (std::vector<int64_t> days = open_days(series, size); !days.empty())
    return {Interval::Unit::months, 1, std::move(days), latest_day_of_month(series)};
  return {Interval::Unit::seconds, size, open_steps(series, size)};
}

bool may_repeat_with_clocks(double time) {
  const unsigned month{day_of(time).month()};
  const bool is_autumn = (month >= 2 && month <= 4) || (month >= 9 && month <= 11);  // in either hemisphere
  return is_autumn && std::fmod(time_of_day(time) + 3600, kSecondsInDay) < 5 * 3600;
}

}  // namespace rondel::cli
