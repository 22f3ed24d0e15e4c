// The numbers of the fields in onnx.proto that Rondel reads.
#pragma once

namespace rondel::onnx {

namespace model_field {
enum {
  kIrVersion = 1,
  kProducer = 2,
  kDomain = 4,
  kVersion = 5,
  kDoc = 6,
  kGraph = 7,
  kOpsets = 8,
  kMetadata = 14,
  kFunctions = 25
};
}
namespace opset_field {
enum { kDomain = 1, kVersion = 2 };
}
namespace entry_field {
enum { kKey = 1, kValue = 2 };
}
namespace graph_field {
enum {
  kNodes = 1,
  kName = 2,
  kInitializers = 5,
  kDoc = 10,
  kInputs = 11,
  kOutputs = 12,
  kSparseInitializers = 15
};
}
namespace function_field {
enum {
  kName = 1,
  kInputs = 4,
  kOutputs = 5,
  kNodes = 7,
  kOpsets = 9,
  kDomain = 10,
  kDefaults = 11,
  kOverload = 13
};
}
namespace node_field {
enum {
  kInputs = 1,
  kOutputs = 2,
  kName = 3,
  kOp = 4,
  kAttributes = 5,
  kDoc = 6,
  kDomain = 7,
  kOverload = 8,
  kMetadata = 9
};
}
namespace attribute_field {
enum {
  kName = 1,
  kFloat = 2,
  kInt = 3,
  kString = 4,
  kTensor = 5,
  kGraph = 6,
  kFloats = 7,
  kInts = 8,
  kStrings = 9,
  kType = 20,
  kReference = 21
};
}
namespace tensor_field {
enum {
  kDims = 1,
  kType = 2,
  kFloats = 4,
  kInt32s = 5,
  kInt64s = 7,
  kName = 8,
  kRaw = 9,
  kDoubles = 10,
  kUint64s = 11,
  kExternal = 13,
  kLocation = 14
};
}
// The fields of ValueInfoProto, and of the messages nested in it that lead to its sizes.
namespace port_field {
enum {
  kName = 1,
  kType = 2,
  kTensorType = 1,
  kElementType = 1,
  kShape = 2,
  kDims = 1,
  kDimValue = 1,
  kDimName = 2
};
}

}  // namespace rondel::onnx
