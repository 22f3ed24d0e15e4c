#include "csv/dates.h"

#include <date/date.h>
#include <date/iso_week.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "csv/date_format.h"
#include "csv/date_parts.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

enum class DateOrder : uint8_t { day_first, month_first, year_first };

// The time in the cell, if it is a real one in this order. Years of two digits run from `first_year`.
std::optional<Moment> moment_of(const DateParts& parts, DateOrder order, int first_year = 1969) {
  if (!parts.is_valid) return {};
  if (parts.count() == 0) return parts.seconds ? std::optional(Moment{*parts.seconds, {}}) : std::nullopt;
  std::vector<int> rest = parts.numbers;
  int year = parts.year;
  if (year == 0) {
    if (parts.count() < 2 || rest.empty()) return {};
    const auto place = order == DateOrder::year_first ? rest.begin() : rest.end() - 1;
    year = first_year + (*place + 100 - first_year % 100) % 100;
    rest.erase(place);
  }
  if (parts.month > 0) rest.insert(rest.begin(), parts.month);
  if (rest.empty() || rest.size() > 2) return {};
  date::sys_days day;
  if (parts.period == 'w') {
    const auto week = iso_week::year(year) / iso_week::weeknum(rest[0]) / iso_week::mon;
    if (rest[0] < 1 || rest[0] > 53) return {};
    day = date::sys_days(week) + date::days(rest.size() == 2 ? rest[1] - 1 : 0);
  } else {
    if (parts.period == 'q') rest[0] = 3 * rest[0] - 2;
    if (rest.size() == 2 && parts.month == 0 && !parts.is_year_first && order == DateOrder::day_first)
      std::swap(rest[0], rest[1]);
    rest.resize(2, 1);
    const date::year_month_day calendar = date::year(year) / rest[0] / rest[1];
    if (rest[0] > 12 || rest[1] > 31 || !calendar.ok()) return {};
    day = calendar;
  }
  return Moment{day.time_since_epoch().count() * kSecondsInDay + parts.seconds.value_or(0), parts.offset};
}

// Where a century of two-digit years starts: after the longest run of years that the cells lack.
int first_year_of(const std::vector<DateParts>& cells, DateOrder order) {
  std::set<int> years;
  for (const DateParts& parts : cells) {
    if (parts.year == 0 && !parts.numbers.empty())
      years.insert(order == DateOrder::year_first ? parts.numbers.front() : parts.numbers.back());
  }
  int last = years.empty() ? 68 : *years.rbegin();
  int before = last - 100;
  for (int longest = 0; const int year : years) {
    if (year - before > longest) std::tie(longest, last) = std::pair(year - before, (before + 100) % 100);
    before = year;
  }
  return last + (last < 69 ? 2000 : 1900) - 99;
}

// All the cells in one order of day, month and year, up to the first that does not fit it.
struct DateReading {
  DateReading(const std::vector<DateParts>& cells, DateOrder order) {
    const int first_year = first_year_of(cells, order);
    for (const DateParts& parts : cells) {
      const std::optional<Moment> moment = moment_of(parts, order, first_year);
      if (!moment) break;
      moments.push_back(*moment);
    }
  }
  double span() const {
    const auto [least, most] = std::ranges::minmax(moments, {}, &Moment::time);
    return most.time - least.time;
  }

  std::vector<Moment> moments;
};

std::vector<Moment> moments_in_any_order(const std::vector<std::string>& cells,
                                         const std::function<std::string(size_t)>& place) {
  const std::vector<DateParts> parts(cells.begin(), cells.end());
  const DateReading days(parts, DateOrder::day_first);
  const DateReading months(parts, DateOrder::month_first);
  const DateReading years(parts, DateOrder::year_first);
  const auto fits = [&](const DateReading& reading) { return reading.moments.size() == cells.size(); };
  const DateReading& usual = fits(days) ? days : months;
  // With days taken for years, the dates would lie far apart.
  if (fits(years) && (!fits(usual) || 2 * years.span() < usual.span())) return years.moments;
  if (!fits(usual))
    fail(place(std::max({days.moments.size(), months.moments.size(), years.moments.size()})),
         " is not a date like those above it; if it is one, give its form with --date-format");
  if (fits(days) && fits(months) && !parts[0].has_dots) {
    const size_t k =
        std::ranges::mismatch(days.moments, months.moments, {}, &Moment::time, &Moment::time).in1 -
        days.moments.begin();
    if (k < cells.size())
      fail(place(k),
           " is ambiguous: the day or the month may come first. Say which with --date-format, as in ",
           "%d/%m/%Y or %m/%d/%Y");
  }
  return usual.moments;
}

