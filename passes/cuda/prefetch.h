/* How much a kernel asks L2 for, on behalf of a later one, while DRAM would be idle. */
#ifndef MOEC_CUDA_PREFETCH_H
#define MOEC_CUDA_PREFETCH_H

#include "passes/ir/target.h"
#include "runtime/base/numbers.h"

/* Gives the bytes for each of so many requests, which together take `microseconds` to arrive but
 * cover no more than `most_bytes`. That is 0 for targets without bulk prefetches. */
static inline int prefetch_piece_bytes(const moec_target *target, double microseconds,
                                       uint64_t most_bytes, uint64_t requests)
{
    const uint64_t line_bytes = 128;
    uint64_t bytes = (uint64_t)(microseconds * target->gigabytes_per_second * 1e3);
    if (!target->warpgroups)
        return 0;
    return (int)(MOEC_MIN(bytes, most_bytes) / requests / line_bytes * line_bytes);
}

#endif
