/* Rondel's C interface: loading models, running them, and streaming. It follows model.h and stream.h, which
 * say more about each call.
 *
 * No function throws or aborts. One that fails returns a status other than RONDEL_OK, and rondel_last_error
 * says why. Paths are UTF-8. Any thread may use a model; a stream takes one call at a time. */
#ifndef RONDEL_RONDEL_H
#define RONDEL_RONDEL_H

#include <stddef.h>
#include <stdint.h>

#include "export.h"
#include "version.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */
/* The result of a call that can fail. */
typedef enum rondel_status {
  RONDEL_OK = 0,
  RONDEL_BAD_INPUT = 1,    /* a file, a value or a shape that Rondel cannot use */
  RONDEL_BAD_ARGUMENT = 2, /* a null pointer, or an index or a count that is out of range */
  RONDEL_OUT_OF_MEMORY = 3,
  RONDEL_INTERNAL_ERROR = 4,
  RONDEL_CANCELLED = 5 /* see rondel_set_cancel_callback */
} rondel_status;

/* The type of a tensor's elements. */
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

/* A view of row-major values, which it does not own. */
typedef struct rondel_tensor {
  const void* data;
  int32_t dtype; /* a rondel_dtype */
  int64_t rank;
  const int64_t* shape; /* `rank` sizes */
} rondel_tensor;

/* Describes one input or output. Its pointers are valid for as long as its model or stream is. */
typedef struct rondel_port {
  const char* name;
  int32_t dtype;        /* a rondel_dtype */
  int64_t rank;         /* -1 if it is not known */
  const int64_t* shape; /* -1 for a size that is open */
} rondel_port;

/* How a clip of audio is cut into frames. Sizes are in samples, as in the C++ struct Framing. */
typedef struct rondel_framing {
  int64_t window;  /* the length of a frame; 0 if the model takes a clip whole */
  int64_t hop;     /* from the start of one frame to the start of the next */
  int64_t context; /* the padding in front of the clip */
  int64_t rate;    /* the sample rate in Hz; 0 for any */
  /* The name of an STFT's window function, or null if the model takes samples. From rondel_model_get_framing,
   * it is valid until the model is changed or freed. */
  const char* stft;
} rondel_framing;

/* Settings for loading a model or making a stream. Start from RONDEL_OPTIONS_INIT: zero is each one's
 * default. */
typedef struct rondel_options {
  size_t size;            /* of this struct, so that a later release can add to it */
  int32_t threads;        /* the most to use; by default all for a model, and one for a stream */
  const char* precision;  /* as for rondel_model_set_precision */
  int64_t memory_limit;   /* of a model, in bytes; by default 16 GiB */
  int32_t skip_checksums; /* nonzero to load a .rondel file without verifying it */
  int32_t map_file;       /* nonzero to map a .rondel file, which must then not change */
  int64_t max_block; /* of a rondel_audio: the most samples that the model gets at once; by default 512 */
} rondel_options;
#define RONDEL_OPTIONS_INIT \
  { sizeof(rondel_options), 0, NULL, 0, 0, 0, 0 }

/* A loaded network. Free it with rondel_model_free. */
typedef struct rondel_model rondel_model;
/* A list of tensors that a call has returned. Free it with rondel_results_free. */
typedef struct rondel_results rondel_results;
/* The state of a model that runs frame by frame. Free it with rondel_stream_free. */
typedef struct rondel_stream rondel_stream;
/* A model in an audio callback, as in audio_stream.h. Free it with rondel_audio_free. */
typedef struct rondel_audio rondel_audio;
/* NOLINTEND(readability-identifier-naming) */

/* The library's release, such as "0.1.0". */
RONDEL_API const char* rondel_version(void);
/* Nonzero if results have the same bits as on every other system. Only WebAssembly may lack them. */
RONDEL_API int rondel_has_same_bits(void);
/* The message of this thread's last failure, valid until its next failure. */
RONDEL_API const char* rondel_last_error(void);

/* Loads an ONNX, .rondel or amp file. `threads` is the most that a run uses, or 0 for as many as the process
 * may use. */
RONDEL_API rondel_status rondel_model_load(const char* path, int threads, rondel_model** model);
/* As rondel_model_load, but from a file's bytes, which it copies. */
RONDEL_API rondel_status rondel_model_parse(const void* bytes, size_t size, int threads,
                                            rondel_model** model);
/* As those two, with options, which may be null. */
RONDEL_API rondel_status rondel_model_load_with(const char* path, const rondel_options* options,
                                                rondel_model** model);
RONDEL_API rondel_status rondel_model_parse_with(const void* bytes, size_t size,
                                                 const rondel_options* options, rondel_model** model);
/* Sets `value` to the model's metadata under this key, such as an amp's "loudness", or to null if there is
 * none. It is valid until the model is changed or freed. */
RONDEL_API rondel_status rondel_model_get_metadata(const rondel_model* model, const char* key,
                                                   const char** value);
