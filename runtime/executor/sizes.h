/* The numbers that are chosen at load, with which a plan's buffers and programs are fixed. */
#ifndef MOEC_EXECUTOR_SIZES_H
#define MOEC_EXECUTOR_SIZES_H

#include "runtime/executor/executor.h"

typedef enum {
    DRAFT_NONE,
    DRAFT_LOOKUP,
    DRAFT_MODEL,
} draft_source;

typedef struct {
    uint32_t source;      /* A draft_source. */
    uint32_t most_tokens; /* In one chain. It is 0 with DRAFT_NONE. */
} draft_sizes;

typedef struct engine_sizes {
    uint32_t context;
    uint32_t sequences;
    /* The largest program in use of each kind; all smaller ones are in use too. */
    uint32_t decode_rows;
    uint32_t prefill_rows; /* 0 in a plan without prefill buckets. */
    uint32_t head_rows;
    uint32_t pages[STEP_MAX_CACHE_KINDS];
    uint32_t state_copies; /* The recurrent states that the prefix cache may keep. */
    uint32_t sketches;     /* It is 1 with the sketch of the head. */
    memory_overhead overhead;
    draft_sizes drafts;
} engine_sizes;

#endif
