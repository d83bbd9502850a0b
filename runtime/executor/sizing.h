/* Chooses the context, the number of sequences, the buckets and the cache for a memory budget.
 *
 * Pure functions of a plan's records: they read only `model`, `buffers` and `programs`, so they
 * also answer for a plan that was never written. All ranks get the same sizes, and the memory is
 * each rank's own. */
#ifndef MOEC_EXECUTOR_SIZING_H
#define MOEC_EXECUTOR_SIZING_H

#include <stdbool.h>

#include "runtime/executor/hosting.h"
#include "runtime/executor/programs.h"

/* Zero leaves a choice open, except for `memory`. */
typedef struct {
    uint64_t memory;
    uint32_t context;
    /* This counts all replicas together. The other wishes and sizes are for each one. */
    uint32_t sequences;
    uint32_t step_tokens;
    uint64_t cache_tokens;
    bool for_scoring;
    bool
        for_prefix_cache; /* Adds spare pages for sliding layers, and copies of recurrent states. */
    bool for_sketch; /* Adds the sketch of the head, if the plan has one and nothing must give way.
                      */
    memory_overhead overhead;
    bool looks_up_drafts;
    /* The plan's draft model is used if it has one. Unless the number of its tokens is given, it
     * gives way to a useful context. */
    bool takes_draft_model;
    uint32_t draft_tokens;
    /* Weights that do not fit may take so much of the host's room. With 0 there are none. */
    uint64_t host_memory;
    host_room host;
    uint32_t
        expert_slots; /* If this is given, experts lie on the host even where they would fit. */
    hosting_sizes hosting; /* sizing_choose() works it out, and the next two take it as it is. */
} sizing_wishes;

enum {
    /* Until a default context of this length fits, large buckets and sequences give way. */
    SIZING_USEFUL_CONTEXT = 8192
};

/* On MOEC_NO_MEMORY, the message says what would fit. */
MOEC_MUST_USE moec_status sizing_choose(const plan_file *plan, const sizing_wishes *wishes,
                                        engine_sizes *out_sizes, moec_error *err);

MOEC_MUST_USE moec_status sizing_choose_for_card(const plan_file *plan, const sizing_wishes *wishes,
                                                 engine_sizes *out_sizes, moec_error *err);

/* Gives the smallest sizes that meet the wishes, however much memory they take. A context that was
 * left open becomes one page. */
engine_sizes sizing_least(const plan_file *plan, const sizing_wishes *wishes);

/* These two count all replicas. */
uint32_t sizing_most_sequences(const plan_file *plan);
uint32_t sizing_all_sequences(const plan_file *plan, const engine_sizes *sizes);

/* Gives the rows of the largest body in use. */
uint32_t sizing_step_rows(const engine_sizes *sizes);
/* Gives the number of entries in one sequence's page table of one kind. */
uint32_t sizing_table_entries(const engine_sizes *sizes);
uint64_t sizing_cache_tokens(const plan_file *plan, const engine_sizes *sizes);

/* The next five are about one part. The first is what a token takes in its full layers' caches, and
 * the second what a sequence or a copy takes in its recurrent layers. */
uint64_t sizing_bytes_per_token(const plan_file *plan, const engine_sizes *sizes);
uint64_t sizing_bytes_per_state(const plan_file *plan);
uint64_t sizing_buffer_bytes(const plan_file *plan, const engine_sizes *sizes, size_t buffer);
uint64_t sizing_role_bytes(const plan_file *plan, const engine_sizes *sizes, plan_buffer_role role);
/* Adds up all buffers, each aligned, and the overhead. */
uint64_t sizing_part_bytes(const plan_file *plan, const engine_sizes *sizes);

/* So many bytes from the start of the plan's weights are loaded, wherever they go. */
uint64_t sizing_loaded_bytes(const plan_file *plan, const engine_sizes *sizes);

/* These give the part that takes most memory, and how much that is. */
const plan_file *sizing_fullest_part(const plan_file *plan, const engine_sizes *sizes);
uint64_t sizing_total_bytes(const plan_file *plan, const engine_sizes *sizes);

/* Loads one part with these sizes. `progress` is as in executor_layout. */
MOEC_MUST_USE moec_status sizing_load(executor *device, const plan_file *plan,
                                      const engine_sizes *sizes,
                                      bool (*progress)(void *context, uint64_t done_bytes,
                                                       uint64_t total_bytes),
                                      void *progress_context, moec_error *err);

#endif
