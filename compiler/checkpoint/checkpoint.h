/* Where tensors come from: safetensors files, or a seeded generator. */
#ifndef MOEC_CHECKPOINT_CHECKPOINT_H
#define MOEC_CHECKPOINT_CHECKPOINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/base/error.h"

typedef enum {
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_F32,
    DTYPE_U8,
    DTYPE_I8,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_F8_E4M3,
    DTYPE_F8_E8M0, /* Powers of two, which are read as numbers or as bytes. */
    DTYPE_OTHER,   /* Valid in safetensors, but nothing here reads it. */
} tensor_dtype;

enum {
    TENSOR_MAX_RANK = 4
};

typedef struct checkpoint checkpoint;

/* Owned by its checkpoint. */
typedef struct {
    const char *name;
    tensor_dtype dtype;
    int rank;
    int64_t shape[TENSOR_MAX_RANK];
    const struct tensor_origin *origin;
} tensor;

/* The dtype of a tensor whose bits only a weight format understands. */
typedef enum {
    NOT_PACKED, /* Any of BF16, F16, F32 and F8_E8M0; random is BF16. */
    PACKED_U8,
    PACKED_NIBBLES, /* U8 or I8. */
    PACKED_E8M0,    /* U8 or F8_E8M0. */
    PACKED_I32,
    PACKED_I64,
    PACKED_E4M3,
} packed_type;

/* What a tensor must look like, and what a random checkpoint puts in it. */
typedef struct {
    const char *name;
    packed_type packed;
    int64_t shape[TENSOR_MAX_RANK]; /* Ends at the first 0. Empty: any shape with one element. */
    float random_low;               /* Random elements, or bytes if packed, are uniform from here */
    float random_high;              /* to here. Of E4M3, all bytes mean magnitudes from 2 to 30. */
    bool random_rows_drift; /* For a table of tokens: neighbouring rows are partly the same. */
} tensor_request;

/* Reads the headers of model.safetensors, or of the shards that its index names. A shard that is
 * absent is an error only when one of its tensors is required. */
MOEC_MUST_USE moec_status checkpoint_open(const char *folder, checkpoint **out_checkpoint,
                                          moec_error *err);
/* Holds whatever is required of it. Bytes depend only on the tensor's name and the offset. */
MOEC_MUST_USE moec_status checkpoint_open_random(checkpoint **out_checkpoint, moec_error *err);
void checkpoint_close(checkpoint *source);

bool checkpoint_is_random(const checkpoint *source);

/* Whether a file holds this tensor. Always false for a random checkpoint. */
bool checkpoint_has(checkpoint *source, const char *name);

/* NULL unless a file holds it. That does not count as requiring it. */
const tensor *checkpoint_find(checkpoint *source, const char *name);

static inline bool tensor_holds_numbers(const tensor *stored)
{
    return stored->dtype == DTYPE_BF16 || stored->dtype == DTYPE_F16 ||
           stored->dtype == DTYPE_F32 || stored->dtype == DTYPE_F8_E8M0;
}

/* Fails, naming the tensor, when it is missing or has another type or shape. */
MOEC_MUST_USE moec_status checkpoint_require(checkpoint *source, const tensor_request *request,
                                             const tensor **out_tensor, moec_error *err);

/* For a random checkpoint that a model has been built from: whether the same model may read this
 * tensor of a real one. It may if anything in its layer, or else its module, was looked for. */
bool checkpoint_may_need(const checkpoint *random, const char *name);

/* For finding tensors that nothing required: the name of the index-th such one, or NULL. */
const char *checkpoint_unused(const checkpoint *source, size_t index);

/* Each reads elements [first, first + count) in row-major order. Thread-safe, and nothing stays
 * in memory afterwards. The first gives packed elements as they are, of up to eight bytes. */
MOEC_MUST_USE moec_status tensor_read_bytes(const tensor *packed, uint64_t first, size_t count,
                                            uint8_t *out_bytes, moec_error *err);
MOEC_MUST_USE moec_status tensor_read_bf16(const tensor *values, uint64_t first, size_t count,
                                           uint16_t *out_values, moec_error *err);
MOEC_MUST_USE moec_status tensor_read_floats(const tensor *values, uint64_t first, size_t count,
                                             float *out_values, moec_error *err);

#endif
