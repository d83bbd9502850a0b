/* One launch for each operation, the experts apart. */
#include "passes/cpu/launch.h"
#include "passes/lower/backend.h"

/* Far more than any processor's cache, and still a fraction of a second. */
static const uint64_t max_probe_bytes = 2ULL << 30;

static void scale_result(lowering *lower, const ir_op *op)
{
    cpu_scale_arguments arguments = {
        .width = lower_width(lower, op->outputs[0]),
        .factor = op->as.embed.factor,
    };
    module_launch *launch = CPU_LAUNCH(lower, "scale");
    CPU_READS(launch, rows, lower->step);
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
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
    if (op->as.embed.factor != 1)
        scale_result(lower, op);
}

static void lower_token(lowering *lower, const ir_op *op)
{
    cpu_token_arguments arguments = {0};
    module_launch *launch = CPU_LAUNCH(lower, "token");
    CPU_READS(launch, step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, slots, lower_buffer(PLAN_BUFFER_SLOTS));
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
}

static operand hash_ngrams(lowering *lower, const ir_op *op, int all_heads)
{
    cpu_hash_ngrams_arguments arguments = {.length = lower_width(lower, op->inputs[0]),
                                           .heads = op->as.ngrams.heads,
                                           .end_token = op->as.ngrams.end_token};
    operand table_rows =
        lower_temporary(lower, "table_rows", (uint64_t)lower->rows * all_heads * sizeof(int));
    module_launch *launch = CPU_LAUNCH(lower, "hash_ngrams");
    CPU_READS(launch, rows, lower->step);
    CPU_READS(launch, tokens, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, terms, lower_weight(op->stored_vectors[0]));
    CPU_WRITES(launch, table_rows, table_rows);
    return table_rows;
}

static void lower_ngrams(lowering *lower, const ir_op *op)
{
    const ir_matrix *table = op->matrices[0];
    cpu_look_up_arguments arguments = {.heads = lower_width(lower, op->outputs[0]) / table->columns,
                                       .columns = table->columns,
                                       .row_bytes = (int)op->stored_matrices[0]->unit_bytes,
                                       .is_fp8 = table->format == WEIGHT_FP8};
    operand table_rows = hash_ngrams(lower, op, arguments.heads);
    module_launch *launch = CPU_LAUNCH(lower, "look_up");
    CPU_READS(launch, rows, lower->step);
    CPU_READS(launch, table_rows, table_rows);
    CPU_READS(launch, table, lower_weight(op->stored_matrices[0]));
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
}

static void lower_row_kernel(lowering *lower, const ir_op *op)
{
    row_arguments arguments = lower_row_arguments(lower, op);
    cpu_launch_row_kernel(lower, op->code, &arguments);
}

static void lower_linear(lowering *lower, const ir_op *op)
{
    cpu_linear_arguments arguments = {.matrix = cpu_matrix_of(op->stored_matrices[0])};
    module_launch *launch =
        CPU_LAUNCH(lower, arguments.matrix.format == PANEL_INT8 ? "linear_int8" : "linear");
    CPU_READS(launch, rows, lower->step);
    CPU_READS(launch, input, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, matrix.panels, lower_weight(op->stored_matrices[0]));
    CPU_WRITES(launch, output, lower_output(lower, op->outputs[0]));
    launch->traffic.weight_bytes = stored_expert_bytes(op->stored_matrices[0]);
}

static void lower_append(lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    cpu_append_fp8_arguments arguments = {.plain.cache = cpu_cache_of(lower, op),
                                          .scales = {cache->key_scale, cache->value_scale}};
    module_launch *launch = ir_is_fp8_cache(cache) ? CPU_LAUNCH(lower, "append_fp8")
                                                   : CPU_LAUNCH_PLAIN(lower, "append");
    CPU_READS(launch, plain.step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, plain.keys, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, plain.values, lower_input(lower, op->inputs[1]));
    CPU_WRITES(launch, plain.cache.pages, lower_state_place(lower, op).rows);
}

