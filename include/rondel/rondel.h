/* Rondel's C interface: loading models, running them, and streaming. It follows model.h and stream.h, which
 * say more about each call.
 *
 * No function throws or aborts. One that fails returns a status other than RONDEL_OK, and rondel_last_error
 * says why. Any thread may use a model; a stream takes one call at a time. */
#ifndef RONDEL_RONDEL_H
#define RONDEL_RONDEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */
typedef enum rondel_status {
  RONDEL_OK = 0,
  RONDEL_BAD_INPUT = 1,    /* a file, a value or a shape that Rondel cannot use */
  RONDEL_BAD_ARGUMENT = 2, /* a null pointer, or an index or a count that is out of range */
  RONDEL_OUT_OF_MEMORY = 3,
  RONDEL_INTERNAL_ERROR = 4
} rondel_status;

typedef enum rondel_dtype {
  RONDEL_FLOAT32 = 0,
  RONDEL_FLOAT64 = 1,
  RONDEL_FLOAT16 = 2,
  RONDEL_BFLOAT16 = 3,
  RONDEL_BOOL = 4,
  RONDEL_INT8 = 5,
  RONDEL_INT16 = 6,
  RONDEL_INT32 = 7,
  RONDEL_INT64 = 8,
  RONDEL_UINT8 = 9,
  RONDEL_UINT16 = 10,
  RONDEL_UINT32 = 11,
  RONDEL_UINT64 = 12
} rondel_dtype;

/* Row-major values that it does not own. */
typedef struct rondel_tensor {
  const void* data;
  int32_t dtype; /* a rondel_dtype */
  int64_t rank;
  const int64_t* shape;
} rondel_tensor;

/* Valid for as long as its model or stream is. */
typedef struct rondel_port {
  const char* name;
  int32_t dtype;
  int64_t rank;         /* -1 if it is not known */
  const int64_t* shape; /* -1 for a size that is open */
} rondel_port;

/* How a clip is cut into frames, in samples. */
typedef struct rondel_framing {
  int64_t window;
  int64_t hop;
  int64_t context;
  int64_t rate;
  const char* stft; /* null if the model takes samples; valid until the model is changed or freed */
} rondel_framing;

typedef struct rondel_model rondel_model;
typedef struct rondel_results rondel_results;
typedef struct rondel_stream rondel_stream;
/* NOLINTEND(readability-identifier-naming) */

const char* rondel_version(void);
/* The message of this thread's last failure, valid until its next. */
const char* rondel_last_error(void);

/* From an ONNX or .rondel file. `threads` may be 0 for as many as the process may use. */
rondel_status rondel_model_load(const char* path, int threads, rondel_model** model);
/* From a file's bytes, which it copies. */
rondel_status rondel_model_parse(const void* bytes, size_t size, int threads, rondel_model** model);
rondel_status rondel_model_save(const rondel_model* model, const char* path);
/* Its streams and results stay valid. Like the other functions that free, it accepts null. */
void rondel_model_free(rondel_model* model);

rondel_status rondel_model_inputs(const rondel_model* model, const rondel_port** ports, size_t* count);
rondel_status rondel_model_outputs(const rondel_model* model, const rondel_port** ports, size_t* count);

/* Each adds to what the model records, for its later streams and saves. No other thread may be using it. */
rondel_status rondel_model_add_state(rondel_model* model, const char* input, const char* output);
rondel_status rondel_model_set_fixed(rondel_model* model, const char* input, const rondel_tensor* value);
rondel_status rondel_model_set_shape(rondel_model* model, const char* input, const int64_t* shape,
                                     int64_t rank);
rondel_status rondel_model_set_framing(rondel_model* model, const rondel_framing* framing);
/* "ieee", "fp16", "bf16" or "int8"; null to inherit. It also holds for later runs. */
rondel_status rondel_model_set_precision(rondel_model* model, const char* precision);
/* All zeros if the model records none. */
rondel_status rondel_model_get_framing(const rondel_model* model, rondel_framing* framing);

/* Takes a tensor for each of the model's inputs. One that is fixed may be all zeros. */
rondel_status rondel_model_run(const rondel_model* model, const rondel_tensor* inputs, size_t count,
                               rondel_results** results);
/* The tensors are valid until the results are freed. */
rondel_status rondel_results_get(const rondel_results* results, const rondel_tensor** tensors, size_t* count);
void rondel_results_free(rondel_results* results);

rondel_status rondel_stream_create(const rondel_model* model, rondel_stream** stream);
void rondel_stream_free(rondel_stream* stream);

/* The ports that are neither state nor fixed. */
rondel_status rondel_stream_inputs(const rondel_stream* stream, const rondel_port** ports, size_t* count);
rondel_status rondel_stream_outputs(const rondel_stream* stream, const rondel_port** ports, size_t* count);
/* The inputs that are state. */
rondel_status rondel_stream_state_ports(const rondel_stream* stream, const rondel_port** ports,
                                        size_t* count);

/* Safe on an audio thread, once the stream has planned for these sizes. */
rondel_status rondel_stream_step(rondel_stream* stream, const rondel_tensor* inputs, size_t count);
/* `inputs` has `count` tensors for each stream in turn. */
rondel_status rondel_step_many(rondel_stream* const* streams, size_t stream_count,
                               const rondel_tensor* inputs, size_t count);
/* The outputs of the last step, valid until the next. */
rondel_status rondel_stream_results(rondel_stream* stream, const rondel_tensor** tensors, size_t* count);
/* All the frames of a clip, cut as the model records. */
rondel_status rondel_stream_run_clip(rondel_stream* stream, const float* samples, size_t count,
                                     rondel_results** results);

rondel_status rondel_stream_reset(rondel_stream* stream);
/* A copy of the state, with a tensor for each of its ports. */
rondel_status rondel_stream_get_state(const rondel_stream* stream, rondel_results** state);
rondel_status rondel_stream_set_state(rondel_stream* stream, const rondel_tensor* state, size_t count);

#ifdef __cplusplus
}
#endif

#endif
