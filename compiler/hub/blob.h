/* A file on its way into the cache: written in order, and hashed as it grows. */
#ifndef MOEC_HUB_BLOB_H
#define MOEC_HUB_BLOB_H

#include "compiler/hub/remote.h"

typedef struct {
    const remote_file *file;
    cache_path path;
    int descriptor;
    uint64_t size;
    struct evp_md_ctx_st *hash;
} partial_blob;

/* Whether the file's ETag is a hash of its content, as on the Hub and on faithful mirrors. */
bool blob_has_hash(const remote_file *file);
bool blob_is_whole(const model_cache *cache, const remote_file *file);
/* How much of the file the cache has already, whole or not. */
uint64_t blob_bytes_present(const model_cache *cache, const remote_file *file);

/* Takes up what an earlier download left. Hold the blob's lock, and close even after a failure. */
MOEC_MUST_USE moec_status blob_open(const model_cache *cache, const remote_file *file,
                                    const stop_signal *stop, partial_blob *out_blob,
                                    moec_error *err);
MOEC_MUST_USE moec_status blob_append(partial_blob *blob, const void *data, size_t size,
                                      moec_error *err);
MOEC_MUST_USE moec_status blob_start_over(partial_blob *blob, moec_error *err);
/* Gives the blob its final name, or fails with MOEC_BAD_INPUT when its hash is wrong. */
MOEC_MUST_USE moec_status blob_publish(const model_cache *cache, partial_blob *blob,
                                       moec_error *err);
/* What was written stays, for the next download to resume. */
void blob_close(partial_blob *blob);

#endif
