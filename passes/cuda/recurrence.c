/* Recurrent layers: one launch for decode, and chunks on the tensor cores for prefill. */
#include "passes/cuda/parts.h"
#include "passes/cuda/values.h"
#include "runtime/base/numbers.h"
#include "templates/common/modes.h"

enum {
    MAX_SIZE = 128,
    MAX_GROUP = 64,
    STATE_WARPS = 8,
    USUAL_TAPS = 4, /* With more, only one block of recur_decode.cu has its registers. */
    /* recur_scan.cu loads a chunk while it works on another, if it has this much shared memory. */
    TWO_STAGES_BYTES = 130 << 10,
    /* Its blocks take the sequences of a step in turn, and there are enough for this many waves. */
    SCAN_WAVES = 4,
};

static bool suits_kernels(int size)
{
    return size % SCAN_VALUES == 0 && size <= MAX_SIZE;
}

static recurrence_constants constants_of(lowering *lower, const ir_op *op)
{
    const ir_recurrence *shape = &op->as.recur;
    if (!suits_kernels(shape->key_size) || !suits_kernels(shape->value_size) ||
        shape->value_heads > MAX_GROUP * shape->key_heads)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "recurrent heads with states of %d by %d, %d to a key head: CUDA targets need "
                   "sizes of %d or %d, and at most %d heads to a key head; --target cpu takes any",
                   shape->key_size, shape->value_size, shape->value_heads / shape->key_heads,
                   SCAN_VALUES, MAX_SIZE, MAX_GROUP);
    return (recurrence_constants){
        .corrects = shape->rule == RECUR_DELTA,
        .by_channel = ir_recurrence_decays(shape) > 1,
        .key_heads = shape->key_heads,
        .value_heads = shape->value_heads,
        .key_size = shape->key_size,
        .value_size = shape->value_size,
        .taps = shape->taps,
        .grouped = shape->grouped,
        .input_pitch = cuda_pitch(lower, op->inputs[RECUR_ROWS]),
        .decay_pitch = cuda_pitch(lower, op->inputs[RECUR_DECAY]),
        .strength_pitch = cuda_pitch(lower, op->inputs[RECUR_STRENGTH]),
    };
}

static recurrence_data data_of(const lowering *lower, const ir_op *op)
{
    return (recurrence_data){
        .step = lower->step,
        .places = lower_state_places(),
        .input = lower_input(lower, op->inputs[RECUR_ROWS]),
        .decay_logits = lower_input(lower, op->inputs[RECUR_DECAY]),
        .strength_logits = lower_input(lower, op->inputs[RECUR_STRENGTH]),
        .convolution = lower_weight(op->stored_vectors[RECUR_CONVOLUTION]),
        .head_terms = lower_weight(op->stored_vectors[RECUR_HEAD_TERMS]),
        .states = lower_state_place(lower, op).rows,
        .decay_floor = op->as.recur.decay_floor,
    };
}

static gated_norm_constants gating_constants(const lowering *lower, const ir_op *op)
{
    return (gated_norm_constants){op->as.recur.norm_size, cuda_pitch(lower, op->inputs[RECUR_GATE]),
                                  op->as.recur.has_sigmoid_gate};
}

static gated_norm_data gating_data(const lowering *lower, const ir_op *op)
{
    return (gated_norm_data){lower_input(lower, op->inputs[RECUR_GATE]),
                             lower_weight(op->stored_vectors[RECUR_NORM]), op->as.recur.epsilon};
}

static operand rows_of_bytes(lowering *lower, const char *name, uint64_t row_bytes)
{
    return lower_temporary(lower, name, (uint64_t)lower->rows * row_bytes);
}

static void lower_decode(lowering *lower, const ir_op *op, recurrence_constants recurrence)
{
    const ir_recurrence *shape = &op->as.recur;
    uint64_t width = (uint64_t)lower_width(lower, op->outputs[0]);
    recur_decode_constants constants = {.recurrence = recurrence,
                                        .gated_norm = gating_constants(lower, op),
                                        .state_rows = {STATE_WARPS},
                                        .chains = program_has_chains(lower->module, lower->program),
                                        .blocks = shape->taps <= USUAL_TAPS ? 2 : 1};
    recur_decode_arguments arguments = {.data = data_of(lower, op),
                                        .gating = gating_data(lower, op),
                                        .output = lower_output(lower, op->outputs[0])};
    if (constants.chains)
        arguments.drafts = lower_second_buffer(lower, op);
    if (shape->norm_size > shape->value_size) {
        arguments.unnormed = rows_of_bytes(lower, "unnormed", width * sizeof(float));
        arguments.counters = lower_counters(lower, lower->rows * width / shape->norm_size);
    }
    /* Half a wave ahead is early enough. From further ahead, L2 drops states before their use. */
    int resident = constants.blocks * lower->module->options.target->multiprocessors;
    int rows_ahead = MOEC_MAX(resident / 2 / shape->value_heads, 1);
    static const int VARIANT_HALVES[TILE_VARIANTS + 1] = {2, 0, 1, 3, 4, 2, 2, 2};
    rows_ahead = rows_ahead * VARIANT_HALVES[lower->tile_variant] / 2;
    constants.rows_ahead = lower->rows > rows_ahead ? rows_ahead : 0;
    cuda_override(lower, &recur_decode_template, NULL, &constants);
    launch_shape launch = {.grid = {(uint64_t)shape->value_heads, (uint64_t)lower->rows},
                           .traffic = lower_state_traffic(lower, op)};
    launch_recur_decode(lower, launch, constants, arguments);
}

