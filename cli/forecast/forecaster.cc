#include "forecast/forecaster.h"

#include <algorithm>

#include "commands/commands.h"
#include "support/files.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr const char* kColumnsKey = "rondel.columns";
constexpr const char* kSettingsKey = "rondel.forecast";
// The task of a forecaster that has kSettingsKey. It differs from "forecast", the task of one without
// settings, so that a release which cannot read the settings refuses the file.
constexpr const char* kTask = "forecast/2";

// Each setting that is stored, with its key.
template <class Self, class Visitor>
void for_each_setting(Self& forecaster, const Visitor& visit) {
  visit("targets", forecaster.targets);
  visit("quantiles", forecaster.quantiles);
  visit("never_negative", forecaster.never_negative);
  visit("id", forecaster.reading.ids);
  visit("date", forecaster.reading.dates);
  visit("date_format", forecaster.reading.date_format);
  visit("missing", forecaster.reading.missing);
  visit("real", forecaster.reading.real);
  visit("decimal", forecaster.reading.decimal);
  visit("fill", forecaster.reading.fill);
  visit("ignore_gaps", forecaster.reading.ignores_gaps);
}

Interval interval_from(const Json& json) {
  Interval interval{static_cast<Interval::Unit>(json.at("unit").get<uint8_t>()), json.at("size"),
                    json.at("open").get<std::vector<int64_t>>(), json.at("day")};
  const bool is_calendar = interval.unit != Interval::Unit::number && interval.size >= 1;
  const Interval::Unit unit = interval.unit;
  const auto is_outside = [unit](int64_t step) {
    return unit == Interval::Unit::months ? step < 1 || step > 28 : step < 0 || step > int64_t{7} * 86400;
  };
  if (interval.unit > Interval::Unit::months || !(interval.size > 0 && interval.seconds() < 1e11) ||
      interval.day < 1 || interval.day > 31 || (!interval.open.empty() && !is_calendar) ||
      std::ranges::any_of(interval.open, is_outside))
    fail("the forecaster's interval is damaged");
  return interval;
}

void read_settings(const std::string& text, Forecaster& forecaster) try {
  const Json json = Json::parse(text);
  for_each_setting(forecaster, [&](const char* key, auto& value) { value = json.value(key, value); });
  if (json.contains("interval")) forecaster.reading.interval = interval_from(json.at("interval"));
  for (const Json& cycle : json.at("cycles"))
    forecaster.cycles.push_back({cycle.at(0), std::clamp<int64_t>(cycle.at(1), 0, 64)});
} catch (const Json::exception& error) {
  fail("the forecaster's settings are damaged: ", error.what());
}

}  // namespace

int64_t Forecaster::calendar_size() const {
  int64_t size = 0;
  for (const Cycle& cycle : cycles) size += 2 * cycle.harmonics;
  return size;
}

bool Forecaster::stops_at_zero(const Series& series, int64_t target) const {
  // A short file may happen to have no negative value, so the training file counts too. If the negative
  // values there may be another series', this one must show its floor by reaching it.
  const double lowest = series.lowest[target];
  return never_negative.contains(target) ? lowest >= 0 : lowest == 0 && !reading.ids.empty();
}

SeriesFile Forecaster::read(const std::string& path) const {
  try {
    return parse_series(read_all(path, "the data"), reading, targets);
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }
}

Metadata metadata_of(const Forecaster& forecaster) {
  Json json{{"cycles", Json::array()}};
  for_each_setting(forecaster, [&](const char* key, const auto& value) { json[key] = value; });
  if (const std::optional<Interval>& interval = forecaster.reading.interval)
    json["interval"] = {
        {"unit", interval->unit}, {"size", interval->size}, {"open", interval->open}, {"day", interval->day}};
  for (const Cycle& cycle : forecaster.cycles) json["cycles"].push_back({cycle.seconds, cycle.harmonics});
  return {{kTaskKey, kTask},
          {kColumnsKey, json_list(forecaster.reading.columns)},
          {kSettingsKey, json_text(json)}};
}

std::optional<Forecaster> forecaster_of(const Model& model) {
  Metadata metadata = model.metadata();
  if (metadata[kTaskKey] != kTask && metadata[kTaskKey] != "forecast") return {};
  Forecaster forecaster{{.columns = texts_in_json(metadata[kColumnsKey])}};
  if (metadata[kTaskKey] == kTask) {
    read_settings(metadata[kSettingsKey], forecaster);
  } else {
    forecaster.reading.read_as_first_release();
  }
  const auto shape = model.streaming().shapes.find("x");
  const std::vector<Port>& outputs = model.outputs();
  const bool has_horizon = !outputs.empty() && outputs[0].shape && outputs[0].shape->size() >= 2 &&
                           (*outputs[0].shape)[1].index() == 0;
  if (forecaster.targets < 1 || forecaster.targets > forecaster.columns() ||
      shape == model.streaming().shapes.end() || shape->second.size() != 3 || shape->second[1] < 1 ||
      !has_horizon)
    fail("the forecaster does not record its columns, its lookback and its horizon");
  forecaster.lookback = shape->second[1];
  forecaster.horizon = std::get<0>((*outputs[0].shape)[1]);
  return forecaster;
}

}  // namespace rondel::cli
