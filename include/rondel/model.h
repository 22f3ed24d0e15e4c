// Whole networks, from ONNX or .rondel files. They run on the CPU.
//
// A Model is a handle: copies share the weights, and any number of threads may use it at once. The first run
// makes a plan, which later runs reuse at other sizes too. rondel/cancellation.h can stop a long run.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "rondel/cancellation.h"
#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/io.h"
#include "rondel/tensor.h"

namespace rondel {

// A view of row-major values in the host's memory, which it does not own. Making one allocates nothing.
struct RONDEL_API TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::span<const int64_t> shape = {};

  int64_t numel() const;
  int64_t nbytes() const { return numel() * item_size(dtype); }
  // The values as a span. Throws if T does not match the dtype.
  template <class T = float>
  std::span<const T> values() const {
    check_dtype(dtype_of<T>);
    return {static_cast<const T*>(data), static_cast<size_t>(numel())};
  }
  // Copies the values into a tensor of their own.
  Tensor clone() const;

 private:
  void check_dtype(DType wanted) const;
};

// A view of the tensor's values. Throws unless the tensor is contiguous and on the CPU.
RONDEL_API TensorView view_of(const Tensor& tensor);

// The size of an axis: a number, or an expression over named sizes such as "floor((width + 1) / 2)". An empty
// string stands for any size.
using SymbolicSize = std::variant<int64_t, std::string>;

// The name, dtype and shape of one input or output of a model.
struct Port {
  std::string name;
  DType dtype = DType::float32;
  std::optional<std::vector<SymbolicSize>> shape = {};  // absent if not even the rank is known
};

// Describes one node of a model's graph. Values are identified by numbers, of which the model's inputs have
// the first.
struct NodeInfo {
  std::string path;  // "nodes[3]", or "nodes[3].graphs[0].nodes[1]" in a branch or a loop
  std::string op;
  std::string name;
  std::string scope;             // the layers that it is in, as "encoder/lstm"
  std::vector<int64_t> inputs;   // the numbers of the values that it reads; -1 for one that is left out
  std::vector<int64_t> outputs;  // the numbers of the values that it makes; -1 for one that is left out
  Metadata metadata;
  std::optional<Precision> precision;  // the node's own, which overrides the model's
};

// Describes one weight, or other constant, of a model.
struct WeightInfo {
  int64_t value;  // its number, as in NodeInfo::inputs
  std::string name;
  Tensor tensor;  // not a copy, so it must not be written to
};

// How a clip of audio is cut into the frames that a model takes. Sizes are in samples.
struct Framing {
  // The length of a frame, including what it shares with the frame before; 0 if the model takes a clip whole.
  int64_t window = 0;
  // The distance from the start of one frame to the start of the next.
  int64_t hop = 0;
  // The padding in front of the clip: zeros, or the clip's reflection for an STFT. Usually window - hop.
  int64_t context = 0;
  // The sample rate in Hz; 0 for any.
  int64_t rate = 0;
  // The window function of the STFT that an AudioStream applies: "hann", "sqrt-hann", "hamming" or
  // "rectangular". Empty if the model takes samples.
  std::string stft = {};
};

// The input that a model gets for ONNX's random ops: a seed and the number of the call, as uint64 [2]. It is
// fixed at zeros, so it may be left out. A stream adds 1 to the number at each step.
inline constexpr std::string_view kSeedInput = "rondel.seed";

// How a model runs frame by frame.
struct Streaming {
  ByName<std::string> state = {};   // for each input that is state, the output that gives its next value
  NamedTensors fixed = {};          // the values of inputs that never change
  ByName<Shape> shapes = {};        // the shapes of inputs, where the model leaves them open
  ByName<int64_t> batch_axes = {};  // the batch axes of inputs, where their symbolic sizes do not tell
  // How audio is cut into frames, if the model takes audio.
  std::optional<Framing> framing = {};
  // Whether a recurrent op whose state is not carried is meant to start again at each frame. Unless this is
  // set, a stream refuses such a model.
  bool independent = false;
  // For a model that was written for whole clips, the time axis of each input that has one. A stream then
  // takes any number of frames at a step, and keeps the state that the model's ops need.
  ByName<int64_t> time = {};
  // The first value of each input that is state and does not start at zero. It is broadcast to the batch.
  NamedTensors initial = {};
};

