/* Compiled kernels on disk, in $MOEC_CACHE, else $XDG_CACHE_HOME/moec, else ~/.cache/moec.
 *
 * The cache only saves time: a damaged entry is a miss, and one that cannot be written is skipped.
 * A key must cover everything that decides the cubin. */
#ifndef MOEC_NVRTC_CACHE_H
#define MOEC_NVRTC_CACHE_H

#include "runtime/base/bytes.h"

bool kernel_cache_find(const moec_bytes *key, moec_bytes *out_cubin);
void kernel_cache_keep(const moec_bytes *key, const moec_bytes *cubin);

#endif
