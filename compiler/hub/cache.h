/* One model in the Hugging Face cache, laid out as huggingface_hub does it:
 *
 *   models--ORG--NAME/refs/REVISION            the commit that a branch or tag was last seen at
 *   models--ORG--NAME/blobs/ETAG               a whole, checked file
 *   models--ORG--NAME/blobs/ETAG.incomplete    the start of one
 *   models--ORG--NAME/snapshots/COMMIT/FILE    a relative link to a blob, or a plain file
 *   models--ORG--NAME/.no_exist/COMMIT/FILE    says that the commit has no such file
 *   .locks/models--ORG--NAME/ETAG.lock         under flock while that blob is written */
#ifndef MOEC_HUB_CACHE_H
#define MOEC_HUB_CACHE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/arena.h"

enum {
    COMMIT_DIGITS = 40
};

typedef struct {
    const char *folder;
    const char *lock_folder;
    char commit[COMMIT_DIGITS + 1]; /* The snapshot that the functions below work on. */
} model_cache;

/* A path that does not fit is cut to a length that every system call refuses. */
typedef struct {
    char text[PATH_MAX + 1];
} cache_path;

bool is_hex_digits(const char *text, size_t count);

/* Touches nothing on the disk. */
MOEC_MUST_USE moec_status cache_locate(const char *root, const char *id, moec_arena *arena,
                                       model_cache *out_cache, moec_error *err);

/* Sets `commit` from the revision itself or from its ref. False when neither gives one. */
bool cache_find_commit(model_cache *cache, const char *revision);

cache_path cache_file_path(const model_cache *cache, const char *name);
cache_path cache_blob_path(const model_cache *cache, const char *etag, const char *suffix);
bool cache_has(const model_cache *cache, const char *name);
bool cache_knows_absent(const model_cache *cache, const char *name);

/* These two only save later requests, so a cache that is read-only is no error. */
void cache_record_commit(const model_cache *cache, const char *revision);
void cache_record_absent(const model_cache *cache, const char *name);

/* UINT64_MAX when the file system does not say. */
uint64_t cache_free_bytes(const model_cache *cache);

/* Also makes the folder of blobs. Closing the descriptor releases a lock taken on it. */
MOEC_MUST_USE moec_status cache_open_lock(const model_cache *cache, const char *etag,
                                          int *out_descriptor, moec_error *err);

/* Makes a blob appear in the snapshot. Hold the blob's lock. */
MOEC_MUST_USE moec_status cache_link(const model_cache *cache, const char *name, const char *etag,
                                     moec_error *err);

#endif
