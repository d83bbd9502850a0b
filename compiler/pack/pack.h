/* Puts matrices into the order that kernels read. Thread-safe. */
#ifndef MOEC_PACK_PACK_H
#define MOEC_PACK_PACK_H

#include "passes/ir/module.h"

typedef struct {
    int expert;
    uint64_t first;
    uint64_t count;
} unit_range;

/* Each writes every one of count * unit_bytes bytes. `out_units` is aligned as by malloc. */
MOEC_MUST_USE moec_status pack_strips(const stored_weight *weight, unit_range range,
                                      void *out_units, moec_error *err);
MOEC_MUST_USE moec_status pack_for_cpu(const stored_weight *weight, unit_range range,
                                       void *out_units, moec_error *err);
MOEC_MUST_USE moec_status pack_table(const stored_weight *weight, unit_range range, void *out_units,
                                     moec_error *err);

#endif
