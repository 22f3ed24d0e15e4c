// The inside of a Layer, and one pass over a tree of them that builds its graph.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "rondel/layers.h"

namespace rondel::layers {

// Moves on whenever any layer changes, as that changes the graphs of those around it.
inline std::atomic<int> edition{0};

// What a parameter is called as an input, and in a checkpoint.
inline std::string parameter_key(const std::string& name) { return "parameters." + name; }

inline void check_layer_depth(int depth) {
  constexpr int limit = 200;
  if (depth > limit) fail("layers are nested deeper than the limit of ", limit);
}

struct LayerData {
  struct RangeSetting {
    std::string name;
    int forward_color;
    int backprop_color;
  };
  struct Models;

  static LayerData& of(const Layer& layer) { return *layer.data_; }
  // Throws if it is not.
  void need_initialized() const;

  std::string name;
  Layer::Build build;
  std::vector<RangeSetting> ranges = {};  // the innermost first
  int depth = 1;                          // of the combinators in it

  // Set by initialising.
  std::optional<Port> input = {};
  int64_t output_size = 0;
  int64_t input_classes = 0;
  NamedTensors parameters = {};
  std::vector<std::pair<std::string, Layer>> children = {};  // by names that differ

  std::mutex mutex = {};  // for the rest
  RandomState random = {};
  std::map<int, std::shared_ptr<const Models>> models = {};  // by kind of use
};

// A value that a model takes, and gives again for its next run.
struct Carried {
  std::string name;
  Term now;
  Term next = {};
};

struct Assembly {
  struct Options {
    bool training = false;
    bool lengths = false;
    bool resets = false;
    bool state = false;
    bool frozen = false;  // the parameters are constants
  };

  Assembly(const Layer& root, const Options& settings, Generator* initial = nullptr);

  Term call(LayerData& layer, const std::string& path, const Term& input);
  // x, and the lengths and the resets if there are any.
  NamedTerms inputs() const;

  Options options;
  Generator* generator;  // set while initialising
  GraphBuilder graph;
  Term x;
  Term lengths;
  Term resets;
  Term clean_x;  // without padding
  Term y;
  Carried random;
  std::vector<Carried> states;
  NamedTerms parameters;  // by path
  std::vector<Tensor> parameter_values;
  std::map<std::pair<const LayerData*, std::string>, Term> known_parameters;
  std::set<const LayerData*> visited;
  int depth = 0;
};

// The port for tensors like the sample: the batch is open, and so are the steps of a sequence.
Port port_like(const std::string& name, const Tensor& sample);
// bool [batch, steps], true within the lengths.
Term within_lengths(const Term& lengths, const Term& sequence);
// With axes of size 1 added at the end.
Term with_rank(Term x, int64_t rank);
Tensor random_tensor(RandomState state);

}  // namespace rondel::layers
