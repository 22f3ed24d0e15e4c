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

// A batch of examples, as contiguous tensors on the CPU. All but x may be left out.
struct Batch {
  Tensor x = {};        // the inputs
  Tensor y = {};        // the targets
  Tensor lengths = {};  // int64 [batch]: the steps of each sequence; later ones are ignored in x and y
  Tensor mask = {};     // float32 weights for the loss, along its first axes
  Tensor resets = {};   // bool [batch, steps]: recurrent state is zeroed before a marked step
};

// The gradients that Forward::backprop returns.
struct Gradients {
  Tensor x;                 // of the input; undefined if the input is ids
  NamedTensors parameters;  // of the parameters, under the names in Layer::parameters
};

// The result of Layer::forward: the output, and the function that runs the backward pass.
struct Forward {
  Tensor y;
  // Computes the gradients from `dy`, the gradient of y. The function holds its own copy of what it needs of
  // the batch and the parameters, so later changes to those do not affect it.
  std::function<Gradients(const Tensor& dy)> backprop;
};

// What Layer::to_model puts in the model.
struct ExportOptions {
  bool lengths = false;  // whether the model has an input "lengths" beside "x"
  bool resets = false;   // whether the model has an input "resets" beside "x"
  // Whether the model has an input and an output for each recurrent state. The pairs are recorded in
  // Model::streaming, so that a Stream carries the state.
  bool state = false;
  ModelOptions model = {};
};

class Context;

// A part of a network, with its parameters. It is defined by a function that adds ops to a graph.
class RONDEL_API Layer {
 public:
  // The function that defines a layer: it adds the layer's ops to the graph of x, and returns the output. The
  // gradient is derived from those ops. The function is called again for each kind of use, such as training
  // and inference, and must ask for the same parameters and children each time.
  using Build = std::function<Term(Context& context, const Term& x)>;

  // Defines a layer of your own. `name` appears in the paths of its parameters and in profiles.
  Layer(std::string name, Build build);

  const std::string& name() const;

  // Infers the sizes that were left open from samples of the input and the target, and initialises the
  // parameters of this layer and all inside it. `y` may be left out, or be class numbers.
  const Layer& initialize(const Tensor& x, const Tensor& y = {}, uint64_t seed = 0) const;

  // The parameters of this layer and all inside it, by paths such as "gru.weight_ih_l0". They are not copies,
  // so writing to them changes the layer.
  NamedTensors parameters() const;

  // Runs the layer, and keeps what the backward pass needs. With `training`, dropout applies, and advances
  // the layer's random state.
  Forward forward(const Batch& batch, bool training = true, const RunOptions& options = {}) const;
  // Runs the layer for inference, without dropout or gradients.
  Tensor predict(const Batch& batch, const RunOptions& options = {}) const;

  // Exports a model for inference, with the input "x", the output "y" and a copy of the parameters.
  Model to_model(const ExportOptions& options = {}) const;

 private:
  friend struct LayerData;
  std::shared_ptr<struct LayerData> data_;
};

// What a layer's Build function works with: the graph, the batch's lengths, parameters, children and state.
class RONDEL_API Context {
 public:
  // The graph that the layer adds its ops to.
  const GraphBuilder& graph() const;
  // Whether the graph is for training, in which dropout applies.
  bool training() const;
  // The term for Batch::lengths; undefined if the batch has none.
  const Term& lengths() const;
  // The term for Batch::resets; undefined if the batch has none.
  const Term& resets() const;

  // Applies a child layer to x. The child inherits this layer's output_size().
  Term call(const Layer& child, const Term& x);
  // Applies a child layer to x, and sets the child's output_size(). 0 leaves the child with none to infer
  // from.
  Term call(const Layer& child, const Term& x, int64_t output_size);

  // Declares a float32 parameter, and returns its term. `make` gives the initial value, and is called when
  // the layer is initialised.
  Term parameter(const std::string& name, const std::function<Tensor(Generator&)>& make);
  // Declares a parameter whose initial values are sampled from `distribution`.
  Term parameter(const std::string& name, const Shape& shape, const Distribution& distribution);
  // Declares a parameter whose initial values all equal `value`.
  Term parameter(const std::string& name, const Shape& shape, float value);

  // The number of features or classes in the sample of y that Layer::initialize was given. Throws if there is
  // none to infer from.
  int64_t output_size() const;
  // The number of classes in the sample of x that Layer::initialize was given. Throws unless x was ids.
  int64_t input_classes() const;

