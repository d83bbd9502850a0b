/* The plans that `moerun MODEL` runs, in moec's cache folder:
 *
 *   plans/HASH/about.json    the model, target and options that HASH stands for
 *   plans/HASH/STAMP.plan    the plan. STAMP changes with moec itself and with a folder's files
 *
 * A Hub name is not looked up again once it has a plan, so a start needs no network. */
#ifndef MOEC_CLI_PLAN_CACHE_H
#define MOEC_CLI_PLAN_CACHE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/arena.h"

typedef struct {
    const char *model; /* As plan_cache_name_model gives it. */
    const char *draft; /* Likewise, or NULL. */
    const char *target;
    const char *options;
    uint32_t driver_major; /* It decides which NVRTC may compile the kernels. */
    int multiprocessors;   /* They tell the cards of one target apart. */
    const char *folder;
    const char *plan;
} cache_entry;

/* "org/name" with any revision but main, or a folder's real path. */
MOEC_MUST_USE moec_status plan_cache_name_model(const char *given, moec_arena *arena,
                                                const char **out_model, moec_error *err);

/* Works out `folder` and `plan` from the other fields. Writes nothing. */
MOEC_MUST_USE moec_status plan_cache_locate(cache_entry *entry, moec_arena *arena, moec_error *err);

/* Makes the entry's folder, and waits until no other process compiles into it. */
MOEC_MUST_USE moec_status plan_cache_lock(const cache_entry *entry, const atomic_bool *interrupted,
                                          int *out_lock, moec_error *err);
/* Drops the plans that the entry's new one replaces, or the folder if it has none at all. */
void plan_cache_unlock(const cache_entry *entry, int lock);

/* Those that hold a plan. */
MOEC_MUST_USE moec_status plan_cache_list(moec_arena *arena, cache_entry **out_entries,
                                          size_t *out_count, moec_error *err);

/* Fails while the entry is being compiled. */
MOEC_MUST_USE moec_status plan_cache_remove(const cache_entry *entry, moec_error *err);

#endif
