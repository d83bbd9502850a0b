/* What a family did not use could still change the arithmetic, so none of it is passed over in
 * silence: it is known to be harmless, refused, or named in a notice. */
#ifndef MOEC_FAMILIES_LEFTOVERS_H
#define MOEC_FAMILIES_LEFTOVERS_H

#include "compiler/families/decoder.h"

void check_leftover_keys(decoder *model);
/* A draft cannot change an answer, so none of its keys is refused. */
void note_leftover_draft_keys(config_view config, moec_bytes *notices);
void check_leftover_tensors(decoder *model, int built_layers);

#endif
