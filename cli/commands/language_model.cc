// rondel train text, and rondel generate: a model of the next character.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "commands/training.h"
#include "csv/rows.h"
#include "support/escape.h"
#include "support/files.h"
#include "support/json.h"
#include "support/text.h"

namespace rondel::cli {
namespace {

constexpr const char* kCharactersKey = "rondel.characters";

// Calls visit(character) for each code point. A line ends in \n, however it was saved.
template <class Visitor>
void for_each_character(std::string_view text, const Visitor& visit) {
  for (int64_t line = 1; !text.empty();) {
    const auto [bytes, point] = first_character(text);
    if (point < 0) fail("line ", line, " is not UTF-8; save the text as that");
    const bool ends_line = point == '\n' || point == '\r';
    text.remove_prefix(text.starts_with("\r\n") ? 2 : bytes.size());
    line += ends_line ? 1 : 0;
    visit(ends_line ? "\n" : bytes);
  }
}

struct Corpus {
  std::vector<std::string> characters;  // sorted
  Tensor ids;

  explicit Corpus(const std::string& path) try {
    const std::string bytes = read_all(path, "the data");
    const std::string_view text = plain_text(bytes, "text");
    std::map<std::string_view, int64_t> numbers;
    int64_t count = 0;
    for_each_character(text, [&](std::string_view character) {
      numbers.emplace(character, 0);
      ++count;
    });
    for (auto& [character, number] : numbers) {
      number = std::ssize(characters);
      characters.emplace_back(character);
    }
    ids = Tensor::empty({count}, DType::int64);
    int64_t* next = ids.data<int64_t>();
    for_each_character(text, [&](std::string_view character) { *next++ = numbers[character]; });
  } catch (const Error& error) {
    fail(path, ": ", error.what());
  }

  // A dataset of characters [begin, end), in `lanes` lanes, or fewer if the characters do not fill that many.
  train::Dataset pieces(int64_t begin, int64_t end, int64_t lanes, int64_t steps) const {
    const auto from = [&](int64_t first) {
      return Tensor(ids.storage(), {end - begin - 1}, DType::int64, {1}, first);
    };
    return train::pieces_of(from(begin), from(begin + 1), std::min(lanes, (end - begin - 1) / steps), steps);
  }
};

// Samples an id: the first at which the running sum of the probabilities passes `uniform`.
int64_t sampled(std::span<const float> probabilities, double uniform) {
  double sum = 0;
  for (size_t id = 0; id < probabilities.size(); ++id) {
    if ((sum += probabilities[id]) > uniform) return static_cast<int64_t>(id);
  }
  return std::ranges::max_element(probabilities) - probabilities.begin();
}

}  // namespace

void train_text(const Flags& flags) {
  check_training_outputs(flags);
  const Corpus corpus(flags.data);
  const int64_t count = corpus.ids.numel();
  const int64_t training_end = count - count / 20;
  if (count - training_end <= flags.steps)
    fail(flags.data, ": it has ", count, " characters, and --steps ", flags.steps, " needs at least ",
         20 * (flags.steps + 1));
  const int64_t lanes = flags.batch_size.value_or(50);
  const train::Dataset data = corpus.pieces(0, training_end, lanes, flags.steps);
  const double learning_rate = flags.learning_rate.value_or(2e-3);
  train::FitOptions options{.epochs = flags.epochs.value_or(10),
                            .batch_size = lanes,
                            .validation = corpus.pieces(training_end, count, lanes, flags.steps),
                            .patience = flags.patience.value_or(3),
                            .settings = {{"embedding", joined(flags.embedding)},
                                         {"steps", joined(flags.steps)},
                                         {"learning rate", joined(learning_rate)}}};

  const auto classes = std::ssize(corpus.characters);
  RnnConfig config{.mode = RnnMode::LSTM, .hidden_size = 128, .num_layers = 2};
  const layers::Layer body = recurrent_body(flags, config, options.settings);
  const layers::Layer net = layers::chain({layers::embedding(flags.embedding, classes), body,
                                           layers::dropout(config.dropout), layers::linear(classes)});
  train::Trainer trainer(net.initialize(data.take(Shape{0}).x, {}, flags.seed),
                         {train::cross_entropy,
                          {train::AdamW{.learning_rate = learning_rate, .weight_decay = 0}, 5},
                          true,
                          flags.seed,
                          flags.threads});
  std::cout << count << " characters of " << classes << " kinds: " << training_end << " to train, "
            << count - training_end << " to validate" << std::endl;
  const train::FitResult result = fit_for(flags, trainer, data, options, corpus.ids);
  const Model model = net.to_model({.state = true});
  Streaming streaming = model.streaming();
  streaming.shapes["x"] = {1, 1};
  save_training(flags, model.with_streaming(streaming),
                {{kTaskKey, "text"}, {kCharactersKey, json_list(corpus.characters)}}, result, {});
}

void generate(const Flags& flags) {
  if (std::isnan(flags.temperature)) fail("--temperature is NaN, expected 0 or more");
  const Model model = open_model(flags);
  Metadata metadata = model.metadata();
  const std::vector<std::string> characters = texts_in_json(metadata[kCharactersKey]);
  if (metadata[kTaskKey] != "text" || characters.empty())
    fail(flags.model, ": it is not a model from `rondel train text`");
  const auto id_of = [&](std::string_view character) {
    return std::ranges::find(characters, character) - characters.begin();
  };
  std::vector<int64_t> prompt;
  for_each_character(flags.prompt, [&](std::string_view character) {
    if (prompt.emplace_back(id_of(character)) == std::ssize(characters))
      fail("the prompt has \"", character, "\", which the text that the model learnt from does not");
  });
  if (prompt.empty()) prompt = {id_of("\n") % std::ssize(characters)};

  const GraphBuilder graph;
  const Term logits = graph.input({"logits", DType::float32, {{1, 1, std::ssize(characters)}}});
  const Term chances = apply_op("Softmax", {logits / std::max(flags.temperature, 1e-6)});
  Stream soften(graph.model({{"logits", logits}}, {{"chances", chances}}));
  Stream stream(model);
  const auto step = [&](int64_t id) {
    const int64_t shape[] = {1, 1};
    const TensorView input{&id, DType::int64, shape};
    return soften.step(stream.step({&input, 1}))[0].values();
  };
  std::span<const float> next;
  for (const int64_t id : prompt) next = step(id);
  std::cout << flags.prompt;
  Generator generator(flags.seed);
  for (int64_t i = 0; i < flags.length && std::cout; ++i) {
    const int64_t id = sampled(next, *generator.draw(Uniform{}, {}).data());
    std::cout << (characters[id] == "\n" || characters[id] == "\t" ? characters[id]
                                                                   : printable(characters[id]));
    next = step(id);
  }
  std::cout << '\n';
}

}  // namespace rondel::cli
