/* Where each byte of a plan's weights lies: on the card, or in host memory that the card can read.
 *
 * The host's part is a mapping with the plan's own offsets, of which only some ranges have memory.
 * For a plan in tmpfs it is the file itself. Call these with the session entered. */
#ifndef MOEC_CUDA_PLACEMENT_H
#define MOEC_CUDA_PLACEMENT_H

#include "runtime/cuda/session.h"
#include "runtime/executor/hosting.h"

/* Whole pages of the mapping. */
typedef struct {
    char *start;
    char *end;
    cuda_address address; /* Of `start`, as kernels see it. */
    bool is_pinned;
} pinned_range;

/* The caller sets the first four fields and zeroes the rest. */
typedef struct {
    const cuda_session *session;
    const plan_file *plan;
    hosting_sizes hosting;
    cuda_address card; /* The weights' buffer. */
    char *mapping;     /* NULL with all weights on the card. */
    size_t mapping_bytes;
    char *host_weights; /* Where offset 0 lies in the mapping. */
    bool maps_file;
    pinned_range *ranges;
    size_t range_count;
} weight_placement;

/* Bytes that all lie in one place. */
typedef struct {
    uint64_t bytes;
    char *on_host; /* NULL if they are on the card. */
    cuda_address on_card;
} placed_run;

/* Whether the file is in memory already, so that the host needs none for its weights. */
bool placement_can_map_file(const plan_file *plan);

/* Close it even after a failure, once the streams are idle. */
MOEC_MUST_USE moec_status placement_open(weight_placement *self, moec_error *err);
void placement_close(weight_placement *self);

/* Gives the run that starts at `offset`, of at most `most_bytes`. */
placed_run placement_run_at(const weight_placement *self, uint64_t offset, uint64_t most_bytes);

/* Lets the card read the host's part. Call it once that is filled, which saves zeroing it. */
MOEC_MUST_USE moec_status placement_pin(weight_placement *self, moec_error *err);
/* Where kernels find a byte, once the host's part is pinned. */
cuda_address placement_address(const weight_placement *self, uint64_t offset);

#endif