  // The seed and offset for the next random op. Assign that op's second output to this term, to advance it.
  Term& random();

  // Declares a value that is carried from one batch or frame to the next, starting from zeros. Returns an
  // undefined term if this use of the layer carries no state. In `shape`, "batch" stands for the batch size.
  Term state(const std::string& name, const std::vector<SymbolicSize>& shape);
  // Sets the value that the state of this name has in the next batch or frame.
  void set_next_state(const std::string& name, const Term& next);

  // Returns x with zeros past each sequence's length, or x itself if the batch has no lengths.
  Term without_padding(const Term& x);

 private:
  friend struct LayerTracer;
  Context(struct LayerTracer& tracer, struct LayerData& layer, std::string path)
      : tracer_(tracer), layer_(layer), path_(std::move(path)) {}

  struct LayerTracer& tracer_;
  struct LayerData& layer_;
  std::string path_;
};

// Looks up a vector of `width` features for each id. If `classes` is 0, it is inferred from the sample of x.
// As in all the built-in layers, the parameters have PyTorch's names, shapes and initial distributions.
RONDEL_API Layer embedding(int64_t width, int64_t classes = 0);
// A fully connected layer over the last axis. An `output_size` of 0 is inferred from the sample of y.
RONDEL_API Layer linear(int64_t output_size = 0, bool bias = true);

// The settings of conv1d.
struct Conv1dOptions {
  int64_t dilation = 1;
  bool causal = false;  // a step sees only itself and those before; else the window is centred
  bool bias = true;
};
// A convolution along the steps, padded so that their number stays the same. An `output_size` of 0 is
// inferred from the sample of y.
RONDEL_API Layer conv1d(int64_t output_size, int64_t kernel_size, const Conv1dOptions& options = {});

// Layer normalisation over the last axis, with a learnt weight and bias.
RONDEL_API Layer layer_norm(double epsilon = 1e-5);
// In training, zeroes each value with probability `p`, and scales the others by 1 / (1 - p).
RONDEL_API Layer dropout(double p);

// A layer that applies any op of one input, such as "Relu", "Tanh", "Sigmoid", "Gelu" or "Softmax".
RONDEL_API Layer activation(std::string_view op, Attributes attributes = {});

// A stack of recurrent layers. The config's `input_size` and `batch_first` are ignored, and a `hidden_size`
// of 0 is inferred from the sample of y. With `c_sequence`, an LSTM's output has the features of c after
// those of h.
RONDEL_API Layer recurrent(const RnnConfig& config, bool c_sequence = false);
// A stack of LSTM layers. A `hidden_size` of 0 is inferred from the sample of y.
RONDEL_API Layer lstm(int64_t hidden_size = 0, int64_t num_layers = 1);
// A stack of GRU layers. A `hidden_size` of 0 is inferred from the sample of y.
RONDEL_API Layer gru(int64_t hidden_size = 0, int64_t num_layers = 1);

// One step of a cell of your own. It takes the states [batch, size] and one frame [batch, features], and
// returns the next states and then the output. It may declare parameters, call other layers and use random
// ops.
using ScanStep = std::function<Terms(Context& context, const Terms& state, const Term& frame)>;
// A recurrent layer that runs `step` along the sequence, from states of zeros with these sizes. It honours
// lengths, resets and carried state, as the built-in cells do.
RONDEL_API Layer scan(std::vector<int64_t> state_sizes, ScanStep step, bool reverse = false);

// Takes the last step within each sequence's length, giving [batch, features]. An empty sequence gives zeros.
RONDEL_API Layer last_step();
// Averages the steps within each sequence's length, giving [batch, features]. An empty sequence gives zeros.
RONDEL_API Layer mean_pool();

// Applies the layers in order, each to the output of the one before.
RONDEL_API Layer chain(std::vector<Layer> layers);
// Applies every layer to the same input, and joins their outputs along the last axis.
RONDEL_API Layer concatenate(std::vector<Layer> layers);
// Adds a skip connection: computes x + layer(x).
RONDEL_API Layer residual(Layer layer);

// Has the layer run in the profiling range "NAME forward", and its gradient in "NAME backprop". Changes the
// layer in place, and returns it. The name is by default the layer's; rondel/trace.h says where ranges go.
RONDEL_API Layer with_range(Layer layer, std::optional<std::string> name = {}, int forward_color = -1,
                            int backprop_color = -1);

}  // namespace rondel::layers
