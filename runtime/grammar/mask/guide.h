/* Holds one sequence to a layout and to a budget for its reasoning, as its moerun_request.mask. */
#ifndef MOEC_MASK_GUIDE_H
#define MOEC_MASK_GUIDE_H

#include "runtime/grammar/mask/budget.h"
#include "runtime/grammar/mask/layout.h"

/* Set `layout`, which must outlive it, or `budget`, or both, and zero the rest. It takes no memory
 * until it runs. */
typedef struct {
    const reply_layout *layout;
    thought_budget budget;
    struct guide_state *state;
    /* While drafts are being tried, `budget` has followed them too, and this is how it was. */
    bool has_tried_drafts;
    thought_budget true_budget;
} reply_guide;

/* `guide` is a reply_guide. It takes drafts. */
moerun_status guide_mask(void *guide, const moerun_mask *mask, moerun_error *err);
void guide_close(reply_guide *self);

#endif
