/* What a model's name means on the Hub. */
#ifndef MOEC_HUB_NAMES_H
#define MOEC_HUB_NAMES_H

#include "runtime/base/arena.h"

/* Splits a name that is not a folder into "org/name" and a revision. Both are safe to use as parts
 * of a path, and the first as part of a URL. */
MOEC_MUST_USE moec_status hub_parse_name(const char *name, moec_arena *arena, const char **out_id,
                                         const char **out_revision, moec_error *err);

#endif
