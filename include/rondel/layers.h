// Layers that compose, infer their sizes from samples, and give their own gradients.
//
//   using namespace rondel::layers;
//   const Layer net = chain({gru(64), last_step(), linear()});
//   net.initialize(x, y);
//   const Forward pass = net.forward({.x = x});
//   const Gradients gradients = pass.backprop(dy);
//
// Sequences are [batch, steps, features], in float32; ids are [batch, steps], in int64. A Layer is a handle,
// and one that is used twice has one set of parameters. rondel/train.h has losses, optimisers and the loop.
#pragma once

#include "rondel/graph.h"
#include "rondel/random.h"
#include "rondel/rnn_config.h"

namespace rondel::layers {

// Contiguous tensors on the CPU. All but x may be left out.
struct Batch {
  Tensor x = {};
  Tensor y = {};        // the targets
  Tensor lengths = {};  // int64 [batch]. What lies past them counts for nothing, in x and in y.
  Tensor mask = {};     // float32 weights for the loss, along its first axes
  Tensor resets = {};   // bool [batch, steps]: recurrent state is zeroed before a marked step
};

struct Gradients {
  Tensor x;  // absent for ids
  NamedTensors parameters;
};

struct Forward {
  Tensor y;
  // From the gradient of y. The batch and the parameters must be as they were.
  std::function<Gradients(const Tensor& dy)> backprop;
};

struct ExportOptions {
  bool lengths = false;  // whether the model has these inputs beside x
  bool resets = false;
  // Gives it an input and an output for each recurrent state, and records them for its streams.
  bool state = false;
  ModelOptions model = {};
};

class Context;

class Layer {
 public:
  // Adds the layer's ops to the graph of x, from which its gradient follows. It is called again for each kind
  // of use, and must ask for the same parameters and children each time.
  using Build = std::function<Term(Context& context, const Term& x)>;

  Layer(std::string name, Build build);

  const std::string& name() const;

  // Infers the sizes that were left open, and draws the parameters of this layer and all inside it. `y` may
  // be left out, or be class numbers.
  const Layer& initialize(const Tensor& x, const Tensor& y = {}, uint64_t seed = 0) const;

  // The layer's own tensors, by paths such as "gru.weight_ih_l0". Writing them changes it.
  NamedTensors parameters() const;

  // In training, dropout applies, and moves the layer's generator on.
  Forward forward(const Batch& batch, bool training = true, const RunOptions& options = {}) const;
  Tensor predict(const Batch& batch, const RunOptions& options = {}) const;

  // For inference, from "x" to "y", with a copy of the parameters.
  Model to_model(const ExportOptions& options = {}) const;

 private:
  friend struct LayerData;
  std::shared_ptr<struct LayerData> data_;
};

// What a layer may ask for while it builds.
class Context {
 public:
  const GraphBuilder& graph() const;
  bool training() const;
  // Each is undefined if the batch has none.
  const Term& lengths() const;
  const Term& resets() const;

  Term call(const Layer& child, const Term& x);
  // With this for the child's output_size(); 0 for none.
  Term call(const Layer& child, const Term& x, int64_t output_size);

  // `make` is called when the layer is initialised.
  Term parameter(const std::string& name, const std::function<Tensor(Generator&)>& make);
  Term parameter(const std::string& name, const Shape& shape, const Distribution& distribution);
  Term parameter(const std::string& name, const Shape& shape, float value);

  // From the samples: the features or classes of y, and the classes of x. Each throws if they did not tell.
  int64_t output_size() const;
  int64_t input_classes() const;

  // The seed and offset for the next random op. Assign that op's second output to it.
  Term& random();

  // A value that is carried from one batch or frame to the next, starting from zeros; undefined if none is.
  // In its shape, "batch" stands for the batch.
  Term state(const std::string& name, const std::vector<SymbolicSize>& shape);
  void set_next_state(const std::string& name, const Term& next);

  // x with zeros past the lengths.
  Term without_padding(const Term& x);

 private:
  friend struct Assembly;
  Context(struct Assembly& assembly, struct LayerData& layer, std::string path)
      : assembly_(assembly), layer_(layer), path_(std::move(path)) {}

  struct Assembly& assembly_;
  struct LayerData& layer_;
  std::string path_;
};

// A size of 0 is inferred. Parameters have PyTorch's names, shapes and starting distributions.
Layer embedding(int64_t width, int64_t classes = 0);
Layer linear(int64_t output_size = 0, bool bias = true);

struct Conv1dOptions {
  int64_t dilation = 1;
  bool causal = false;  // a step sees only itself and those before; else the window is centred
  bool bias = true;
};
// Along the steps, of which it keeps the number.
Layer conv1d(int64_t output_size, int64_t kernel_size, const Conv1dOptions& options = {});

Layer layer_norm(double epsilon = 1e-5);
Layer dropout(double p);

// Any op of one input, such as "Relu", "Tanh", "Sigmoid", "Gelu" or "Softmax".
Layer activation(std::string_view op, Attributes attributes = {});

// It ignores `input_size` and `batch_first`. With `c_sequence`, an LSTM's c follows h among the features.
Layer recurrent(const RnnConfig& config, bool c_sequence = false);
Layer lstm(int64_t hidden_size = 0, int64_t num_layers = 1);
Layer gru(int64_t hidden_size = 0, int64_t num_layers = 1);

// From sequences to [batch, features], within each one's length. An empty sequence gives zeros.
Layer last_step();
Layer mean_pool();

Layer chain(std::vector<Layer> layers);
// Each gets x, and their features are joined.
Layer concatenate(std::vector<Layer> layers);
// x + layer(x)
Layer residual(Layer layer);

// Has the layer run in the range "<name> forward", and its gradient in "<name> backprop". It changes the
// layer in place, and returns it. The name is by default the layer's; rondel/trace.h says where ranges go.
Layer with_range(Layer layer, std::optional<std::string> name = {}, int forward_color = -1,
                 int backprop_color = -1);

}  // namespace rondel::layers
