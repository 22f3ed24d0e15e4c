// The commands, and the flags that they take. Each throws rondel::Error for bad input.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rondel/stream.h"

namespace rondel::cli {

struct Flags {
  std::string model;
  int threads = 0;
  std::string precision = "ieee";

  // How the model streams. The lists hold NAME=VALUE.
  std::vector<std::string> state;
  std::vector<std::string> fixed;
  std::vector<std::string> shapes;
  std::vector<std::string> batch_axes;
  std::optional<int64_t> rate;
  std::optional<int64_t> window;
  std::optional<int64_t> hop;
  std::optional<int64_t> context;
  std::string stft;

  // Each is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string format;
  std::optional<int> channel;

  bool pack = false;
  bool keep_metadata = false;
  bool json = false;
  bool dot = false;
  double seconds = 2;
};

void run(const Flags& flags);
void convert(const Flags& flags);
void inspect(const Flags& flags);
void bench(const Flags& flags);

// In setup.cc: the model, with the flags added to what it records about streaming.
Model open_model(const Flags& flags);

}  // namespace rondel::cli
