/* What the host and the kernels say to each other about one step.
 *
 * These layouts are part of the plan format. Kernels are compiled from this same file, so it
 * includes nothing and uses only 32-bit types. */
#ifndef MOEC_PLAN_STEP_H
#define MOEC_PLAN_STEP_H

enum {
    STEP_MAX_SEQUENCES = 256,
    STEP_MAX_HEAD_ROWS = 256,
    STEP_MAX_CACHE_KINDS = 4,
    STEP_MAX_TOP_LOGPROBS = 20,
    STEP_MAX_BIASES = 1023,
    STEP_LAST_TOKEN = -1,
    STEP_NO_TARGET = -1,
    STEP_NO_MASK = -1,
    STEP_CACHE_ONLY = -1,
    PAGE_TOKENS = 64,
};

/* One token going through the layers. */
typedef struct {
    int token; /* STEP_LAST_TOKEN: the one that the head last sampled for `slot`. */
    int position;
    int slot;
    /* Its number in a chain with drafts (chains.h), from 1, and otherwise 0. In prefill, a run of
     * a sequence's first rows may have STEP_CACHE_ONLY, which says that no head will read them. */
    int chain_row;
    /* Where its keys and values go, per cache kind: page * PAGE_TOKENS + position % PAGE_TOKENS. */
    int cache_place[STEP_MAX_CACHE_KINDS];
} step_row;

/* Consecutive rows with consecutive positions. Sequences lie in the order of their rows, and in a
 * decode bucket sequence i is row i. */
typedef struct {
    int first_row;
    int row_count;
    int first_position;
    /* In the first row of a chain: the drafts that follow it, and in the end those that stood. */
    int draft_count;
    /* Per cache kind: entry page_table[kind] + position / PAGE_TOKENS of the page-table buffer is
     * the page that holds `position`. Entries before a row's window are never read. */
    int page_table[STEP_MAX_CACHE_KINDS];
} step_sequence;

/* A row of the last body whose next token is wanted. */
typedef struct {
    int row;
    int slot;
    int position; /* The row's; with the seed, it keys the random draw. */
    int target;   /* A token to score in place of sampling, which leaves the slot unchanged. */
} step_head_row;

/* The step buffer is this header, then one step_row for each live row. */
typedef struct {
    int row_count;
    int sequence_count;
    int head_row_count;
    int has_masks; /* Whether the head reads the mask buffer. */
    step_head_row head_rows[STEP_MAX_HEAD_ROWS];
    step_sequence sequences[STEP_MAX_SEQUENCES];
} step_header;

/* The mask buffer is this header, then the masks. Bit t % 32 of a mask's word t / 32 says whether
 * token t may be drawn. They are apart from the step, because they are written after its body. */
typedef struct {
    int mask_of_row[STEP_MAX_HEAD_ROWS]; /* For each head row: an index, or STEP_NO_MASK. */
} step_masks;

#define STEP_MASK_WORDS(vocabulary) (((vocabulary) + 31) / 32)

/* A sequence's sampling settings, written when it is admitted. In order: the mask, bias, penalties,
 * temperature, top-k, top-p over what top-k left, min-p. Tokens tied at a cut are all kept. */
typedef struct {
    int last_token;    /* Written by the head, or for a chain when its drafts are judged. */
    float temperature; /* 0 takes the highest logit, and the lowest id among equals. */
    int top_k;         /* 0 is off. */
    float top_p;       /* 1 is off. */
    float min_p;       /* 0 is off. */
    unsigned seed_low;
    unsigned seed_high;
    int top_logprobs;
    int adjusts; /* Whether the slot's token states are filled in and the fields below apply. */
    float repetition_penalty; /* For tokens of the prompt or the output. 1 is off. */
    float frequency_penalty;  /* These two count the output only. */
    float presence_penalty;
    float biases[STEP_MAX_BIASES + 1]; /* Entry 0 is 0. */
} step_slot;

/* A token state is one word per slot and token. The head adds 1 to the sampled token's. */
enum {
    TOKEN_STATE_COUNT_MASK = (1 << 20) - 1, /* Times in the output. */
    TOKEN_STATE_IN_PROMPT = 1 << 21,
    TOKEN_STATE_BIAS_SHIFT = 22, /* The bits from here index step_slot.biases. */
};

/* One per head row. Log-probabilities are the model's own, before any sampling setting. */
typedef struct {
    int token; /* -1 when a logit was NaN or none was finite; the slot then gets token 0. */
    float logprob;
    int top_tokens[STEP_MAX_TOP_LOGPROBS]; /* The first `top_logprobs`, most likely first. */
    float top_logprobs[STEP_MAX_TOP_LOGPROBS];
} step_result;

#endif