/* Saves the model as a .rondel file. */
RONDEL_API rondel_status rondel_model_save(const rondel_model* model, const char* path);
/* Frees a model, whose streams and results stay valid. Accepts null. */
RONDEL_API void rondel_model_free(rondel_model* model);

/* Sets `ports` to an array of `count` ports: the model's inputs. */
RONDEL_API rondel_status rondel_model_inputs(const rondel_model* model, const rondel_port** ports,
                                             size_t* count);
/* Sets `ports` to an array of `count` ports: the model's outputs. */
RONDEL_API rondel_status rondel_model_outputs(const rondel_model* model, const rondel_port** ports,
                                              size_t* count);

/* Records that `input` is state, and that `output` gives its next value. Like every rondel_model_set
 * function, it applies to the model's later streams and saves, and no other thread may be using the model. */
RONDEL_API rondel_status rondel_model_add_state(rondel_model* model, const char* input, const char* output);
/* Records a value that `input` always has, and copies it. No other thread may be using the model. */
RONDEL_API rondel_status rondel_model_set_fixed(rondel_model* model, const char* input,
                                                const rondel_tensor* value);
/* Records the shape of an input that the model leaves open. No other thread may be using the model. */
RONDEL_API rondel_status rondel_model_set_shape(rondel_model* model, const char* input, const int64_t* shape,
                                                int64_t rank);
/* Records the time axis of an input of a model that was written for whole clips. Its streams then take any
 * number of frames at a step. No other thread may be using the model. */
RONDEL_API rondel_status rondel_model_set_time_axis(rondel_model* model, const char* input, int64_t axis);
/* Records the first value of an input that is state, and copies it. No other thread may be using the model.
 */
RONDEL_API rondel_status rondel_model_set_initial(rondel_model* model, const char* input,
                                                  const rondel_tensor* value);
/* Records how audio is cut into frames. No other thread may be using the model. */
RONDEL_API rondel_status rondel_model_set_framing(rondel_model* model, const rondel_framing* framing);
/* Records, if `independent` is nonzero, that a recurrent op whose state is not carried is meant to start
 * again at each frame. No other thread may be using the model. */
RONDEL_API rondel_status rondel_model_set_independent(rondel_model* model, int independent);
/* Sets the precision of later runs, streams and saves: "ieee", "fp16", "bf16" or "int8", or null to inherit
 * the process's default. No other thread may be using the model. */
RONDEL_API rondel_status rondel_model_set_precision(rondel_model* model, const char* precision);
/* Gets the framing that the model records, or all zeros if it records none. */
RONDEL_API rondel_status rondel_model_get_framing(const rondel_model* model, rondel_framing* framing);

/* Lets this thread's later calls be cancelled. A call runs `should_stop(context)` on this thread about once
 * in each millisecond of work, and if that is nonzero it ends with RONDEL_CANCELLED. Models stay usable, and
 * a stream keeps the state of its last whole step. Null removes the callback. */
RONDEL_API void rondel_set_cancel_callback(int (*should_stop)(void* context), void* context);

/* Runs the model once. `inputs` has a tensor for each of the model's inputs, in order; for an input that is
 * fixed, a zeroed rondel_tensor stands for the fixed value. The caller frees `results`. */
RONDEL_API rondel_status rondel_model_run(const rondel_model* model, const rondel_tensor* inputs,
                                          size_t count, rondel_results** results);
/* Sets `tensors` to an array of `count` results, which are valid until `results` is freed. */
RONDEL_API rondel_status rondel_results_get(const rondel_results* results, const rondel_tensor** tensors,
                                            size_t* count);
/* Frees the results and their tensors. Accepts null. */
RONDEL_API void rondel_results_free(rondel_results* results);

/* Makes a stream of the model, with its first state. */
RONDEL_API rondel_status rondel_stream_create(const rondel_model* model, rondel_stream** stream);
/* The same with options, which may be null. */
RONDEL_API rondel_status rondel_stream_create_with(const rondel_model* model, const rondel_options* options,
                                                   rondel_stream** stream);
/* Frees a stream. Accepts null. */
RONDEL_API void rondel_stream_free(rondel_stream* stream);

/* Lists the inputs that a step takes: those of the model that are neither state nor fixed. */
RONDEL_API rondel_status rondel_stream_inputs(const rondel_stream* stream, const rondel_port** ports,
                                              size_t* count);
/* Lists the outputs that a step gives: those of the model that are not state. */
RONDEL_API rondel_status rondel_stream_outputs(const rondel_stream* stream, const rondel_port** ports,
                                               size_t* count);
/* Lists the tensors of the state. Those that are inputs of the model are in the order of their names. */
RONDEL_API rondel_status rondel_stream_state_ports(const rondel_stream* stream, const rondel_port** ports,
                                                   size_t* count);

/* Readies the stream for all sizes up to those of `largest`, which has a tensor for each of
 * rondel_stream_inputs. Their data is not read. */
RONDEL_API rondel_status rondel_stream_reserve(rondel_stream* stream, const rondel_tensor* largest,
                                               size_t count);
/* Runs one frame, with a tensor for each of rondel_stream_inputs. Safe on an audio thread, at sizes that the
 * stream has met or that rondel_stream_reserve covers. */
