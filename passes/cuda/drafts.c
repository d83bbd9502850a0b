/* Chains of drafts, and the operations that only draft models have. */
#include "passes/cuda/cuda.h"
#include "passes/cuda/parts.h"
#include "runtime/base/numbers.h"

enum {
    PICK_SLICE_LOGITS = 2048, /* A block of pick.cu loads so many at once. */
    MOST_PICK_SLICES = 256,
};

void cuda_lower_place_chains(lowering *lower)
{
    bool for_draft = lower->program->kind == PLAN_PROGRAM_DRAFT;
    launch_place_chains(
        lower, (launch_shape){for_draft ? "draft" : NULL}, (place_chains_constants){for_draft},
        (place_chains_arguments){lower_chains(lower), lower_buffer(PLAN_BUFFER_PAGE_TABLES),
                                 lower_buffer(PLAN_BUFFER_STEP)});
}

void cuda_lower_accept(lowering *lower)
{
    launch_accept(lower, (launch_shape){0},
                  (accept_constants){.sampling = {(int)lower->module->model.vocabulary}},
                  (accept_arguments){
                      .chains = lower_chains(lower),
                      .step = lower_buffer(PLAN_BUFFER_STEP),
                      .slots = lower_buffer(PLAN_BUFFER_SLOTS),
                      .token_states = lower_buffer(PLAN_BUFFER_TOKEN_STATES),
                      .results = lower_buffer(PLAN_BUFFER_RESULTS),
                  });
    lower->function = program_function(lower->module, lower->program);
    IR_FOR_EACH_OP (op, lower->function)
        if (op->code == IR_RECUR)
            cuda_lower_commit(lower, op);
}

static hidden_states_constants hidden_states_of(const lowering *lower, const ir_op *op)
{
    return (hidden_states_constants){ir_pitch(lower_state(lower, op)->type),
                                     lower_cache_kind(lower, op)};
}

void cuda_lower_recall(lowering *lower, const ir_op *op)
{
    recall_constants constants = {hidden_states_of(lower, op)};
    launch_recall(lower, cuda_row_shape(lower, constants.hidden_states.width), constants,
                  (recall_arguments){
                      .step = lower->step,
                      .page_tables = lower_buffer(PLAN_BUFFER_PAGE_TABLES),
                      .x = lower_input(lower, op->inputs[0]),
                      .latest = lower_state_place(lower, op).rows,
                      .of_pages = lower_second_buffer(lower, op),
                      .result = lower_output(lower, op->outputs[0]),
                  });
}

void cuda_lower_remember(lowering *lower, const ir_op *op)
{
    remember_constants constants = {hidden_states_of(lower, op)};
    launch_remember(lower, cuda_row_shape(lower, constants.hidden_states.width), constants,
                    (remember_arguments){
                        .step = lower->step,
                        .x = lower_input(lower, op->inputs[0]),
                        .latest = lower_state_place(lower, op).rows,
                        .of_pages = lower_second_buffer(lower, op),
                    });
}

void cuda_lower_pick(lowering *lower, const ir_op *op)
{
    int logits = lower_width(lower, op->inputs[0]);
    uint64_t rows = (uint64_t)lower->rows;
    uint64_t slices = MOEC_MIN(divide_up((uint64_t)logits, PICK_SLICE_LOGITS), MOST_PICK_SLICES);
    launch_pick(lower, (launch_shape){.grid = {slices, rows}},
                (pick_constants){{(int)lower->module->model.vocabulary, (int)slices}, logits},
                (pick_arguments){
                    .data = cuda_sampling_data(lower_input(lower, op->inputs[0])),
                    .tokens = lower_weight(op->stored_vectors[0]),
                    .winners = lower_temporary(lower, "winners", rows * slices * sizeof(uint64_t)),
                    .counters = lower_counters(lower, rows),
                    .chains = lower_chains(lower),
                });
}
