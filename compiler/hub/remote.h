/* Asks the Hub about a file, and turns its refusals into advice. */
#ifndef MOEC_HUB_REMOTE_H
#define MOEC_HUB_REMOTE_H

#include "compiler/hub/cache.h"
#include "compiler/hub/http.h"

typedef struct {
    const char *name;
    char commit[COMMIT_DIGITS + 1];
    char etag[HEADER_VALUE_BYTES]; /* Safe as a file name. */
    uint64_t size;
} remote_file;

/* MOEC_NOT_FOUND for an unknown model, revision or file, and for one that the token cannot read;
 * `out_reply` tells which. Makes up to `attempts` requests. */
MOEC_MUST_USE moec_status remote_describe(http_client *client, const http_request *request,
                                          int attempts, remote_file *out_file,
                                          http_reply *out_reply, moec_error *err);

#endif
