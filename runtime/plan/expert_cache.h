/* The card's cache of the experts that lie in the host's memory. Kernels keep it up themselves.
 *
 * Its buffer holds, one after another:
 *   expert_cache
 *   expert_cache_layer [layers]
 *   u64 [EXPERT_MATRICES, layers, pitch]   where each expert's matrices are to be read
 *   i32 [2 * pitch]                        the entries that are to be copied
 *   expert_slot [slots]
 * An entry is layer * pitch + expert. Its addresses are in a slot if it has one, and otherwise on
 * the host, so a kernel that follows them is always right. The slots follow the card's weights.
 *
 * These layouts are part of the plan format. Kernels are compiled from this same file. */
#ifndef MOEC_PLAN_EXPERT_CACHE_H
#define MOEC_PLAN_EXPERT_CACHE_H

enum {
    EXPERT_MATRICES = 2, /* Gate and up are one, and down is the other. */
    EXPERT_SLOT_BITS = 24,
    /* A slot with this time is given away first. Those that the load has filled come next. */
    EXPERT_COLD = 0,
    EXPERT_LOADED = 1,
};

/* It counts over decode steps. An expert that several rows choose in one step counts once. */
typedef struct {
    unsigned long long chosen;
    unsigned long long missed;
    unsigned long long missed_bytes;
} expert_counts;

typedef struct {
    expert_counts counts;
    unsigned long long time;                        /* It goes up with each layer that runs. */
    unsigned long long first_slot[EXPERT_MATRICES]; /* The addresses of its matrices. */
    unsigned long long slot_bytes;
    int slot_count;
    int layer_count;
    int pitch;
    /* The copies before the first are for this layer, and the rest up to the second for the next.
     */
    int copy_ends[2];
    int reserved;
} expert_cache;

typedef struct {
    unsigned long long on_host[EXPERT_MATRICES]; /* The addresses of expert 0's matrices. */
    unsigned long long bytes[EXPERT_MATRICES];
    int host_experts; /* Those from this number on stay on the card. */
    int reserved;
} expert_cache_layer;

/* No slot is ever empty. */
typedef struct {
    unsigned long long last_use;
    int entry;
    int reserved;
} expert_slot;

#endif
