/* stream.cc, through the C interface. */
#include <rondel/rondel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(rondel_status status) {
  if (status == RONDEL_OK) return;
  fprintf(stderr, "%s\n", rondel_last_error());
  exit(1);
}

int main(int count, char** words) {
  rondel_model* model;
  rondel_stream* stream;
  rondel_framing framing;
  check(rondel_model_load(count == 2 ? words[1] : "vad.rondel", 1, &model));
  check(rondel_model_get_framing(model, &framing));
  check(rondel_stream_create(model, &stream));

  float* const window = calloc(framing.window, sizeof(float));
  const int64_t kept = framing.window - framing.hop;
  const int64_t shape[] = {1, framing.window};
  const rondel_tensor frame = {window, RONDEL_FLOAT32, 2, shape};
  while (fread(window + kept, framing.hop * sizeof(float), 1, stdin) == 1) {
    const rondel_tensor* results;
    size_t outputs;
    check(rondel_stream_step(stream, &frame, 1));
    check(rondel_stream_results(stream, &results, &outputs));
    printf("%.6f\n", *(const float*)results[0].data);
    memmove(window, window + framing.hop, kept * sizeof(float));
  }
  free(window);
  rondel_stream_free(stream);
  rondel_model_free(model);
  return 0;
}