RONDEL_API rondel_status rondel_stream_step(rondel_stream* stream, const rondel_tensor* inputs, size_t count);
/* Steps several streams of one model together. `inputs` has `count` tensors for each stream in turn. */
RONDEL_API rondel_status rondel_step_many(rondel_stream* const* streams, size_t stream_count,
                                          const rondel_tensor* inputs, size_t count);
/* Sets `tensors` to the `count` outputs of the last step, which are valid until the next step. */
RONDEL_API rondel_status rondel_stream_results(rondel_stream* stream, const rondel_tensor** tensors,
                                               size_t* count);
/* Ends the clip of a stream with time axes, and resets it. The frames that were waiting become its results.
 */
RONDEL_API rondel_status rondel_stream_flush(rondel_stream* stream);
/* Gets how many frames of input an output's frame may wait for. */
RONDEL_API rondel_status rondel_stream_delay(const rondel_stream* stream, int64_t* frames);
/* Takes a step for each slice along the inputs' first axis, and stacks the outputs. The caller frees
 * `results`. */
RONDEL_API rondel_status rondel_stream_run_frames(rondel_stream* stream, const rondel_tensor* inputs,
                                                  size_t count, rondel_results** results);
/* Cuts a clip into frames as the model records, takes a step for each, and stacks the outputs. The caller
 * frees `results`. */
RONDEL_API rondel_status rondel_stream_run_clip(rondel_stream* stream, const float* samples, size_t count,
                                                rondel_results** results);

/* Goes back to the stream's first state. Safe on an audio thread. */
RONDEL_API rondel_status rondel_stream_reset(rondel_stream* stream);
/* Does so for one row of a batch. */
RONDEL_API rondel_status rondel_stream_reset_row(rondel_stream* stream, int64_t row);
/* Copies the state, with a tensor for each of rondel_stream_state_ports. If the model has random ops, the
 * number of the call comes last. The caller frees `state`. */
RONDEL_API rondel_status rondel_stream_get_state(const rondel_stream* stream, rondel_results** state);
/* Restores a state that rondel_stream_get_state gave. A `count` of 0 resets the stream. */
RONDEL_API rondel_status rondel_stream_set_state(rondel_stream* stream, const rondel_tensor* state,
                                                 size_t count);

/* Gets the room that rondel_stream_save_state needs. */
RONDEL_API rondel_status rondel_stream_state_bytes(const rondel_stream* stream, size_t* size);
/* Copies the state into the caller's bytes, and back into any stream of the model in this release. Both are
 * safe on an audio thread. */
RONDEL_API rondel_status rondel_stream_save_state(const rondel_stream* stream, void* bytes, size_t size);
RONDEL_API rondel_status rondel_stream_load_state(rondel_stream* stream, const void* bytes, size_t size);

/* Makes an audio stream of a model that records a framing or a time axis. `options` may be null. Each input
 * that is neither state nor fixed takes a channel, and each output that has the shape of audio gives one. */
RONDEL_API rondel_status rondel_audio_create(const rondel_model* model, const rondel_options* options,
                                             rondel_audio** audio);
/* Frees an audio stream. Accepts null. */
RONDEL_API void rondel_audio_free(rondel_audio* audio);
/* Gets the numbers of channels that it takes and gives, which are in the order of the model's ports. */
RONDEL_API rondel_status rondel_audio_channels(const rondel_audio* audio, size_t* inputs, size_t* outputs);
/* Gets how many samples the outputs lag behind the inputs, and the most that rondel_audio_finish writes.
 * Either pointer may be null. */
RONDEL_API rondel_status rondel_audio_latency(const rondel_audio* audio, int64_t* latency,
                                              int64_t* longest_tail);
/* Takes any number of samples from each input, and writes as many to each output, which may be an input. Sets
 * `steps`, unless it is null, to how many the model took. Safe on an audio thread. */
RONDEL_API rondel_status rondel_audio_process(rondel_audio* audio, const float* const* inputs,
                                              float* const* outputs, size_t samples, int64_t* steps);
/* Sets `tensors` to the `count` outputs of the model's last step, such as a probability. Safe on an audio
 * thread. */
RONDEL_API rondel_status rondel_audio_results(rondel_audio* audio, const rondel_tensor** tensors,
                                              size_t* count);
/* Ends the clip: writes the samples that were held back, and sets `samples` to their number. */
RONDEL_API rondel_status rondel_audio_finish(rondel_audio* audio, float* const* outputs, size_t* samples);
/* These are as for a rondel_stream, and safe on an audio thread. */
RONDEL_API rondel_status rondel_audio_reset(rondel_audio* audio);
RONDEL_API rondel_status rondel_audio_state_bytes(const rondel_audio* audio, size_t* size);
RONDEL_API rondel_status rondel_audio_save_state(const rondel_audio* audio, void* bytes, size_t size);
RONDEL_API rondel_status rondel_audio_load_state(rondel_audio* audio, const void* bytes, size_t size);

#ifdef __cplusplus
}
#endif

#endif