// How a model is loaded, and the defaults for its runs.
struct ModelOptions {
  int threads = 0;                          // for Model::run; 0 means default_threads()
  std::optional<Precision> precision = {};  // overrides any that the file records
  Device device = kCpu;                     // must be the CPU
  bool verify = true;                       // whether to verify the checksums of a .rondel file
  // Whether to copy a .rondel file into private memory. False maps the file, as LoadOptions::copy does, or
  // goes on using the bytes given to Model::parse.
  bool copy = true;
  // The most bytes for any one value, for a plan, and for the working memory of a run.
  int64_t memory_limit = int64_t{16} << 30;
  // Weights that an ONNX file also lists as inputs, and that the caller will give. All others are constants.
  std::vector<std::string> weights_as_inputs = {};
};

// What Model::save writes.
struct SaveOptions {
  // Returns whether an op is allowed in the file; saving throws if one is not. By default, all the built-in
  // ops are allowed.
  std::function<bool(std::string_view op)> op_filter = {};
  // Returns whether to keep the metadata with this key. The default is keeps_metadata.
  std::function<bool(std::string_view key)> metadata_filter = {};
  // Whether to also save the weights packed in the order that this instruction set's kernels read them, so
  // that loading need not pack them.
  bool pack = false;
};

// The default for SaveOptions::metadata_filter: false for keys that hold source paths and stack traces.
RONDEL_API bool keeps_metadata(std::string_view key);

// The names of the built-in ops.
RONDEL_API std::vector<std::string_view> model_ops();

// A network that is ready to run: a graph, its weights, and a record of how it streams.
class RONDEL_API Model {
 public:
  // Loads an ONNX or .rondel file, or an amp model in JSON (see docs/audio.md). The format is told from the
  // contents, not from the name.
  static Model load(const std::filesystem::path& path, const ModelOptions& options = {});
  // Loads a model from a file's bytes. A sealed storage is used in place, never copied. An ONNX file that has
  // external data needs `load` instead.
  static Model parse(const Storage& bytes, const ModelOptions& options = {});

  // Saves the model as a .rondel file. Refuses to replace an ONNX file, or the only file with the
  // weights that this save would round.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  // The bytes of a .rondel file from which `parse` makes the same model. Unlike `save`, it rounds no weight
  // and keeps all the metadata.
  Storage to_bytes() const;

  // The options that it was loaded with. `threads` is never 0, and precision() has the precision.
  const ModelOptions& options() const;
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  // The conditions that the nodes put on the named sizes, such as "state[1] == batch".
  const std::vector<std::string>& constraints() const;
  const Metadata& metadata() const;
  // What the model records about running frame by frame.
  const Streaming& streaming() const;
  // The model's precision; absent if it follows default_precision(). Saving records the precision, and rounds
  // the weights to it.
  std::optional<Precision> precision() const;
  // All the nodes of the graph. Each is followed by those of any branches or loop body nested in it.
  std::vector<NodeInfo> nodes() const;
  // All the constants of the graph.
  std::vector<WeightInfo> weights() const;
  // The number of each output's value, as in NodeInfo::outputs.
  std::vector<int64_t> output_values() const;

  // Returns a model with the same weights, and `streaming` in place of what this one records.
  Model with_streaming(Streaming streaming) const;
  // Returns a model with the same weights and another precision, or none.
  Model with_precision(std::optional<Precision> precision) const;
  // Returns a model with the same weights and other metadata. `nodes` has an entry for each of nodes().
  Model with_metadata(Metadata metadata, const std::vector<Metadata>& nodes) const;

  // Runs the model once, and returns its outputs by name. Inputs that streaming() fixes may be left out. The
  // threads and the precision are by default the model's.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options = {}) const;

  // Provides the memory for a run's outputs: given their dtypes and shapes, it sets their addresses.
  using Allocate = std::function<void(std::span<const TensorView> outputs, std::span<void*> addresses)>;
  // Runs the model once, and writes the outputs to the memory that `allocate` provides. `inputs` is in the
  // order of inputs(); a default-constructed view leaves a fixed input out.
  void run(std::span<const TensorView> inputs, const Allocate& allocate,
           const RunOptions& options = {}) const;
  // Returns an Allocate that stores a new tensor for each output in `outputs`.
  static Allocate into(std::vector<Tensor>& outputs);

 private:
  friend struct ModelData;
  explicit Model(std::shared_ptr<const struct ModelData> data) : data_(std::move(data)) {}

  std::shared_ptr<const struct ModelData> data_;
};

}  // namespace rondel
