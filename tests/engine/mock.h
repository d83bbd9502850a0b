/* A plan in memory and an executor for it, with a model made of hashes.
 *
 * The executor keeps real page tables and pages, and a row's result depends on every key that it
 * should see and on no other. A key depends on every token up to its own. So any mistake in pages,
 * prefixes, windows, slots or order changes a token.
 * With recurrent states, a row's result is wrong unless its state has seen just the tokens before.
 * Reads arrive only when their mark is waited for, as on a GPU. */
#ifndef MOEC_TESTS_ENGINE_MOCK_H
#define MOEC_TESTS_ENGINE_MOCK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runtime/engine/engine.h"

enum {
    MOCK_VOCABULARY = 97,
    MOCK_STOP_TOKEN = 0,
    MOCK_POISON_TOKEN = MOCK_VOCABULARY - 1, /* Never sampled; gives NaN logits after it. */
    MOCK_MAX_CONTEXT = 16384,
    MOCK_EXPERTS = 8,
    MOCK_MOST_PROGRAMS = 64,
    MOCK_MOST_BUFFERS = PLAN_BUFFER_CACHE + 7,
    MOCK_MOST_REPLICAS = 4,
    MOCK_WEIGHT_BYTES = 1 << 20,
    MOCK_SCRATCH_BYTES_A_ROW = 1024,
    MOCK_PAGE_BYTES = PAGE_TOKENS * sizeof(uint32_t),
    /* What the body's one launch and the head's one launch declare, and how long they take. */
    MOCK_BODY_BYTES = 5000,
    MOCK_EXPERT_BYTES = 700,
    MOCK_KEY_BYTES = 3,
    MOCK_HEAD_BYTES = 900,
    MOCK_BODY_NANOSECONDS = 40000,
    MOCK_HEAD_NANOSECONDS = 7000,
};

/* Lists of buckets end with 0. Cache kind 1 slides, and kind 0 is full unless it has a window too.
 */
typedef struct {
    uint32_t decode[8];
    uint32_t prefill[8];
    uint32_t window;
    bool is_cpu;
    uint32_t first_window; /* At least 2, since a key is made from the one before it. */
    plan_split split;      /* Each replica is an executor, which stands for all of its ranks. */
    bool has_states;
    draft_source drafts; /* The best that the plan can do. */
} mock_shape;

/* Not to be moved once built. */
typedef struct {
    moerun_plan plan;
    plan_file file;
    plan_model model;
    plan_drafting drafting;
    plan_buffer buffers[MOCK_MOST_BUFFERS];
    uint32_t
        first_cache; /* The index of kind 0's buffer. Kind 1's, the rows and the states follow. */
    plan_program programs[MOCK_MOST_PROGRAMS];
    plan_launch launches[2];
    plan_kernel kernels[2];
} mock_plan;

void mock_plan_build(mock_plan *self, const mock_shape *shape);

typedef struct {
    uint64_t body_history; /* A hash of the bodies that ran, in order. */
    double draft_quality;  /* The share of the draft model's guesses that are right, masks aside. */
    int writes;
    int runs;
    int reads;
    int marks;
    int waits;
    int last_body; /* An index of a program. */
    int empty_bodies;
    int cache_only_rows;
    int most_outstanding; /* Marks not yet waited for. */
    int failing_call;     /* Counted from 1 over all calls after load; 0 for none. */
    bool is_hollow;       /* Runs compute nothing and every token is 0, for tests of true size. */
    bool is_closed;
} mock_log;

/* `options` may be NULL. The executor reports to `log`, which has an entry for each replica. */
moerun_engine *mock_load(const mock_plan *plan, const moerun_load_options *options, mock_log *log);

/* What the model does, worked out from the tokens alone. */
/* `previous` is kind 0's key at the position before, or 0. */
uint32_t mock_key(uint32_t previous, int32_t token, uint32_t kind);
uint32_t mock_state(const mock_plan *plan, const int32_t *tokens, uint32_t position);
/* `token_states` is NULL for a sequence without penalties or biases. */
int32_t mock_sample(uint32_t state, uint32_t seed, const uint32_t *token_states);
float mock_logprob(uint32_t state, int32_t token);
int32_t mock_expert(int32_t token);

#endif
