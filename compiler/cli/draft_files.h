/* The files of the draft model that --draft names. Without one, these functions do nothing. */
#ifndef MOEC_CLI_DRAFT_FILES_H
#define MOEC_CLI_DRAFT_FILES_H

#include "compiler/cli/options.h"
#include "compiler/hub/hub.h"

/* Start from {0}, and close it after a failure too. */
typedef struct {
    hub_model *source;
    checkpoint *weights;
} draft_files;

MOEC_MUST_USE moec_status draft_files_find(draft_files *self, const compile_options *options,
                                           const hub_options *hub, moec_error *err);
/* Opens its weights in the place of any earlier ones, and adds it to a request. */
MOEC_MUST_USE moec_status draft_files_open(draft_files *self, bool random_weights,
                                           draft_request *request, moec_error *err);
/* As hub_list_weights, but it adds to `*bytes`; and as hub_fetch_weights. */
MOEC_MUST_USE moec_status draft_files_list(draft_files *self, uint64_t *bytes, moec_error *err);
MOEC_MUST_USE moec_status draft_files_fetch(draft_files *self, moec_error *err);
void draft_files_close(draft_files *self);

#endif
