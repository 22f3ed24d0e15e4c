// LayerData, the private state of a Layer; and LayerTracer, which walks a tree of layers to build its graph.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "rondel/layers.h"

namespace rondel::layers {

// A parameter's name as a graph's input, and in a checkpoint.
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
  // Throws unless the layer has been initialised.
  void need_initialized() const;

  std::string name;
  Layer::Build build;
  std::vector<RangeSetting> ranges = {};  // profiling ranges, the innermost first
  int depth = 1;                          // how deeply combinators are nested in this layer

  // Incremented when the layer is initialised or given a range, so that cached graphs with it are rebuilt.
  std::atomic<int64_t> version = 0;

  // Set when the layer is initialised.
  std::optional<Port> input = {};
  int64_t output_size = 0;
  int64_t input_classes = 0;
  NamedTensors parameters = {};
  std::vector<std::pair<std::string, Layer>> children = {};  // each with a unique name

  std::mutex mutex = {};  // guards the members below
  RandomState random = {};
  std::map<int, std::shared_ptr<const Models>> models = {};  // cached for each combination of run options
};

// The versions that the layers in a graph had when it was traced.
class LayerVersions {
 public:
  // A layer is added before its children.
  void add(const LayerData& layer) { versions_.emplace_back(&layer, layer.version); }

  // Whether no layer has changed since it was added. The root must be alive; each layer that is unchanged
  // then keeps its children alive.
  bool are_current() const {
    return std::ranges::all_of(versions_,
                               [](const auto& entry) { return entry.first->version == entry.second; });
  }

 private:
  std::vector<std::pair<const LayerData*, int64_t>> versions_;
};

// A value that a model takes as an input (`now`), and returns updated for its next run (`next`).
struct Carried {
  std::string name;
  Term now;
  Term next = {};
};

// Builds the graph of a tree of layers. The constructor does the tracing, and fills in the fields.
struct LayerTracer {
  struct Options {
    bool training = false;
    bool lengths = false;  // the graph takes the sequences' lengths
    bool resets = false;   // the graph takes resets
    bool state = false;    // the layers carry state from run to run
    bool frozen = false;   // the parameters are constants
  };

  // With `initial`, tracing also initialises the layers, and samples their parameters from that generator.
  LayerTracer(const Layer& root, const Options& settings, Generator* initial = nullptr);

  // Adds one layer to the graph, and returns its output.
  Term call(LayerData& layer, const std::string& path, const Term& input);
  // x, and the lengths and the resets if there are any.
  NamedTerms inputs() const;

  Options options;
  Generator* generator;  // set while initialising
  GraphBuilder graph;
  Term x;
  Term lengths;
  Term resets;
  Term clean_x;  // x with its padding set to zero
  Term y;
  Carried random;
  std::vector<Carried> states;
  NamedTerms parameters;  // by path
  std::vector<Tensor> parameter_values;
  std::map<std::pair<const LayerData*, std::string>, Term> known_parameters;
  std::set<const LayerData*> visited;
  LayerVersions versions;
  int depth = 0;
};

// The port for tensors like the sample: the batch is open, and so are the steps of a sequence.
Port port_like(const std::string& name, const Tensor& sample);
// A bool mask [batch, steps] for `sequence`, true within the lengths.
Term within_lengths(const Term& lengths, const Term& sequence);
// x with axes of size 1 added at the end, until it has `rank` axes.
Term with_rank(Term x, int64_t rank);
// The seed and the offset as uint64 [2].
Tensor random_tensor(RandomState state);

}  // namespace rondel::layers
