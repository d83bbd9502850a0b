/* How the host asks for a step whose rows the device has to work out.
 *
 * A chain is a sequence's next row, followed by a row for each drafted token. The host queues a
 * step before it knows how many drafts of the last one were accepted, and before a draft model has
 * run. So it describes the chains, and a kernel makes the step (step.h) from them. Each row of a
 * chain is a sequence of its own in that step, as decode buckets have it.
 *
 * These layouts are part of the plan format. Kernels are compiled from this same file. */
#ifndef MOEC_PLAN_CHAINS_H
#define MOEC_PLAN_CHAINS_H

#include "runtime/plan/step.h"

enum {
    CHAIN_MAX_DRAFTS = 7,
    CHAIN_MAX_ROWS = CHAIN_MAX_DRAFTS + 1,
    /* In the place of step_result.token, for the rows after a draft that did not stand. */
    CHAIN_REJECTED = -2,
    CHAIN_CERTAIN = 1 << 24, /* The forced chance that stands for 1. */
};

/* Neighbouring tokens of real text share experts, so that a drafted row brings in only as many new
 * ones as this part of an unrelated token would. It fits gpt-oss-120b for chains of up to 8. */
#define CHAIN_EXPERTS_OF_DRAFT 0.67

typedef struct {
    int slot;
    int target;   /* As in step_head_row. A chain with drafts has none. */
    int position; /* Of its first row, if none of the slot's last drafts were accepted. */
    /* If this is set, the chain starts later by as many as were: in `position` and in `tokens`. */
    int is_unsure;
    int starts_with_last_token; /* Its first row has STEP_LAST_TOKEN, whatever `tokens` says. */
    int draft_count;
    int first_row;
    int reserved;
    int page_table[STEP_MAX_CACHE_KINDS]; /* As in step_sequence. */
    int tokens[2 * CHAIN_MAX_ROWS];       /* One for each row. A draft model fills in its own. */
} step_chain;

/* The host writes all but `accepted`. With a draft model, the longest chains come first. */
typedef struct {
    int accepted[STEP_MAX_SEQUENCES]; /* For each slot: how many drafts of its last chain stood. */
    int chain_count;
    int cache_kind_count;
    int has_masks;
    int draft_passes; /* It counts the runs of the draft model, from 0. */
    /* These four are for benchmarks, and otherwise 0. */
    int keeps_tokens; /* What the draft model picks is dropped. */
    int is_forced;    /* A draft stands by chance, and not by its token. */
    unsigned forced_chance;
    unsigned forced_seed;
    step_chain chains[STEP_MAX_SEQUENCES];
} step_chains;

#endif
