/* Draft models: EAGLE-3, and a checkpoint's own head for multi-token prediction (MTP).
 *
 * Both take the target's hidden state at one position and the token at the next, and give a hidden
 * state for that next position, from which they predict the token after it. A draft's row has the
 * position of its token, so that a page of its keys depends only on the tokens up to the page's
 * end.
 *
 * One is built with a decoder of its own, which shares the target's graph. The calls are, in order:
 * draft_start, its layers, draft_end, what makes a true hidden state of the target's boundaries,
 * and draft_follow. */
#ifndef MOEC_FAMILIES_DRAFT_H
#define MOEC_FAMILIES_DRAFT_H

#include "compiler/families/decoder.h"
#include "compiler/families/model.h"

enum {
    DRAFT_MAX_BOUNDARIES = 8
};

typedef struct {
    decoder own;
    const decoder *target;
    /* The body must carry these values, each in its state. */
    struct {
        ir_id value;
        ir_id state;
    } carried[DRAFT_MAX_BOUNDARIES];
    int carried_count;
    ir_id hidden_states;
} draft_builder;

/* Adds the draft that is asked for to a finished model, whose reader gets any failure. */
void draft_build(decoder *target, const draft_request *request, model_facts *facts);

/* eagle.c and mtp.c. Each gives what feeds the draft, in words. */
const char *eagle_build(draft_builder *self, const draft_request *request);
const char *mtp_build(draft_builder *self);
/* Whether the config or the tensors say that the checkpoint has such a head. */
bool mtp_is_promised(decoder *target);

/* Starts the IR_DRAFT, and yields the hidden state before each row. */
ir_id draft_start(draft_builder *self);

typedef struct {
    ir_id hidden;
    ir_id normed;
    const ir_matrix *head;
    const ir_vector
        *tokens; /* The token for each of the head's rows, or NULL if it has them all. */
} draft_ending;

/* Ends the IR_DRAFT, and starts the IR_FOLLOW. */
void draft_end(draft_builder *self, draft_ending ending);
/* Yields the target's residual after so many layers, or after the last that is built. */
ir_id draft_take(draft_builder *self, int boundary);
/* Yields what the target's own head reads. */
ir_id draft_take_final(draft_builder *self);
void draft_follow(draft_builder *self, ir_id true_hidden);

#endif
