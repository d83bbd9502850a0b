/* An open, verified plan: its metadata in memory and its weights still in the file. */
#ifndef MOEC_PLAN_PLAN_H
#define MOEC_PLAN_PLAN_H

#include <stddef.h>

#include "runtime/base/arena.h"
#include "runtime/plan/split.h"

typedef struct {
    const void *data; /* NULL when the section is absent or empty. */
    size_t size;
} plan_blob;

/* The parts of the answers section. */
typedef struct {
    plan_answers sizes; /* Zeros in a plan without known answers. */
    const int32_t *tokens;
    const int32_t *experts;
    const float *logits;
} known_answers;

/* Read-only once open. Every index, string and range in it is in bounds. */
typedef struct plan_file {
    const char *path;
    int descriptor;
    uint64_t start; /* Where in the file the plan begins. */
    plan_header header;
    const plan_model *model;
    plan_split split;
    plan_share share;
    const plan_drafting *drafting; /* NULL if the plan cannot verify drafts. */
    struct plan_file *next;        /* The next part, in a plan that has several. */
    const char *strings;
    size_t string_bytes;
    const plan_extent *extents;
    const uint64_t *extent_offsets; /* From the start of the weights. */
    size_t extent_count;
    const plan_movable *movables;
    size_t movable_count;
    const plan_buffer *buffers;
    size_t buffer_count;
    const plan_kernel *kernels;
    size_t kernel_count;
    const plan_program *programs;
    size_t program_count;
    const plan_launch *launches;
    size_t launch_count;
    const plan_relocation *relocations;
    size_t relocation_count;
    const plan_check *checks;
    size_t check_count;
    bool is_cut; /* plan_cut_to_checks sets this. */
    known_answers answers;
    plan_blob answer_bytes;
    plan_blob cubins;
    plan_blob arguments;
    plan_blob tokenizer;
    plan_blob chat;
    plan_blob choices;
    moec_arena arena;
} plan_file;

MOEC_MUST_USE moec_status plan_open(const char *path, plan_file **out_plan, moec_error *err);
/* Opens a plan that lies somewhere in a larger file or block device. It duplicates the
 * descriptor. */
MOEC_MUST_USE moec_status plan_open_descriptor(int descriptor, uint64_t offset,
                                               plan_file **out_plan, moec_error *err);
/* Opens an open plan's part once more, without the others, for an owner that may outlive it. */
MOEC_MUST_USE moec_status plan_open_part(const plan_file *part, plan_file **out_part,
                                         moec_error *err);
void plan_close(plan_file *plan);

const plan_file *plan_part_of(const plan_file *plan, uint32_t rank);
/* Adds up the weights of this part and of those after it. */
uint64_t plan_total_weight_bytes(const plan_file *plan);
/* Gives the arguments of a launch that is no kernel. Their addresses are not filled in. */
plan_collective plan_collective_of(const plan_file *plan, const plan_launch *launch);

/* A view with the checks, if there are any, in the place of the bodies. It borrows nearly
 * everything from `whole`, and the rest is in `arena`. */
MOEC_MUST_USE moec_status plan_cut_to_checks(const plan_file *whole, moec_arena *arena,
                                             plan_file *out_cut, moec_error *err);

/* Counts the extents that lie within the first `bytes` of the weights. */
size_t plan_extents_within(const plan_file *plan, uint64_t bytes);

/* Reads one extent of the weights and checks its checksum. Thread-safe. */
MOEC_MUST_USE moec_status plan_read_extent(const plan_file *plan, size_t extent, void *out_data,
                                           moec_error *err);

/* Asks the system to drop these bytes of the weights from its cache of the file. Thread-safe. */
void plan_uncache_weights(const plan_file *plan, uint64_t offset, uint64_t bytes);

/* Writes a launch's argument bytes with each relocation applied, given every buffer's address. */
void plan_link_arguments(const plan_file *plan, const plan_launch *launch,
                         const uint64_t *buffer_addresses, void *out_arguments);

/* Whether the model has recurrent layers, in this part or another. */
static inline bool plan_has_states(const plan_file *plan)
{
    return plan->buffer_count > PLAN_STATE_PLACES_INDEX &&
           plan->buffers[PLAN_STATE_PLACES_INDEX].role == PLAN_BUFFER_STATE_PLACES;
}

/* Gives the index of the first buffer with a role, or -1. */
static inline int plan_find_buffer(const plan_file *plan, plan_buffer_role role)
{
    for (size_t index = 0; index < plan->buffer_count; index++)
        if (plan->buffers[index].role == role)
            return (int)index;
    return -1;
}

static inline bool plan_has_draft_model(const plan_file *plan)
{
    return plan->program_count > 0 &&
           plan_runs_draft_model(plan->programs[plan->program_count - 1].kind);
}

static inline bool plan_has_sketch(const plan_file *plan)
{
    return plan->buffer_count > 0 &&
           plan->buffers[plan->buffer_count - 1].role == PLAN_BUFFER_SKETCH;
}

#endif
