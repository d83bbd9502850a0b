/* Sends each operation to its kernels, and lowers the small ones. */
#include "passes/cuda/cuda.h"
#include "passes/cuda/handover.h"
#include "passes/cuda/last_layer.h"
#include "passes/cuda/parts.h"
#include "passes/cuda/values.h"
#include "passes/lower/backend.h"
#include "runtime/base/numbers.h"
#include "templates/common/modes.h"

static void lower_position(lowering *lower, const ir_op *op)
{
    uint64_t pairs = (uint64_t)op->vectors[0]->size;
    launch_shape shape = {.grid = {divide_up(pairs * (uint64_t)lower->rows, ROW_THREADS)}};
    launch_position(lower, shape, (position_constants){op->vectors[0]->size},
                    (position_arguments){
                        .step = lower_buffer(PLAN_BUFFER_STEP),
                        .frequencies = lower_weight(op->stored_vectors[0]),
                        .angles = lower_output(lower, op->outputs[0]),
                        .factor = op->as.position.factor,
                    });
}

static void lower_sample(lowering *lower, const ir_op *op)
{
    uint64_t rows = (uint64_t)lower->rows;
    int vocabulary = lower_width(lower, op->inputs[0]);
    /* With few rows, a slice is what a block loads at once. */
    uint64_t slices = divide_up((uint64_t)vocabulary, rows <= 8 ? 2048 : 16384);
    sampling_constants sampling = {vocabulary, (int)MOEC_MIN(slices, 1024)};
    sampling_data data = cuda_sampling_data(lower_input(lower, op->inputs[0]));
    operand summaries = lower_temporary(lower, "summaries", rows * slices * SCAN_SLICE_BYTES);
    launch_sample_scan(lower, (launch_shape){.grid = {(uint64_t)sampling.slices, rows}},
                       (sample_scan_constants){sampling}, (sample_scan_arguments){data, summaries});
    launch_sample_pick(lower, (launch_shape){.grid = {rows}}, (sample_pick_constants){sampling},
                       (sample_pick_arguments){data, summaries, lower_buffer(PLAN_BUFFER_RESULTS)});
}

void cuda_lower_op(lowering *lower, const ir_op *op)
{
    static op_lowering *const lowerings[IR_OPCODES] = {
        [IR_EMBED] = cuda_lower_embed,
        [IR_TOKEN] = cuda_lower_token,
        [IR_NGRAMS] = cuda_lower_ngrams,
        [IR_POSITION] = lower_position,
        [IR_LINEAR] = cuda_lower_dense,
        [IR_APPEND] = cuda_lower_append,
        [IR_ATTEND] = cuda_lower_attention,
        [IR_HEAD_LINEAR] = cuda_lower_head_linear,
        [IR_APPEND_LATENT] = cuda_lower_append_latent,
        [IR_ATTEND_LATENT] = cuda_lower_attend_latent,
        [IR_GROUP_LINEAR] = cuda_lower_group_linear,
        [IR_APPEND_ENTRY] = cuda_lower_append_entry,
        [IR_LOOK_BACK] = cuda_lower_look_back,
        [IR_ATTEND_CHOSEN] = cuda_lower_attend_listed,
        [IR_ATTEND_CHOSEN_LATENTS] = cuda_lower_attend_listed,
        [IR_ATTEND_ENTRIES] = cuda_lower_attend_listed,
        [IR_WEIGH_STREAMS] = cuda_lower_weigh_streams,
        [IR_JOIN_STREAMS] = cuda_lower_join_streams,
        [IR_CHOOSE_KEYS] = cuda_lower_choose_keys,
        [IR_EXPERTS] = lower_experts,
        [IR_SAMPLE] = lower_sample,
        [IR_RECALL] = cuda_lower_recall,
        [IR_REMEMBER] = cuda_lower_remember,
        [IR_PICK] = cuda_lower_pick,
        [IR_ALL_REDUCE] = cuda_lower_all_reduce,
        [IR_ALL_GATHER] = cuda_lower_all_gather,
        [IR_DISPATCH] = cuda_lower_dispatch,
        [IR_RETURN] = cuda_lower_return,
        [IR_SEND] = cuda_lower_send,
        [IR_RECEIVE] = cuda_lower_receive,
        [IR_QKV] = cuda_lower_dense,
        [IR_QKV_PRODUCTS] = cuda_lower_dense,
        [IR_FINISH_HEADS] = cuda_lower_finish_heads,
        [IR_FINISH_AND_ATTEND] = cuda_lower_attention,
        [IR_LINEAR_GLU] = cuda_lower_dense,
        [IR_LINEARS] = cuda_lower_dense,
        [IR_RECUR] = cuda_lower_recurrence,
        [IR_ADD_NORMED] = cuda_lower_add_normed,
        [IR_SELECT_LINEAR] = cuda_lower_dense,
    };
    lower->hands_over_early = cuda_hands_over_early(lower, op);
    lower->serves_only_the_head = cuda_serves_only_the_head(lower, op);
    (lowerings[op->code] ? lowerings[op->code] : cuda_lower_row_kernel)(lower, op);
    lower->hands_over_early = false;
}

void cuda_lower_probe(lowering *lower)
{
    const uint64_t most_bytes = 4ULL << 30; /* Far more than any cache holds. */
    uint64_t bytes = MOEC_MIN(lower->module->drafting.first_weight_byte, most_bytes);
    int block_bytes = bytes < 65536 ? 8192 : 65536;
    uint64_t blocks = bytes / (uint64_t)block_bytes;
    launch_shape shape = {.grid = {blocks}, .traffic.weight_bytes = blocks * (uint64_t)block_bytes};
    launch_probe(lower, shape, (probe_constants){block_bytes},
                 (probe_arguments){lower_buffer(PLAN_BUFFER_WEIGHTS)});
}
