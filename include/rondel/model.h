// Whole networks, from ONNX or .rondel files. They run on the CPU.
//
// A Model is a handle: copies share the weights, and any number of threads may use it at once. The first run
// with each set of input sizes makes a plan for them, which later runs reuse.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "rondel/error.h"
#include "rondel/execution.h"
#include "rondel/io.h"
#include "rondel/tensor.h"

namespace rondel {

// Row-major values in the host's memory, which the view does not own. Making one allocates nothing.
struct TensorView {
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::span<const int64_t> shape = {};

  int64_t numel() const;
  int64_t nbytes() const { return numel() * item_size(dtype); }
  // Throws if T is not the dtype.
  template <class T = float>
  std::span<const T> values() const {
    check_dtype(dtype_of<T>);
    return {static_cast<const T*>(data), static_cast<size_t>(numel())};
  }
  Tensor clone() const;

 private:
  void check_dtype(DType wanted) const;
};

// Throws unless the tensor is contiguous and on the CPU.
TensorView view_of(const Tensor& tensor);

// A number, or an expression over named sizes such as "floor((width + 1) / 2)". Empty text is any size.
using SymbolicSize = std::variant<int64_t, std::string>;

struct Port {
  std::string name;
  DType dtype = DType::float32;
  std::optional<std::vector<SymbolicSize>> shape = {};  // absent if not even the rank is known
};

// As in: float32 [batch, 576]
std::string type_of(const Port& port);

struct NodeInfo {
  std::string path;  // "nodes[3]", or "nodes[3].graphs[0].nodes[1]" in a branch or a loop
  std::string op;
  std::string name;
  std::string scope;  // the layers that it is in, as "encoder/lstm"
  // Numbers for values, or -1 for one that is left out. The model's inputs are the first numbers.
  std::vector<int64_t> inputs;
  std::vector<int64_t> outputs;
  Metadata metadata;
  std::optional<Precision> precision;  // its own, which comes before the model's
};

struct WeightInfo {
  int64_t value;  // its number
  std::string name;
  Tensor tensor;  // the model's own, which must not be written
};

// How a clip of audio is cut into the frames that a model takes. Sizes are in samples.
struct Framing {
  int64_t window = 0;  // in a frame, with those of the frame before; 0 if the model takes a clip whole
  int64_t hop = 0;
  int64_t context = 0;  // in front of the clip: zeros, or its reflection for an STFT. Usually window - hop.
  int64_t rate = 0;     // per second; 0 for any
  // The window function of an STFT, which the `rondel` command applies: "hann", "sqrt-hann", "hamming" or
  // "rectangular". Empty if the model takes samples.
  std::string stft = {};
};

// How a model runs frame by frame.
struct Streaming {
  ByName<std::string> state = {};   // for each input that is state, the output that gives its next value
  NamedTensors fixed = {};          // inputs that never change
  ByName<Shape> shapes = {};        // of inputs, where the model leaves them open
  ByName<int64_t> batch_axes = {};  // of inputs, where their symbolic sizes do not tell
  std::optional<Framing> framing = {};
};

struct ModelOptions {
  int threads = 0;                          // for `run`; 0 means default_threads()
  std::optional<Precision> precision = {};  // in place of any that the file has
  Device device = kCpu;
  bool verify = true;  // the checksums of a .rondel file
  bool copy = false;   // reads a .rondel file into memory in place of mapping it
  // The most bytes for any one value, for a plan, and for the working memory of a run.
  int64_t memory_limit = int64_t{16} << 30;
};

struct SaveOptions {
  // Whether an op may be saved. By default, all the built-in ones may.
  std::function<bool(std::string_view op)> op_filter = {};
  // Whether to keep the metadata with this key. By default, keeps_metadata.
  std::function<bool(std::string_view key)> metadata_filter = {};
  // Also saves the weights that runs so far have packed for this instruction set.
  bool pack = false;
};

// False for keys that hold source paths and stacks.
bool keeps_metadata(std::string_view key);

// The names of the built-in ops.
std::vector<std::string_view> model_ops();

class Model {
 public:
  // An ONNX or .rondel file, told apart by what it holds.
  static Model load(const std::filesystem::path& path, const ModelOptions& options = {});
  // From a file's bytes, which a .rondel model goes on using. ONNX that has external data needs `load`.
  static Model parse(const Storage& bytes, const ModelOptions& options = {});

  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  // What the nodes demand of the named sizes, such as "state[1] == batch".
  const std::vector<std::string>& constraints() const;
  const Metadata& metadata() const;
  const Streaming& streaming() const;
  // Absent if it is inherited. A model is saved with it, and with its weights rounded to it.
  std::optional<Precision> precision() const;
  // Each node is followed by those nested in it.
  std::vector<NodeInfo> nodes() const;
  std::vector<WeightInfo> weights() const;
  // The numbers of the values that are the outputs.
  std::vector<int64_t> output_values() const;

  // The same network with something else recorded. `nodes` has an entry for each of nodes().
  Model with_streaming(Streaming streaming) const;
  Model with_precision(std::optional<Precision> precision) const;
  Model with_metadata(Metadata metadata, const std::vector<Metadata>& nodes) const;

  // Inputs that streaming() fixes may be left out. Threads and precision are by default the model's.
  NamedTensors run(const NamedTensors& inputs, const RunOptions& options = {}) const;

  // The same into the caller's memory. `inputs` follows inputs(); a default view leaves one out. `allocate`
  // is told the outputs' dtypes and shapes, and sets their addresses. Where a shape depends on the data it
  // may be called again, and the last call counts.
  using Allocate = std::function<void(std::span<const TensorView> outputs, std::span<void*> addresses)>;
  void run(std::span<const TensorView> inputs, const Allocate& allocate,
           const RunOptions& options = {}) const;
  // An Allocate that makes the tensors in `outputs`.
  static Allocate into(std::vector<Tensor>& outputs);

 private:
  friend struct ModelData;
  explicit Model(std::shared_ptr<const struct ModelData> data) : data_(std::move(data)) {}

  std::shared_ptr<const struct ModelData> data_;
};

}  // namespace rondel
