/* One launch for each operation, the experts apart. */
#include "passes/cpu/launch.h"

/* Far more than any processor's cache, and still a fraction of a second. */
static const uint64_t max_probe_bytes = 2ULL << 30;

static void scale_result(lowering *lower, const ir_op *op)
{
    cpu_scale_arguments arguments = {
        .width = lower_width(lower, op->outputs[0]),
        .factor = op->factor,
    };
    module_launch *launch = CPU_LAUNCH(lower, "scale");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_WRITES(launch, values, lower_input(lower, op->outputs[0]));
}

static void lower_embed(lowering *lower, const ir_op *op)
{
    const ir_matrix *table = op->matrices[0];
    if (table->format != WEIGHT_BF16)
        lower_fail(lower, MOEC_UNSUPPORTED, "%s: an embedding in %s is not supported", table->name,
                   weight_format_name(table->format));
    cpu_embed_arguments arguments = {.table = cpu_matrix_of(op->stored_matrices[0])};
    module_launch *launch = CPU_LAUNCH(lower, "embed");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, slots, lower_buffer(PLAN_BUFFER_SLOTS));
    CPU_READS(launch, table.panels, lower_weight(op->stored_matrices[0]));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
    if (op->factor != 1)
        scale_result(lower, op);
}

static void lower_position(lowering *lower, const ir_op *op)
{
    cpu_position_arguments arguments = {
        .width = lower_width(lower, op->outputs[0]),
        .factor = op->factor,
    };
    module_launch *launch = CPU_LAUNCH(lower, "position");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, frequencies, lower_weight(op->stored_vector));
    CPU_WRITES(launch, angles,
               lower_output(lower, op->outputs[0], arguments.width * sizeof(float) * 2));
}

static void lower_norm(lowering *lower, const ir_op *op)
{
    cpu_norm_arguments arguments = {
        .width = lower_width(lower, op->inputs[0]),
        .epsilon = op->epsilon,
    };
    module_launch *launch = CPU_LAUNCH(lower, "norm");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, weight, lower_weight(op->stored_vector));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
    launch->traffic.weight_bytes = arguments.width * sizeof(float);
}

static void lower_head_norm(lowering *lower, const ir_op *op)
{
    cpu_head_norm_arguments arguments = {
        .width = lower_width(lower, op->inputs[0]),
        .head_size = op->vector->size,
        .epsilon = op->epsilon,
    };
    module_launch *launch = CPU_LAUNCH(lower, "head_norm");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, weight, lower_weight(op->stored_vector));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
}

static void lower_linear(lowering *lower, const ir_op *op)
{
    cpu_linear_arguments arguments = {.matrix = cpu_matrix_of(op->stored_matrices[0])};
    module_launch *launch = CPU_LAUNCH(lower, "linear");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, matrix.panels, lower_weight(op->stored_matrices[0]));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
    launch->traffic.weight_bytes = stored_expert_bytes(op->stored_matrices[0]);
}

static void lower_rotate(lowering *lower, const ir_op *op)
{
    cpu_rotate_arguments arguments = {
        .width = lower_width(lower, op->inputs[0]),
        .head_size = 2 * lower_width(lower, op->inputs[1]),
    };
    const char *kernel = op->adjacent ? "rotate_adjacent" : "rotate";
    module_launch *launch = CPU_LAUNCH(lower, kernel);
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, angles, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
}

static void lower_temper(lowering *lower, const ir_op *op)
{
    cpu_temper_arguments arguments = {
        .width = lower_width(lower, op->inputs[0]),
        .period = op->period,
        .factor = op->factor,
    };
    module_launch *launch = CPU_LAUNCH(lower, "temper");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
}

static cpu_cache cache_of(const lowering *lower, const ir_op *op)
{
    return (cpu_cache){
        .kind = lower_cache_kind(lower, op),
        .kv_heads = op->attention.kv_heads,
        .head_size = op->attention.head_size,
    };
}

