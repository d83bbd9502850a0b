/* The caches of entries, and a value's earlier rows. */
#include "passes/cuda/parts.h"
#include "runtime/base/numbers.h"
#include "templates/common/modes.h"

enum {
    /* append_entry.cu has a thread for each column. */
    WARP_THREADS = 32,
    MAX_THREADS = 1024,
};

void cuda_lower_append_entry(lowering *lower, const ir_op *op)
{
    const ir_entry *entry = &op->as.entry;
    const ir_state *cache = lower_state(lower, op);
    placed_cache history = lower_other_cache(lower, op);
    if (cache->type.width % WARP_THREADS != 0 || cache->type.width > MAX_THREADS)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "compressed or index keys of %d: CUDA targets need a multiple of %d up to %d; "
                   "--target cpu takes any",
                   cache->type.width, WARP_THREADS, MAX_THREADS);
    append_entry_constants constants = {
        .size = cache->type.width,
        .stride = cache->stride,
        .overlaps = entry->overlaps,
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .logit_pitch = cuda_pitch(lower, op->inputs[1]),
        .first_rotated = entry->turn.first,
        .rotated = entry->turn.rotated,
        .adjacent = entry->turn.adjacent,
        .cache_kind = lower_cache_kind(lower, op),
        .history_kind = history.kind,
    };
    launch_append_entry(lower, (launch_shape){.grid = {(uint64_t)lower->rows}}, constants,
                        (append_entry_arguments){
                            .step = lower->step,
                            .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
                            .x = lower_input(lower, op->inputs[0]),
                            .logits = lower_input(lower, op->inputs[1]),
                            .norm = lower_weight(op->stored_vectors[ENTRY_NORM]),
                            .position_bias = lower_weight(op->stored_vectors[ENTRY_POSITION_BIAS]),
                            .frequencies = lower_weight(op->stored_vectors[ENTRY_FREQUENCIES]),
                            .cache = lower_state_place(lower, op).rows,
                            .history = history.pages,
                            .epsilon = entry->epsilon,
                            .angle_factor = entry->angle_factor,
                        });
}

void cuda_lower_look_back(lowering *lower, const ir_op *op)
{
    look_back_constants constants = {
        .width = lower_width(lower, op->inputs[0]),
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .result_pitch = cuda_pitch(lower, op->outputs[0]),
        .taps = op->as.look_back.taps,
        .dilation = op->as.look_back.dilation,
        .cache_kind = lower_cache_kind(lower, op),
    };
    launch_shape shape = {
        .grid = {(uint64_t)lower->rows, divide_up((uint64_t)constants.width, ROW_THREADS)}};
    launch_look_back(lower, shape, constants,
                     (look_back_arguments){
                         .step = lower->step,
                         .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
                         .x = lower_input(lower, op->inputs[0]),
                         .history = lower_state_place(lower, op).rows,
                         .result = lower_output(lower, op->outputs[0]),
                         .fill = op->as.look_back.fill,
                     });
}