static chunk_data lower_preparation(lowering *lower, const ir_op *op,
                                    recurrence_constants recurrence)
{
    const ir_recurrence *shape = &op->as.recur;
    uint64_t heads = (uint64_t)shape->value_heads;
    uint64_t matrices = 1 + (uint64_t)recurrence.corrects;
    chunk_data chunks;
    chunks.vectors =
        rows_of_bytes(lower, "vectors", (uint64_t)ir_recurrence_columns(shape) * sizeof(uint16_t));
    chunks.matrices =
        rows_of_bytes(lower, "matrices", heads * matrices * PAGE_TOKENS * sizeof(uint16_t));
    chunks.decays = rows_of_bytes(lower, "decays", heads * 4 * sizeof(float));
    /* One sequence may start and end within a chunk. With more, some blocks take several. */
    launch_shape launch = {
        .grid = {(uint64_t)shape->key_heads, divide_up((uint64_t)lower->rows, PAGE_TOKENS) + 8}};
    launch_recur_prepare(lower, launch, (recur_prepare_constants){recurrence},
                         (recur_prepare_arguments){data_of(lower, op), chunks});
    return chunks;
}

static launch_shape scan_shape(const lowering *lower, const ir_op *op)
{
    uint64_t slices = divide_up((uint64_t)lower_width(lower, op->outputs[0]), SCAN_VALUES);
    uint64_t blocks = (uint64_t)SCAN_WAVES * lower->module->options.target->multiprocessors;
    return (launch_shape){.grid = {slices, divide_up(blocks, slices)},
                          .traffic = lower_state_traffic(lower, op)};
}

static void scan_in_chunks(lowering *lower, const ir_op *op, recurrence_constants recurrence,
                           operand scanned)
{
    const moec_target *target = lower->module->options.target;
    chunk_data chunks = lower_preparation(lower, op, recurrence);
    recur_scan_constants constants = {recurrence,
                                      .stages = target->shared_bytes >= TWO_STAGES_BYTES ? 2 : 1};
    cuda_override(lower, &recur_scan_template, NULL, &constants);
    launch_recur_scan(lower, scan_shape(lower, op), constants,
                      (recur_scan_arguments){data_of(lower, op), chunks, scanned});
}

static void scan_by_channel(lowering *lower, const ir_op *op, recurrence_constants recurrence,
                            operand scanned)
{
    uint64_t heads = (uint64_t)recurrence.value_heads;
    /* These are the floats of a ChannelToken, with its padding. */
    uint64_t floats = 3 * (uint64_t)recurrence.key_size + (uint64_t)recurrence.value_size + 4;
    operand tokens = rows_of_bytes(lower, "channel_tokens", heads * floats * sizeof(float));
    launch_shape launch = {.grid = {(uint64_t)lower->rows, divide_up(heads, ROW_THREADS / 32)}};
    launch_channel_prepare(lower, launch, (channel_prepare_constants){recurrence},
                           (channel_prepare_arguments){data_of(lower, op), tokens});
    launch_channel_scan(lower, scan_shape(lower, op),
                        (channel_scan_constants){recurrence, {STATE_WARPS}},
                        (channel_scan_arguments){data_of(lower, op), tokens, scanned});
}

static void lower_prefill(lowering *lower, const ir_op *op, recurrence_constants recurrence)
{
    uint64_t width = (uint64_t)lower_width(lower, op->outputs[0]);
    uint64_t norm_size = (uint64_t)op->as.recur.norm_size;
    operand output = lower_output(lower, op->outputs[0]);
    operand scanned =
        norm_size > 0 ? rows_of_bytes(lower, "scanned", width * sizeof(uint16_t)) : output;
    (recurrence.by_channel ? scan_by_channel : scan_in_chunks)(lower, op, recurrence, scanned);
    if (norm_size == 0)
        return;
    uint64_t warp_norms = divide_up(GATE_WARP_COLUMNS, norm_size);
    launch_shape launch = {.grid = {(uint64_t)lower->rows,
                                    divide_up(width / norm_size, warp_norms * ROW_THREADS / 32)}};
    launch_recur_gate(
        lower, launch,
        (recur_gate_constants){.recurrence = recurrence, .gated_norm = gating_constants(lower, op)},
        (recur_gate_arguments){lower->step, scanned, gating_data(lower, op), output});
}

void cuda_lower_recurrence(lowering *lower, const ir_op *op)
{
    recurrence_constants recurrence = constants_of(lower, op);
    if (lower->program->kind == PLAN_PROGRAM_DECODE)
        lower_decode(lower, op, recurrence);
    else
        lower_prefill(lower, op, recurrence);
}

void cuda_lower_commit(lowering *lower, const ir_op *op)
{
    launch_recur_commit(
        lower, (launch_shape){.grid = {(uint64_t)op->as.recur.value_heads, (uint64_t)lower->rows}},
        (recur_commit_constants){constants_of(lower, op), {STATE_WARPS}},
        (recur_commit_arguments){.data = {.step = lower_buffer(PLAN_BUFFER_STEP),
                                          .places = lower_state_places(),
                                          .states = lower_state_place(lower, op).rows},
                                 .drafts = lower_second_buffer(lower, op)});
}
