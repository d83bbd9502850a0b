/* A checkpoint's stop tokens and sampling defaults. */
#ifndef MOEC_FAMILIES_GENERATION_H
#define MOEC_FAMILIES_GENERATION_H

#include "runtime/plan/format.h"
#include "runtime/text/tokenizer.h"

/* Fills them into `model`, whose vocabulary is set. `tokens` may be NULL. Appends a line to
 * `out_notices` for each setting that is not followed. */
MOEC_MUST_USE moec_status generation_read(const char *folder, const tokenizer *tokens,
                                          plan_model *model, moec_bytes *out_notices,
                                          moec_error *err);

#endif
