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

/* What lies in the host's memory. With zeros, all weights are on the card. */
typedef struct {
    uint32_t experts; /* So many of each layer's, from the first. The others stay on the card. */
    uint32_t slots; /* The card caches so many of those, or all that a part has if that is fewer. */
    uint32_t has_tables;
    uint32_t reserved;
} hosting_sizes;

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
    hosting_sizes hosting;
} engine_sizes;

#endif
