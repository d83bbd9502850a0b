#include <search.h>

#include "passes/cpu/cpu.h"
#include "passes/cuda/tiling/strips.h"
#include "passes/passes.h"

typedef struct {
    moec_module *module;
    void *stored; /* A search tree of the module's weights. */
    moec_error *err;
} weight_store;

/* Each function has slices of its own, so those count by what they are a slice of. */
typedef struct {
    uintptr_t words[5 + 7 * IR_MAX_MATRICES];
} weight_identity;

static weight_identity identity_of(const stored_weight *weight)
{
    weight_identity identity = {{weight->order, weight->units, (uintptr_t)weight->experts}};
    uintptr_t *next = identity.words + 3;
    if (weight->vector) {
        *next++ = (uintptr_t)weight->vector->values;
        *next++ = (uintptr_t)weight->vector->size;
    }
    for (int i = 0; i < IR_MAX_MATRICES && weight->matrices[i]; i++) {
        const ir_matrix *matrix = weight->matrices[i];
        const int extent[] = {matrix->first_expert, matrix->experts,      matrix->first_row,
                              matrix->rows,         matrix->first_column, matrix->columns};
        *next++ = (uintptr_t)ir_whole_matrix(matrix);
        for (size_t k = 0; k < MOEC_COUNT(extent); k++)
            *next++ = (uintptr_t)extent[k];
    }
    return identity;
}

static int compare_weights(const void *a, const void *b)
{
    weight_identity first = identity_of(a);
    weight_identity second = identity_of(b);
    return memcmp(first.words, second.words, sizeof first.words);
}

/* A weight that two operations read, such as a tied embedding, is stored once. */
static moec_status store(weight_store *self, stored_weight weight, const stored_weight **out)
{
    moec_module *module = self->module;
    const stored_weight *const *found = tfind(&weight, &self->stored, compare_weights);
    if (found) {
        *out = *found;
        return MOEC_OK;
    }
    weight.native_fp4 = module->options.target->nvfp4;
    weight.offset = round_up(module->weight_bytes, PLAN_BUFFER_ALIGNMENT);
    stored_weight *copy = arena_copy(&module->graph.arena, &weight, sizeof weight);
    if (!copy || !tsearch(copy, &self->stored, compare_weights))
        return moec_out_of_memory(self->err);
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is a list of pointers. */
    stored_weight **entry = LIST_ADD(module->weights);
    if (!entry)
        return moec_out_of_memory(self->err);
    module->weight_bytes = weight.offset + (uint64_t)weight.experts * stored_expert_bytes(&weight);
    *entry = copy;
    *out = copy;
    return MOEC_OK;
}

static stored_weight as_floats(const ir_vector *vector)
{
    return (stored_weight){
        .layout = LAYOUT_FLOATS,
        .vector = vector,
        .experts = 1,
        .units = 1,
        .unit_bytes = (uint64_t)padded_width(vector->size) * sizeof(float),
    };
}

/* A row lies in one piece, since it may be read from the host's memory. */
static stored_weight as_table(const ir_matrix *matrix)
{
    uint64_t columns = (uint64_t)matrix->columns;
    return (stored_weight){
        .layout = LAYOUT_TABLE,
        .matrices = {matrix},
        .experts = 1,
        .units = (uint64_t)matrix->rows,
        .unit_bytes = matrix->format == WEIGHT_BF16
                          ? columns * sizeof(uint16_t)
                          : round_up(columns, sizeof(float)) + sizeof(float),
    };
}

static stored_weight as_strips(const ir_matrix *matrix, int rows)
{
    int bytes = STRIP_BYTES(strip_format(matrix->format), tile_count(matrix->columns));
    return (stored_weight){
        .layout = LAYOUT_STRIPS,
        .matrices = {matrix},
        .experts = matrix->experts,
        .units = divide_up((uint64_t)rows, STRIP_ROWS),
        .unit_bytes = (uint64_t)bytes,
    };
}

/* For a result that another matrix reads: the rows of zeros write its padding. */
static stored_weight as_padded_strips(const ir_matrix *matrix)
{
    return as_strips(matrix, padded_width(matrix->rows));
}

static stored_weight as_gate_up(const ir_op *op, ir_glu glu)
{
    if (glu.activation == ACTIVATION_SQUARED_RELU)
        return as_padded_strips(op->matrices[0]);
    stored_weight weight = as_strips(op->matrices[0], 2 * padded_width(op->matrices[0]->rows));
    weight.order = ORDER_GATE_UP;
    weight.matrices[1] = op->matrices[1];
    return weight;
}

/* The result's pitch covers all of the operation's matrices. */
static stored_weight as_joined(const ir_function *function, const ir_op *op)
{
    stored_weight weight =
        as_strips(op->matrices[0], ir_pitch(ir_type_of(function, op->outputs[0])));
    memcpy(weight.matrices, op->matrices, sizeof weight.matrices);
    return weight;
}

