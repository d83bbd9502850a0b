/* The token indexer, which chooses the keys of sparse attention. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/strips.h"
#include "templates/common/modes.h"

enum {
    /* A warp of score_keys.cu has registers for so many queries of this size. */
    MAX_HEADS = 64,
    INDEX_SIZE = 128,
    MAX_CHOSEN = 2048,
    MAX_CONTEXT = 1 << 24, /* Positions travel as floats. */
    /* A row's scores need room for the longest context, so the rows go in batches of this size. */
    MOST_SCORE_BYTES = 512 << 20,
};

void cuda_lower_append_index(lowering *lower, const ir_op *op)
{
    append_index_constants constants = {
        .rotated_end = {op->as.latent.rotated, op->as.latent.adjacent},
        .size = lower_width(lower, op->inputs[0]),
        .pitch = cuda_pitch(lower, op->inputs[0]),
        .cache_kind = lower_cache_kind(lower, op),
    };
    launch_append_index(lower, (launch_shape){.grid = {(uint64_t)lower->rows}}, constants,
                        (append_index_arguments){
                            .step = lower->step,
                            .x = lower_input(lower, op->inputs[0]),
                            .weight = lower_weight(op->stored_vectors[0]),
                            .bias = lower_weight(op->stored_vectors[1]),
                            .angles = lower_input(lower, op->inputs[1]),
                            .cache = lower_state_place(lower, op).rows,
                            .epsilon = op->as.latent.epsilon,
                        });
}

static void check_limits(lowering *lower, const score_keys_constants *constants)
{
    key_scores_constants scores = constants->key_scores;
    if (constants->size != INDEX_SIZE || constants->heads % 8 != 0 ||
        constants->heads > MAX_HEADS || scores.chosen > MAX_CHOSEN ||
        scores.score_pitch > MAX_CONTEXT)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "an indexer with %d heads of %d that keeps %d of %d tokens: CUDA targets need a "
                   "multiple of 8 up to %d, a size of %d, and at most %d of %d",
                   constants->heads, constants->size, scores.chosen, scores.score_pitch, MAX_HEADS,
                   INDEX_SIZE, MAX_CHOSEN, MAX_CONTEXT);
}

void cuda_lower_choose_keys(lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    key_scores_constants scores = {
        .chosen = lower_width(lower, op->outputs[0]),
        .skips_first = cache->skips_first,
        .score_pitch = padded_width(lower->module->options.max_context),
    };
    score_keys_constants constants = {
        .rotated_end = {op->as.latent.rotated, op->as.latent.adjacent},
        .key_scores = scores,
        .heads = lower_width(lower, op->inputs[1]),
        .size = cache->type.width,
        .query_pitch = cuda_pitch(lower, op->inputs[0]),
        .weight_pitch = cuda_pitch(lower, op->inputs[1]),
        .cache_kind = lower_cache_kind(lower, op),
    };
    check_limits(lower, &constants);
    uint64_t row_bytes = (uint64_t)scores.score_pitch * sizeof(uint32_t);
    int batch = (int)MOEC_MIN((uint64_t)lower->rows, MOEC_MAX(MOST_SCORE_BYTES / row_bytes, 1));
    score_keys_arguments arguments = {
        .step = lower->step,
        .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
        .cache = lower_state_place(lower, op).rows,
        .queries = lower_input(lower, op->inputs[0]),
        .weights = lower_input(lower, op->inputs[1]),
        .angles = lower_input(lower, op->inputs[2]),
        .scores = lower_temporary(lower, "key_scores", (uint64_t)batch * row_bytes),
    };
    operand chosen = lower_output(lower, op->outputs[0]);
    uint64_t splits = MOEC_MAX(lower->module->options.target->multiprocessors / batch, 1);
    for (; arguments.first_row < lower->rows; arguments.first_row += batch) {
        uint64_t rows = (uint64_t)MOEC_MIN(batch, lower->rows - arguments.first_row);
        launch_shape shape = {.grid = {rows, splits}};
        if (arguments.first_row == 0)
            shape.traffic = lower_cache_traffic(lower, op);
        launch_score_keys(lower, shape, constants, arguments);
        launch_choose_keys(
            lower, (launch_shape){.grid = {rows}}, (choose_keys_constants){scores},
            (choose_keys_arguments){lower->step, arguments.scores, chosen, arguments.first_row});
    }
}
