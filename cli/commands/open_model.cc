// Loading the model that a command names, and applying the streaming flags to it.
#include <algorithm>
#include <cmath>

#include "ports/inputs.h"
#include "rondel/internal/arguments.h"
#include "support/files.h"
#include "support/text.h"
#include "system/system.h"

namespace rondel::cli {
namespace {

// Parses whole numbers with commas or x between them.
Shape sizes_in(const char* flag, std::string text) {
  std::ranges::replace(text, 'x', ',');
  std::erase_if(text,
                [](char letter) { return std::string_view("[]()").find(letter) != std::string_view::npos; });
  Shape sizes;
  std::istringstream words(text);
  for (std::string word; std::getline(words, word, ',');) {
    const double size = number_in(word).value_or(-1);
    if (!(size >= 0 && size < 0x1p53) || size != std::floor(size))
      fail(flag, " has \"", word, "\", expected a whole number");
    sizes.push_back(static_cast<int64_t>(size));
  }
  return sizes;
}

Tensor fixed_value(const Port& port, const std::string& text, const Streaming& streaming) {
  const std::string word = lower_case(text);
  std::optional<double> number = number_in(text);
  if (word == "true") number = 1;
  if (word == "false") number = 0;
  if (number) return in_dtype_of(port, Tensor::borrow(&*number, {}).clone());
  const Given given = read_inputs({text}, {port}, {port}, {});
  if (!given.audio.empty()) fail(text, ": a fixed input cannot be audio");
  return given.tables.empty() ? given.tensors.at(port.name)
                              : shaped_for(port, given.tables.at(port.name), streaming);
}

void add_framing(const Flags& flags, Streaming& streaming) {
  if (!flags.rate && !flags.window && !flags.hop && !flags.context && flags.stft.empty()) return;
  if (!streaming.framing && !flags.window && (flags.hop || flags.context || !flags.stft.empty()))
    fail("--hop, --context and --stft need --window, the number of samples in a frame");
  const bool is_new = !streaming.framing || streaming.framing->window == 0;
  Framing& framing = streaming.framing ? *streaming.framing : streaming.framing.emplace();
  if (!flags.stft.empty()) framing.stft = lower_case(flags.stft);
  std::ranges::replace(framing.stft, '_', '-');
  framing.rate = flags.rate.value_or(framing.rate);
  framing.window = flags.window.value_or(framing.window);
  if (is_new) framing.hop = framing.stft.empty() ? framing.window : framing.window / 2;
  framing.hop = flags.hop.value_or(framing.hop);
  const bool keeps_context = !flags.window && !flags.hop && flags.stft.empty();
  const int64_t overlap = framing.hop > 0 && framing.window > framing.hop ? framing.window - framing.hop : 0;
  if (!keeps_context) framing.context = framing.stft.empty() ? overlap : framing.window / 2;
  framing.context = flags.context.value_or(framing.context);
}

}  // namespace

Model open_model(const Flags& flags, bool may_change_rate) {
  const ModelOptions options{
      flags.threads, parse_optional_precision(flags.precision.empty() ? nullptr : flags.precision.c_str())};
  const bool is_pipe = flags.model == "-" || std::filesystem::is_fifo(path_named(flags.model));
  const std::string bytes = is_pipe ? read_all(flags.model, "the model") : "";
  Model model = is_pipe ? Model::parse(Storage::from_buffer(std::as_bytes(std::span(bytes))), options)
                        : Model::load(path_named(flags.model), options);

  for (const std::filesystem::path& weights : external_files_of(model))
    note_input(path_text(weights), "the model's weights");

  Streaming streaming = model.streaming();
  // A model that takes two rates is told of the other through --fix or --window too.
  const int64_t rate = streaming.framing ? streaming.framing->rate : 0;
  if (rate != 0 && flags.rate.value_or(rate) != rate && !may_change_rate && flags.fixed.empty() &&
      !flags.window)
    fail("--rate is ", *flags.rate, ", and the model was made for ", rate,
         " Hz; use --resample, or if that is wrong, record another rate with convert");
  streaming.independent = streaming.independent || flags.independent;
  bool has_changed =
      flags.independent || flags.rate || flags.window || flags.hop || flags.context || !flags.stft.empty();
  const auto for_each = [&](const char* flag, const std::vector<std::string>& settings, const auto& apply) {
    for (const std::string& setting : settings) {
      const auto parts = split_at_port(setting, model.inputs());
      if (!parts)
        fail(flag, " is \"", setting,
             "\", expected NAME=VALUE with the name of an input: ", port_names(model.inputs()));
      apply(*parts->first, parts->second);
      has_changed = true;
    }
  };
  for_each("--state", flags.state,
           [&](const Port& port, const std::string& text) { streaming.state[port.name] = text; });
  for_each("--shape", flags.shapes, [&](const Port& port, const std::string& text) {
    streaming.shapes[port.name] = sizes_in("--shape", text);
  });
  for_each("--fix", flags.fixed, [&](const Port& port, const std::string& text) {
    streaming.fixed[port.name] = fixed_value(port, text, streaming);
  });
  for_each("--batch-axis", flags.batch_axes, [&](const Port& port, const std::string& text) {
    const Shape axes = sizes_in("--batch-axis", text);
    streaming.batch_axes[port.name] = axes.size() == 1 ? axes[0] : -1;
  });
  if (flags.independent || !flags.time.empty()) streaming.time.clear();
  if (!flags.time.empty()) streaming.independent = flags.independent;
  for_each("--time", flags.time, [&](const Port& port, const std::string& text) {
    const std::optional<double> axis = number_in(text);
    if (!axis || *axis != std::floor(*axis) || std::abs(*axis) > kMaxRank)
      fail("--time has \"", text, "\", expected the number of an axis");
    streaming.time[port.name] = static_cast<int64_t>(*axis);
  });
  add_framing(flags, streaming);
  return has_changed ? model.with_streaming(streaming) : model;
}

}  // namespace rondel::cli
