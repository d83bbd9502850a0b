/* Seeded elements that can be read at any offset: each depends only on the name and its index. */
#ifndef MOEC_CHECKPOINT_RANDOM_H
#define MOEC_CHECKPOINT_RANDOM_H

#include "compiler/checkpoint/checkpoint.h"

typedef struct {
    uint64_t seed;
    float low; /* Both ends are values that the element type holds exactly. */
    float high;
    /* If its rows drift: their width, and the log2 of the longest run of equal elements. */
    uint32_t drifting_columns;
    uint32_t longest_run_bits;
} random_stream;

MOEC_MUST_USE moec_status random_stream_for(const tensor_request *request,
                                            random_stream *out_stream, moec_error *err);

void random_bytes(const random_stream *stream, uint64_t first, size_t count, uint8_t *out_bytes);
void random_e4m3(const random_stream *stream, uint64_t first, size_t count, uint8_t *out_bytes);
void random_bf16(const random_stream *stream, uint64_t first, size_t count, uint16_t *out_values);

#endif