static void lower_attend(lowering *lower, const ir_op *op)
{
    const ir_state *cache = lower_state(lower, op);
    cpu_attend_arguments plain = {
        .cache = cpu_cache_of(lower, op),
        .heads = lower_width(lower, op->inputs[0]) / cache->type.width,
        .window = cache->window,
        .scale = op->as.attend.scale,
        .chunked = cache->chunked,
    };
    cpu_attend_fp8_arguments arguments = {plain, {cache->key_scale, cache->value_scale}};
    module_launch *launch = ir_is_fp8_cache(cache) ? CPU_LAUNCH(lower, "attend_fp8")
                                                   : CPU_LAUNCH_PLAIN(lower, "attend");
    CPU_READS(launch, plain.step, lower_buffer(PLAN_BUFFER_STEP));
    CPU_READS(launch, plain.page_tables, lower_buffer(PLAN_BUFFER_PAGE_TABLES));
    CPU_READS(launch, plain.queries, lower_input(lower, op->inputs[0]));
    CPU_READS(launch, plain.sinks, lower_weight(op->stored_vectors[ATTENTION_SINKS]));
    CPU_READS(launch, plain.cache.pages, lower_state_place(lower, op).rows);
    CPU_WRITES(launch, plain.output, lower_output(lower, op->outputs[0]));
    launch->traffic = lower_cache_traffic(lower, op);
}

static void lower_sample(lowering *lower, const ir_op *op)
{
    cpu_sample_arguments arguments = {.vocabulary = lower_width(lower, op->inputs[0])};
    uint64_t workspace_bytes = 2 * sizeof(float) * arguments.vocabulary * lower->rows;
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
    static op_lowering *const lowerings[IR_OPCODES] = {
        [IR_EMBED] = lower_embed,
        [IR_TOKEN] = lower_token,
        [IR_POSITION] = lower_row_kernel,
        [IR_LINEAR] = lower_linear,
        [IR_APPEND] = lower_append,
        [IR_ATTEND] = lower_attend,
        [IR_HEAD_LINEAR] = cpu_lower_head_linear,
        [IR_APPEND_LATENT] = cpu_lower_append_latent,
        [IR_ATTEND_LATENT] = cpu_lower_attend_latent,
        [IR_GROUP_LINEAR] = cpu_lower_head_linear,
        [IR_APPEND_ENTRY] = cpu_lower_append_entry,
        [IR_ATTEND_CHOSEN] = cpu_lower_sparse_attention,
        [IR_ATTEND_CHOSEN_LATENTS] = cpu_lower_sparse_attention,
        [IR_ATTEND_ENTRIES] = cpu_lower_sparse_attention,
        [IR_LOOK_BACK] = cpu_lower_look_back,
        [IR_NGRAMS] = lower_ngrams,
        [IR_WEIGH_STREAMS] = cpu_lower_weigh_streams,
        [IR_JOIN_STREAMS] = cpu_lower_join_streams,
        [IR_CHOOSE_KEYS] = cpu_lower_choose_keys,
        [IR_EXPERTS] = lower_experts,
        [IR_RECUR] = cpu_lower_recurrence,
        [IR_SAMPLE] = lower_sample,
        [IR_RECALL] = cpu_lower_hidden_states,
        [IR_REMEMBER] = cpu_lower_hidden_states,
        [IR_PICK] = cpu_lower_pick,
    };
    if (lowerings[op->code])
        lowerings[op->code](lower, op);
    else if (ir_opcodes[op->code].row_kernel != NO_ROW_KERNEL)
        lower_row_kernel(lower, op);
    else
        lower_fail(lower, MOEC_INTERNAL, "the CPU has no kernel for %s", ir_opcode_name(op->code));
}

void cpu_lower_probe(lowering *lower)
{
    cpu_probe_arguments arguments = {
        .bytes = MOEC_MIN(lower->module->drafting.first_weight_byte, max_probe_bytes),
    };
    module_launch *launch = CPU_LAUNCH(lower, "probe");
    CPU_READS(launch, data, lower_buffer(PLAN_BUFFER_WEIGHTS));
    launch->traffic.weight_bytes = arguments.bytes;
}