static void lower_append(lowering *lower, const ir_op *op)
{
    cpu_append_arguments arguments = {.cache = cache_of(lower, op)};
    module_launch *launch = CPU_LAUNCH(lower, "append");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, keys, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, values, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, cache.pages, lower_cache(lower, op));
}

static void lower_attend(lowering *lower, const ir_op *op)
{
    cpu_attend_arguments arguments = {
        .cache = cache_of(lower, op),
        .heads = op->attention.heads,
        .window = op->attention.window,
        .scale = op->attention.scale,
        .chunked = op->attention.chunked,
    };
    module_launch *launch = CPU_LAUNCH(lower, "attend");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, sinks, lower_weight(op->stored_vector));
    CPU_READS(launch, cache.pages, lower_cache(lower, op));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
    launch->traffic = lower_cache_traffic(lower, op);
}

static void lower_add(lowering *lower, const ir_op *op)
{
    cpu_add_arguments arguments = {.width = lower_width(lower, op->inputs[0])};
    module_launch *launch = CPU_LAUNCH(lower, "add");
    CPU_READS(launch, rows, cpu_live_rows(lower));
    CPU_READS(launch, first, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, second, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
}

static void lower_glu(lowering *lower, const ir_op *op)
{
    cpu_launch_glu(lower, op->glu, lower_width(lower, op->inputs[0]),
                   lower_input(lower, op->inputs[0]), lower_input(lower, op->inputs[1]),
                   cpu_float_output(lower, op));
}

static void lower_select(lowering *lower, const ir_op *op)
{
    cpu_select_arguments arguments = {.width = lower_width(lower, op->inputs[0])};
    module_launch *launch = CPU_LAUNCH(lower, "select");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_WRITES(launch, output, cpu_float_output(lower, op));
}

static void lower_sample(lowering *lower, const ir_op *op)
{
    cpu_sample_arguments arguments = {.vocabulary = lower_width(lower, op->inputs[0])};
    uint64_t workspace_bytes = 2 * sizeof(float) * arguments.vocabulary * lower->program->rows;
    module_launch *launch = CPU_LAUNCH(lower, "sample");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, logits, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, masks, lower_buffer(PLAN_BUFFER_MASKS));
    CPU_WRITES(launch, slots, lower_buffer(PLAN_BUFFER_SLOTS));
    CPU_WRITES(launch, token_states, lower_buffer(PLAN_BUFFER_TOKEN_STATES));
    CPU_WRITES(launch, results, lower_buffer(PLAN_BUFFER_RESULTS));
    CPU_WRITES(launch, workspace, lower_temporary(lower, "sampling", workspace_bytes));
}

void cpu_lower_op(lowering *lower, const ir_op *op)
{
    static void (*const lowerings[IR_OPCODES])(lowering *, const ir_op *) = {
        [IR_EMBED] = lower_embed,   [IR_POSITION] = lower_position,
        [IR_NORM] = lower_norm,     [IR_LINEAR] = lower_linear,
        [IR_ROTATE] = lower_rotate, [IR_APPEND] = lower_append,
        [IR_ATTEND] = lower_attend, [IR_ADD] = lower_add,
        [IR_GLU] = lower_glu,       [IR_ROUTE] = cpu_lower_route,
        [IR_EXPERTS] = lower_moe,   [IR_SELECT] = lower_select,
        [IR_SAMPLE] = lower_sample, [IR_HEAD_NORM] = lower_head_norm,
        [IR_TEMPER] = lower_temper,
    };
    if (lowerings[op->code])
        lowerings[op->code](lower, op);
    else
        lower_fail(lower, MOEC_INTERNAL, "the CPU has no kernel for %s", ir_opcode_name(op->code));
}

void cpu_lower_probe(lowering *lower)
{
    cpu_probe_arguments arguments = {
        .bytes = MOEC_MIN(lower->module->weight_bytes, max_probe_bytes),
    };
    module_launch *launch = CPU_LAUNCH(lower, "probe");
    CPU_READS(launch, data, lower_buffer(PLAN_BUFFER_WEIGHTS));
    launch->traffic.weight_bytes = arguments.bytes;
}