static stored_weight as_qkv(const ir_function *function, const ir_op *op)
{
    stored_weight weight = as_joined(function, op);
    if (op->code == IR_QKV)
        weight.units = (op->matrices[0]->rows + 2 * (uint64_t)op->matrices[1]->rows) / STRIP_ROWS;
    weight.order = ORDER_ROTARY;
    weight.head_size = op->as.qkv.head_size;
    return weight;
}

/* `first` is the place of the weight's first matrix among the operation's. */
static stored_weight with_shared_expert(stored_weight weight, const ir_op *op, int first)
{
    for (size_t i = 0; i < MOEC_COUNT(weight.shared) && weight.matrices[i]; i++)
        weight.shared[i] = op->matrices[EXPERTS_SHARED_MATRICES + first + i];
    weight.experts = ir_stored_experts(op);
    return weight;
}

static moec_status check_gate_and_up(const ir_op *experts, moec_error *err)
{
    const ir_matrix *gate = experts->matrices[0];
    const ir_matrix *up = experts->matrices[1];
    if (gate->format == up->format)
        return MOEC_OK;
    return moec_fail(err, MOEC_UNSUPPORTED,
                     "%s is %s and %s is %s, but CUDA targets need one format for both; --target "
                     "cpu takes any",
                     gate->name, weight_format_name(gate->format), up->name,
                     weight_format_name(up->format));
}

/* Joined matrices are stored as one, in the first of the operation's places. */
static moec_status store_for_cuda(weight_store *self, const ir_function *function, ir_op *op)
{
    const stored_weight **places = op->stored_matrices;
    const ir_matrix *first = op->matrices[0];
    switch (op->code) {
    case IR_QKV:
    case IR_QKV_PRODUCTS:
        return store(self, as_qkv(function, op), &places[0]);
    case IR_LINEAR_GLU:
        return store(self, as_gate_up(op, op->as.glu), &places[0]);
    case IR_EXPERTS:
        MOEC_TRY(check_gate_and_up(op, self->err));
        MOEC_TRY(
            store(self, with_shared_expert(as_gate_up(op, op->as.experts.glu), op, 0), &places[0]));
        return store(self, with_shared_expert(as_padded_strips(op->matrices[2]), op, 2),
                     &places[2]);
    case IR_EMBED:
    case IR_HEAD_LINEAR:
    case IR_GROUP_LINEAR:
        return store(self, as_strips(first, first->rows), &places[0]);
    default:
        return store(self, as_joined(function, op), &places[0]);
    }
}

static moec_status store_for_cpu(weight_store *self, ir_op *op)
{
    for (int i = 0; i < IR_MAX_MATRICES && op->matrices[i]; i++) {
        stored_weight weight = {
            .layout = LAYOUT_CPU,
            .matrices = {op->matrices[i]},
            .experts = op->matrices[i]->experts,
        };
        cpu_size_weight(&weight);
        MOEC_TRY(store(self, weight, &op->stored_matrices[i]));
    }
    return MOEC_OK;
}

static moec_status store_function(weight_store *self, const ir_function *function)
{
    bool is_for_cpu = target_is_cpu(self->module->options.target);
    IR_FOR_EACH_OP (op, function) {
        if (op->code == IR_NGRAMS)
            MOEC_TRY(store(self, as_table(op->matrices[0]), &op->stored_matrices[0]));
        else if (op->matrices[0])
            MOEC_TRY(is_for_cpu ? store_for_cpu(self, op) : store_for_cuda(self, function, op));
        for (int slot = 0; slot < IR_SLOTS; slot++)
            if (op->vectors[slot])
                MOEC_TRY(store(self, as_floats(op->vectors[slot]), &op->stored_vectors[slot]));
    }
    return MOEC_OK;
}

static void leave_in_arena(void *weight)
{
    (void)weight;
}

static moec_status store_functions(weight_store *self, bool of_draft)
{
    const ir_graph *graph = &self->module->graph;
    for (int i = 0; i < graph->function_count; i++)
        if (ir_is_draft_role(graph->functions[i].role) == of_draft)
            MOEC_TRY(store_function(self, &graph->functions[i]));
    return MOEC_OK;
}

/* A draft model's weights come last, so that a load can leave them out. */
moec_status pass_lay_out_weights(moec_module *module, moec_error *err)
{
    weight_store self = {module, .err = err};
    moec_status status = store_functions(&self, false);
    module->drafting.first_weight_byte = module->weight_bytes;
    if (status == MOEC_OK)
        status = store_functions(&self, true);
    tdestroy(self.stored, leave_in_arena);
    return status;
}