// Times with several offsets from UTC are put on the clock of the least, unless they are whole days.
Times on_one_clock(const std::vector<Moment>& moments) {
  const Moment latest = std::ranges::max(moments, {}, &Moment::time);
  const bool is_daily = std::ranges::all_of(
      moments, [&](const Moment& each) { return std::fmod(latest.time - each.time, kSecondsInDay) == 0; });
  const auto offset_of = [&](const Moment& each) {
    return is_daily ? 0 : 60.0 * each.offset.value_or(latest.offset.value_or(0));
  };
  const double least = offset_of(std::ranges::min(moments, {}, offset_of));
  Times times{{}, {true, !is_daily || std::fmod(latest.time, kSecondsInDay) != 0}};
  times.values.reserve(moments.size());
  for (const Moment& each : moments) times.values.push_back(each.time - offset_of(each) + least);
  if (!is_daily)
    std::tie(times.style.offset, times.style.shift) = std::pair(latest.offset, offset_of(latest) - least);
  return times;
}

std::optional<double> time_number(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  const std::optional<double> number = number_in(cell);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

Times times_of_numbers(const std::vector<std::string>& cells, const std::string& name) {
  std::vector<double> numbers(cells.size());
  std::ranges::transform(cells, numbers.begin(), [](const std::string& cell) { return *time_number(cell); });
  const auto range = std::ranges::minmax(numbers);
  const auto as_moments = [&](auto seconds_of) {
    std::vector<Moment> moments(numbers.size());
    std::ranges::transform(numbers, moments.begin(), [&](double each) {
      return Moment{seconds_of(each), {}};
    });
    return on_one_clock(moments);
  };
  // Unix time from 1973 to 2096, in seconds or in thousandths of them, and so on.
  for (const double per_second : {1.0, 1e3, 1e6, 1e9}) {
    if (range.min >= 1e8 * per_second && range.max < 4e9 * per_second)
      return as_moments([&](double each) { return each / per_second; });
  }
  // Spreadsheets count days, and 1970 starts at their 25569.
  if (name.find("dat") != std::string::npos && range.min > 20000 && range.max < 60000)
    return as_moments([](double each) { return std::round((each - 25569) * kSecondsInDay); });
  return {numbers, {}};
}

bool is_compact_month(const std::string& cell) { return cell.size() == 6 && is_compact_date(cell + "01"); }

}  // namespace

TimeKind time_kind_of(const std::string& cell) {
  if (time_number(cell)) return TimeKind::number;
  const DateParts parts(cell);
  if (!parts.is_valid) return TimeKind::other;
  if (parts.count() == 0 && parts.seconds) return TimeKind::clock;
  const auto fits = [&](DateOrder order) { return moment_of(parts, order).has_value(); };
  if (!fits(DateOrder::day_first) && !fits(DateOrder::month_first) && !fits(DateOrder::year_first))
    return TimeKind::other;
  if (parts.count() == 3 || (parts.count() == 2 && parts.year > 0))
    return parts.seconds ? TimeKind::date_and_clock : TimeKind::date;
  return parts.count() == 2 && parts.month > 0 ? TimeKind::month_name : TimeKind::other;
}

bool is_compact_date(const std::string& cell) {
  return cell.size() >= 8 && (cell.starts_with("19") || cell.starts_with("20")) &&
         cell.find_first_not_of("0123456789") == std::string::npos &&
         moment_of(DateParts(cell), DateOrder::year_first);
}

bool fits_format(const std::string& cell, const std::string& format) {
  return moment_by_format(cell, format).has_value();
}

std::string TimeStyle::text(double time) const {
  if (!is_calendar) return joined(std::setprecision(15), time);
  const date::sys_time<std::chrono::microseconds> exact(
      std::chrono::microseconds(std::llround((time + shift) * 1e6)));
  std::string text = date::format(has_clock ? "%F %T" : "%F", exact);
  if (has_clock) text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  if (offset) text += (*offset < 0 ? "-" : "+") + date::format("%R", std::chrono::minutes(std::abs(*offset)));
  return text;
}

Times read_times(const std::vector<std::string>& cells, const std::string& name, const std::string& format,
                 const std::function<std::string(size_t)>& place) {
  if (!format.empty()) {
    std::vector<Moment> moments;
    for (const std::string& cell : cells) {
      const std::optional<Moment> moment = moment_by_format(cell, format);
      if (!moment) fail(place(moments.size()), " does not fit the date format ", format);
      moments.push_back(*moment);
    }
    return on_one_clock(moments);
  }
  if (std::ranges::all_of(cells, is_compact_month)) {
    std::vector<std::string> days = cells;
    for (std::string& day : days) day += "01";
    return on_one_clock(moments_in_any_order(days, place));
  }
  const bool are_numbers =
      std::ranges::all_of(cells, [](const std::string& cell) { return time_number(cell).has_value(); });
  // A column that is mostly of dates such as 20210131 is no count, so a wrong date in it is an error.
  if (are_numbers && 2 * std::ranges::count_if(cells, is_compact_date) <= std::ssize(cells))
    return times_of_numbers(cells, name);
  return on_one_clock(moments_in_any_order(cells, place));
}

}  // namespace rondel::cli
