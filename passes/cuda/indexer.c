/* The indexer, which chooses the keys of sparse attention. */
#include "passes/cuda/parts.h"
#include "passes/cuda/tiling/strips.h"
#include "templates/common/modes.h"

enum {
    /* A warp of score_keys.cu has registers for so many queries of this size. */
    MAX_HEADS = 64,
    INDEX_SIZE = 128,
    MAX_LISTS = 8, /* They are the columns of one mma. */
    MAX_CHOSEN = 2048,
    MAX_BLOCKS = 1 << 24, /* Their numbers travel as floats. */
    /* A row's scores need room for the longest context, so the rows go in batches of this size. */
    MOST_SCORE_BYTES = 512 << 20,
};

static score_keys_constants constants_of(const lowering *lower, const ir_op *op)
{
    const ir_choice *choice = &op->as.choice;
    const ir_state *cache = lower_state(lower, op);
    int heads = lower_width(lower, op->inputs[0]) / cache->type.width;
    int lists = choice->by_head ? heads : 1;
    int most_blocks = lower->module->options.max_context / choice->blocks.size;
    return (score_keys_constants){
        .rotated_end = {choice->turn.rotated, choice->turn.adjacent},
        .index_products = {.heads = heads,
                           .size = cache->type.width,
                           .first_rotated = choice->turn.first,
                           .stride = cache->stride,
                           .query_pitch = cuda_pitch(lower, op->inputs[0]),
                           .cache_kind = lower_cache_kind(lower, op)},
        .seen_keys = {.block_tokens = choice->blocks.size,
                      .least_tail = choice->blocks.least_tail,
                      .chosen = lower_width(lower, op->outputs[0]) / lists,
                      .skips_first = cache->skips_first},
        .key_scores = {lists, .score_pitch = padded_width(MOEC_MAX(most_blocks, 1))},
        .weight_pitch = cuda_pitch(lower, op->inputs[2]),
    };
}

static void check_limits(lowering *lower, const score_keys_constants *constants, bool by_head)
{
    index_products_constants products = constants->index_products;
    int most_heads = by_head ? MAX_LISTS : MAX_HEADS;
    if (products.size != INDEX_SIZE || products.heads > most_heads ||
        constants->seen_keys.chosen > MAX_CHOSEN || constants->key_scores.score_pitch > MAX_BLOCKS)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "an indexer with %d heads of %d that keeps %d of %d: CUDA targets need at most "
                   "%d heads of %d that keep at most %d of %d; --target cpu takes any",
                   products.heads, products.size, constants->seen_keys.chosen,
                   constants->key_scores.score_pitch, most_heads, INDEX_SIZE, MAX_CHOSEN,
                   MAX_BLOCKS);
}

static void launch_scores(lowering *lower, const ir_op *op, launch_shape shape,
                          const score_keys_constants *constants, index_data data)
{
    if (!op->as.choice.by_head) {
        launch_score_keys(lower, shape, *constants,
                          (score_keys_arguments){data, lower_input(lower, op->inputs[2])});
        return;
    }
    launch_score_blocks(lower, shape,
                        (score_blocks_constants){.rotated_end = constants->rotated_end,
                                                 .index_products = constants->index_products,
                                                 .seen_keys = constants->seen_keys,
                                                 .key_scores = constants->key_scores},
                        (score_blocks_arguments){data});
}

void cuda_lower_choose_keys(lowering *lower, const ir_op *op)
{
    score_keys_constants constants = constants_of(lower, op);
    check_limits(lower, &constants, op->as.choice.by_head);
    uint64_t lists = (uint64_t)constants.key_scores.lists;
    uint64_t row_bytes = lists * (uint64_t)constants.key_scores.score_pitch * sizeof(uint32_t);
    int batch = (int)MOEC_MIN((uint64_t)lower->rows, MOEC_MAX(MOST_SCORE_BYTES / row_bytes, 1));
    index_data data = {
        .step = lower->step,
        .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
        .cache = lower_state_place(lower, op).rows,
        .queries = lower_input(lower, op->inputs[0]),
        .angles = lower_input(lower, op->inputs[1]),
        .scores = lower_temporary(lower, "key_scores", (uint64_t)batch * row_bytes),
    };
    choose_keys_constants choosing = {.seen_keys = constants.seen_keys,
                                      .key_scores = constants.key_scores};
    operand chosen = lower_output(lower, op->outputs[0]);
    uint64_t splits = MOEC_MAX(lower->module->options.target->multiprocessors / batch, 1);
    for (; data.first_row < lower->rows; data.first_row += batch) {
        uint64_t rows = (uint64_t)MOEC_MIN(batch, lower->rows - data.first_row);
        launch_shape shape = {.grid = {rows, splits}};
        if (data.first_row == 0)
            shape.traffic = lower_cache_traffic(lower, op);
        launch_scores(lower, op, shape, &constants, data);
        launch_choose_keys(
            lower, (launch_shape){.grid = {rows, lists}}, choosing,
            (choose_keys_arguments){lower->step, data.scores, chosen, data.first_row});
    }
}
