/* The token masks of one run of the head, as the requests' callbacks make them. */
#ifndef MOEC_ENGINE_MASKS_H
#define MOEC_ENGINE_MASKS_H

#include "runtime/engine/request/sequence.h"

typedef struct {
    step_masks *buffer; /* The masks follow this header. */
    uint32_t vocabulary;
    uint32_t count;
} mask_batch;

/* Close it after a failure too. */
MOEC_MUST_USE moec_status masks_open(mask_batch *self, uint32_t vocabulary, uint32_t head_rows,
                                     moec_error *err);
void masks_close(mask_batch *self);

/* Leaves every row without a mask. */
void masks_clear(mask_batch *self);
/* Asks a sequence that has read all its tokens for its next mask. A failure is the request's
 * alone, and leaves the row without one. */
MOEC_MUST_USE moec_status masks_add(mask_batch *self, uint32_t head_row, sequence *owner,
                                    moec_error *err);
/* Follows that with the masks of the next rows, which have these drafts. The rows after a draft
 * that cannot stand get none. A failure is left in the sequence. */
void masks_add_drafts(mask_batch *self, uint32_t head_row, sequence *owner, const int32_t *drafts,
                      uint32_t count);
/* Gives the size of the part of `buffer` that is in use. */
size_t masks_bytes(const mask_batch *self);

#endif
