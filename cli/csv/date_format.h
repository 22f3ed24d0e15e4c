// Reading a time by a format that the user gives, such as %d/%m/%Y.
#pragma once

#include <optional>
#include <string>

namespace rondel::cli {

struct Moment {
  double time;                // on the clock as it is written
  std::optional<int> offset;  // from UTC, in minutes
};

// Empty if the cell does not fit the format.
std::optional<Moment> moment_by_format(const std::string& cell, const std::string& format);

}  // namespace rondel::cli
