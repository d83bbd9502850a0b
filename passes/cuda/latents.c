/* The cache of latents, and the matrices that take each head to the latents and back. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/strips.h"
#include "templates/common/modes.h"

enum {
    /* A warp has registers for a strip of so many columns, or for its part of such a latent. */
    MAX_COLUMNS = 512,
    MAX_ROTATED = 128,
    MAX_STAGED_TOKENS = 64,
};

static rotated_end_constants rotated_end_of(const ir_op *op)
{
    return (rotated_end_constants){op->as.latent.rotated, op->as.latent.adjacent};
}

void cuda_lower_head_linear(lowering *lower, const ir_op *op)
{
    const ir_matrix *matrix = op->matrices[0];
    const stored_weight *weight = op->stored_matrices[0];
    if (matrix->columns % TILE_COLUMNS != 0 || matrix->columns > MAX_COLUMNS ||
        matrix->rows % TILE_COLUMNS != 0)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "%s takes heads of %d to %d: CUDA targets need multiples of %d, from at most "
                   "%d; --target cpu takes any",
                   matrix->name, matrix->columns, matrix->rows, TILE_COLUMNS, MAX_COLUMNS);
    bool is_few = lower->rows <= MAX_STAGED_TOKENS;
    head_linear_constants constants = {
        .rotated_end = rotated_end_of(op),
        .heads = matrix->experts,
        .rows = matrix->rows,
        .tiles = tile_count(matrix->columns),
        .input_pitch = cuda_pitch(lower, op->inputs[0]),
        .float_input = lower_type(lower, op->inputs[0]).element == IR_F32,
        .warps = is_few ? 4 : 8,
        .tokens = is_few ? QUERY_TILE : MAX_STAGED_TOKENS,
    };
    const char *role = op->inputs[1] != IR_NONE ? "queries" : "values";
    cuda_override(lower, &head_linear_template, role, &constants);
    launch_shape shape = {role,
                          {divide_up((uint64_t)lower->rows, (uint64_t)constants.tokens),
                           divide_up(weight->units, (uint64_t)constants.warps),
                           (uint64_t)matrix->experts},
                          {.weight_bytes = needed_bytes(weight) * (uint64_t)matrix->experts}};
    launch_head_linear(lower, shape, constants,
                       (head_linear_arguments){
                           .step = lower->step,
                           .weights = lower_weight(weight),
                           .input = lower_input(lower, op->inputs[0]),
                           .angles = lower_input(lower, op->inputs[1]),
                           .output = lower_output(lower, op->outputs[0]),
                       });
}

void cuda_lower_append_latent(lowering *lower, const ir_op *op)
{
    int size = op->vectors[0]->size;
    int rotated = op->as.latent.rotated;
    if (size % MERGE_COLUMNS != 0 || size > MAX_COLUMNS || rotated % TILE_COLUMNS != 0 ||
        rotated > MAX_ROTATED)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "latents of %d and a rotated part of %d: CUDA targets need a multiple of %d up "
                   "to %d, and of %d up to %d; --target cpu takes any",
                   size, rotated, MERGE_COLUMNS, MAX_COLUMNS, TILE_COLUMNS, MAX_ROTATED);
    bool has_further = op->outputs[0] != IR_NONE;
    append_latent_constants constants = {
        .rotated_end = rotated_end_of(op),
        .latent_size = size,
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .further_width = lower_width(lower, op->inputs[2]),
        .further_pitch = cuda_pitch(lower, op->inputs[2]),
        .cache_kind = lower_cache_kind(lower, op),
    };
    launch_append_latent(
        lower, (launch_shape){.grid = {(uint64_t)lower->rows, 1 + (uint64_t)has_further}},
        constants,
        (append_latent_arguments){
            .step = lower->step,
            .x = lower_input(lower, op->inputs[0]),
            .weight = lower_weight(op->stored_vectors[0]),
            .angles = lower_input(lower, op->inputs[1]),
            .cache = lower_state_place(lower, op).rows,
            .further = lower_input(lower, op->inputs[2]),
            .further_weight = lower_weight(op->stored_vectors[1]),
            .further_norm = has_further ? lower_output(lower, op->outputs[0]) : (operand){0},
            .epsilon = op->as.latent.epsilon,
        });
}
