/* Where the parts of the expert cache's buffer lie, which follows from a part's movable weights. */
#ifndef MOEC_PLAN_MOVABLES_H
#define MOEC_PLAN_MOVABLES_H

#include <stddef.h>

#include "runtime/base/numbers.h"
#include "runtime/plan/expert_cache.h"
#include "runtime/plan/format.h"

_Static_assert((int)PLAN_MOVABLE_TABLE == (int)EXPERT_MATRICES, "the other kinds are matrices");

typedef struct {
    uint32_t layer_count;
    uint32_t pitch;
    uint64_t layers; /* These four are offsets in the buffer. */
    uint64_t addresses;
    uint64_t copies;
    uint64_t slots;
    uint64_t slot_offsets[EXPERT_MATRICES]; /* A slot has room for the largest of each matrix. */
    uint64_t slot_bytes;
} expert_cache_layout;

static inline expert_cache_layout expert_cache_layout_of(const plan_movable *movables, size_t count)
{
    expert_cache_layout layout = {.layers = sizeof(expert_cache)};
    uint64_t largest[EXPERT_MATRICES] = {0};
    for (size_t index = 0; index < count; index++) {
        const plan_movable *each = &movables[index];
        if (each->kind == PLAN_MOVABLE_TABLE)
            continue;
        layout.layer_count = MOEC_MAX(layout.layer_count, each->layer + 1);
        layout.pitch = MOEC_MAX(layout.pitch, each->count + each->shared);
        largest[each->kind] = MOEC_MAX(largest[each->kind], each->bytes_each);
    }
    uint64_t entries = (uint64_t)layout.layer_count * layout.pitch;
    layout.addresses = layout.layers + layout.layer_count * sizeof(expert_cache_layer);
    layout.copies = layout.addresses + EXPERT_MATRICES * entries * sizeof(uint64_t);
    layout.slots = layout.copies + 2 * sizeof(int32_t) * layout.pitch;
    for (int matrix = 0; matrix < EXPERT_MATRICES; matrix++) {
        layout.slot_offsets[matrix] = layout.slot_bytes;
        layout.slot_bytes += round_up(largest[matrix], PLAN_BUFFER_ALIGNMENT);
    }
    return layout;
}

/* Gives the offset in the buffer of the addresses of one matrix of a layer's experts. */
static inline uint64_t expert_cache_addresses(const expert_cache_layout *layout, uint32_t matrix,
                                              uint32_t layer)
{
    return layout->addresses +
           ((uint64_t)matrix * layout->layer_count + layer) * layout->pitch * sizeof(uint64_t);
}

#endif
