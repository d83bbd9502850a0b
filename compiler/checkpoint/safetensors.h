/* The header of one safetensors file.
 *
 *   offset  size  meaning
 *   0       8     n, little-endian, at most 100,000,000
 *   8       n     JSON: name -> {dtype, shape, data_offsets}, and optionally __metadata__
 *   8 + n   rest  the tensors, with no gap or overlap; data_offsets count from here */
#ifndef MOEC_CHECKPOINT_SAFETENSORS_H
#define MOEC_CHECKPOINT_SAFETENSORS_H

#include "compiler/checkpoint/origin.h"
#include "runtime/base/arena.h"
#include "runtime/base/bytes.h"

typedef struct {
    tensor view; /* Its origin is unset, and its shape stops after TENSOR_MAX_RANK sizes. */
    tensor_origin origin;
    const char *dtype_name;
    uint64_t bytes;
} stored_tensor;

/* Checks the whole header against the file's size, and appends a stored_tensor for each entry to
 * `out_tensors`. Their strings live in `arena`. */
MOEC_MUST_USE moec_status safetensors_read_header(const shard *file, uint64_t file_size,
                                                  moec_arena *arena, moec_bytes *out_tensors,
                                                  moec_error *err);

#endif
