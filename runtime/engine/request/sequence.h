/* One request inside the engine: its tokens, how far it has come, and its events. */
#ifndef MOEC_REQUEST_SEQUENCE_H
#define MOEC_REQUEST_SEQUENCE_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "runtime/engine/request/lookup.h"
#include "runtime/engine/request/sampling.h"
#include "runtime/engine/request/stops.h"

enum {
    NO_SLOT = -1,
    NO_REPLICA = -1,
};

typedef struct sequence {
    moerun_request_id id;
    const plan_model *model;
    moerun_request request; /* Its pointers to the caller's data are cleared. */
    sampling_settings sampling;
    stop_rules stops;
    reply_parser *parser;                   /* NULL when no text is wanted or possible. */
    char cache_salt[MOERUN_MAX_SALT_BYTES]; /* Padded with zeros. */
    atomic_bool cancelled;

    token_list tokens; /* The prompt, then the output that the host has read. */
    uint32_t prompt_count;
    uint32_t token_limit; /* This limits prompt and output together. */
    uint32_t score_end;   /* Positions below this get a SCORE event. */

    /* These count what is queued on the device, done or not, as if no draft there will stand. */
    uint32_t computed;    /* This many positions have keys and values. A pause resets it. */
    uint32_t scored;      /* This many have been scored. A pause does not reset it. */
    uint32_t unread;      /* Sampled tokens that the host has yet to read. */
    uint32_t prefill_end; /* Positions below this go in chunks, the others one a step. */
    uint32_t paused_at;   /* The furthest that it had come at any pause. */
    /* This many tokens of the prompt came from the prefix cache, and were never computed. */
    uint32_t cached_tokens;
    int replica;
    int slot;
    bool slot_is_written;

    uint32_t unsure; /* The drafts on the device whose fate the host has yet to read. */
    lookup_index lookup;
    /* What lookup expects after `tokens`, starting with any token that is unread. */
    int32_t guesses[2 * CHAIN_MAX_ROWS];
    uint32_t verify_steps; /* These three are as in moerun_event. */
    uint32_t drafted_tokens;
    uint32_t accepted_tokens;
    /* Making a mask has failed for the token after so many, of which the last were drafts. That
     * matters only if they stand. */
    struct {
        size_t token_count;
        moec_status status;
        moec_error cause;
    } mask_failure;

    /* These times come from monotonic_seconds, and are 0 until then. They are only reported, and
     * decide nothing. A sequence that is paused keeps the time of its first admission. */
    double submitted_at;
    double admitted_at;
    double first_token_at;
    double last_token_at;
    double gap_seconds;

    /* It links the scheduler's waiting or running sequences. */
    TAILQ_ENTRY(sequence) queue_link;
    /* It links all of the engine's sequences, under its lock. */
    TAILQ_ENTRY(sequence) live_link;
} sequence;

typedef TAILQ_HEAD(sequence_list, sequence) sequence_list;

/* Checks and tokenizes a caller's request. */
MOEC_MUST_USE moec_status sequence_create(const moerun_plan *plan, uint32_t context,
                                          const moerun_request *request, sequence **out_sequence,
                                          moec_error *err);
void sequence_free(sequence *self);

/* Gives the position below which rows can be queued now. */
uint32_t sequence_known_end(const sequence *self);

/* Gives how many drafts may follow its next row, which is 0 unless that row samples. */
uint32_t sequence_draft_room(const sequence *self);
/* Counts a drafted row as computed, before its token is taken. */
void sequence_accept_draft(sequence *self);

/* Whether a sketched head can draw its tokens. */
bool sequence_suits_sketch(const sequence *self);

/* What the head found at one position. `logits` and `experts` may be NULL. */
typedef struct {
    uint32_t position;
    const step_result *result;
    const float *logits;
    const int32_t *experts;
} position_outcome;

typedef struct {
    bool ended;
    moerun_finish finish;
    moec_status status;
} sequence_verdict;

/* Each sends the events for one outcome. A verdict of MOERUN_FINISH_ERROR comes with `err`. */
sequence_verdict sequence_take_token(sequence *self, const position_outcome *outcome,
                                     moec_error *err);
sequence_verdict sequence_take_score(sequence *self, const position_outcome *outcome,
                                     moec_error *err);

/* Sends the text that was held back, then DONE. */
void sequence_send_done(sequence *self, sequence_verdict verdict, const moec_error *cause);

#endif
