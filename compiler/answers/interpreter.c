#include "compiler/answers/interpreter.h"

#include <stdlib.h>

#include "compiler/pack/pack.h"
#include "compiler/writer/outline.h"
#include "runtime/base/parallel.h"
#include "runtime/executor/sizing.h"

enum {
    PIECE_BYTES = 256 << 10, /* What one thread packs at a time. */
    /* Waking other threads for a model with fewer weights would cost more than it saves. */
    THREADED_BYTES = 16 << 20,
};

static moec_status allocate_buffers(interpreter *self, const plan_file *plan, uint32_t rows,
                                    moec_error *err)
{
    engine_sizes sizes = {.context = rows,
                          .sequences = rows, /* Each head row samples into a slot of its own. */
                          .prefill_rows = rows,
                          .head_rows = rows};
    for (int kind = 0; kind < STEP_MAX_CACHE_KINDS; kind++)
        sizes.pages[kind] = sizing_table_entries(&sizes);
    self->buffers = calloc(plan->buffer_count, sizeof *self->buffers);
    if (!self->buffers)
        return moec_out_of_memory(err);
    for (size_t i = PLAN_BUFFER_WEIGHTS + 1; i < plan->buffer_count; i++) {
        self->buffers[i] = calloc(sizing_buffer_bytes(plan, &sizes, i) + 1, 1);
        if (!self->buffers[i])
            return moec_out_of_memory(err);
    }
    return MOEC_OK;
}

moec_status interpreter_open(interpreter *self, const moec_module *module, int rows,
                             const atomic_bool *interrupted, moec_error *err)
{
    *self = (interpreter){.module = module, .interrupted = interrupted};
    /* A plan must not depend on the processor that compiled it. Products have the same bits in
     * vectors of any width, but sums of exponentials do not. */
    self->vector = *vector_supported(0);
    self->vector.exponentials = vector_plain.exponentials;
    self->processor.vector = &self->vector;
    int threads = module->weight_bytes < THREADED_BYTES ? 1 : parallel_processor_count();
    MOEC_TRY(pool_open(MOEC_MIN(threads, PARALLEL_MAX_WORKERS), &self->processor.pool, err));
    plan_outline *outline = outline_module(module);
    moec_status status = outline ? allocate_buffers(self, &outline->plan, (uint32_t)rows, err)
                                 : moec_out_of_memory(err);
    free(outline);
    return status;
}

void interpreter_close(interpreter *self)
{
    pool_close(self->processor.pool);
    for (size_t i = 0; self->buffers && i < self->module->buffers.count; i++)
        free(self->buffers[i]);
    free(self->buffers);
}

typedef struct {
    const stored_weight *weight;
    int expert;
    uint64_t units_each;
    char *packed;
} packing;

static moec_status pack_piece(void *context, size_t index, int worker, moec_error *err)
{
    (void)worker;
    const packing *job = context;
    uint64_t first = index * job->units_each;
    unit_range range = {job->expert, first, MOEC_MIN(job->units_each, job->weight->units - first)};
    return pack_for_cpu(job->weight, range, job->packed + first * job->weight->unit_bytes, err);
}

static moec_status pack(const interpreter *self, const stored_weight *weight, int expert,
                        void *out_packed, moec_error *err)
{
    if (atomic_load(self->interrupted))
        return moec_fail(err, MOEC_INTERRUPTED, "interrupted");
    if (weight->layout == LAYOUT_FLOATS) {
        memset(out_packed, 0, weight->unit_bytes);
        memcpy(out_packed, weight->vector->values, (size_t)weight->vector->size * sizeof(float));
        return MOEC_OK;
    }
    packing job = {weight, expert, divide_up(PIECE_BYTES, weight->unit_bytes), out_packed};
    return parallel_run(pack_piece, &job, divide_up(weight->units, job.units_each),
                        pool_threads(self->processor.pool), err);
}

/* A launch, with an address in place of each binding. */
typedef struct {
    const char *symbol;
    int weight_count;
    const stored_weight *weights[IR_MAX_OPERANDS];
    void *packed[IR_MAX_OPERANDS]; /* It has room for one routed expert, or one row of a table. */
    _Alignas(16) unsigned char arguments[PLAN_MAX_ARGUMENT_BYTES];
} linked_launch;

static bool multiplies_by_experts(const linked_launch *linked)
{
    return cpu_kernel_named(linked->symbol)->run == cpu_kernel_named("expert_linear")->run;
}

static moec_status make_room_for_weight(const moec_module *module, uint64_t offset,
                                        linked_launch *linked, moec_error *err)
{
    const stored_weight *found = NULL;
    for (size_t i = 0; i < module->weights.count; i++)
        if (module->weights.items[i]->offset == offset)
            found = module->weights.items[i];
    if (!found || linked->weight_count == IR_MAX_OPERANDS)
        return moec_fail(err, MOEC_INTERNAL, "kernel %s does not read a few whole weights",
                         linked->symbol);
    uint64_t experts = multiplies_by_experts(linked) ? 1 : (uint64_t)found->experts;
    uint64_t units = found->layout == LAYOUT_TABLE ? 1 : found->units;
    void *packed = malloc(experts * units * found->unit_bytes);
    linked->weights[linked->weight_count] = found;
    linked->packed[linked->weight_count++] = packed;
    return packed ? MOEC_OK : moec_out_of_memory(err);
}

static moec_status link_launch(const interpreter *self, const module_launch *launch,
                               linked_launch *linked, moec_error *err)
{
    linked->symbol = self->module->kernels.items[launch->kernel].symbol;
    memcpy(linked->arguments, launch->arguments, launch->argument_bytes);
    for (uint32_t i = 0; i < launch->binding_count; i++) {
        operand place = launch->bindings[i].place;
        void *address = NULL;
        if (place.kind == OPERAND_BUFFER && place.index == PLAN_BUFFER_WEIGHTS) {
            MOEC_TRY(make_room_for_weight(self->module, place.offset, linked, err));
            address = linked->packed[linked->weight_count - 1];
        } else if (place.kind == OPERAND_BUFFER) {
            address = (char *)self->buffers[place.index] + place.offset;
        }
        memcpy(linked->arguments + launch->bindings[i].argument_offset, &address, sizeof address);
    }
    return MOEC_OK;
}

/* Each block of rows in turn, with its expert standing in the place of expert 0. */
static moec_status run_experts(const interpreter *self, const linked_launch *linked,
                               moec_error *err)
{
    cpu_expert_linear_arguments arguments;
    memcpy(&arguments, linked->arguments, sizeof arguments);
    int packed_expert = -1;
    for (const cpu_block *block = arguments.blocks; block->count > 0; block++) {
        if (block->expert != packed_expert)
            MOEC_TRY(pack(self, linked->weights[0], block->expert, linked->packed[0], err));
        packed_expert = block->expert;
        cpu_block alone[] = {{0, block->first, block->count}, {0}};
        cpu_expert_linear_arguments for_block = arguments;
        for_block.blocks = alone;
        cpu_expert_linear(&self->processor, &for_block);
    }
    return MOEC_OK;
}

/* A table may have billions of values, so only the rows that are looked up are read. */
static moec_status run_look_up(const linked_launch *linked, moec_error *err)
{
    cpu_look_up_arguments arguments;
    memcpy(&arguments, linked->arguments, sizeof arguments);
    for (size_t i = 0; i < (size_t)*arguments.rows * arguments.heads; i++) {
        unit_range row = {.first = (uint64_t)arguments.table_rows[i], .count = 1};
        MOEC_TRY(pack_table(linked->weights[0], row, linked->packed[0], err));
        cpu_read_table_row(&arguments, linked->packed[0], i);
    }
    return MOEC_OK;
}

static moec_status run_linked(const interpreter *self, const linked_launch *linked, moec_error *err)
{
    if (linked->weight_count > 0 && multiplies_by_experts(linked))
        return run_experts(self, linked, err);
    if (linked->weight_count > 0 && linked->weights[0]->layout == LAYOUT_TABLE)
        return run_look_up(linked, err);
    for (int i = 0; i < linked->weight_count; i++) {
        const stored_weight *weight = linked->weights[i];
        for (int head = 0; head < weight->experts; head++)
            MOEC_TRY(pack(self, weight, head,
                          (char *)linked->packed[i] + head * weight->units * weight->unit_bytes,
                          err));
    }
    cpu_kernel_run(cpu_kernel_named(linked->symbol), &self->processor, linked->arguments);
    return MOEC_OK;
}

moec_status interpreter_run(const interpreter *self, plan_program_kind kind, moec_error *err)
{
    const module_program *program = self->module->programs.items;
    while (program->kind != kind)
        program++;
    moec_status status = MOEC_OK;
    for (size_t i = 0; i < program->launches.count && status == MOEC_OK; i++) {
        linked_launch linked = {0};
        status = link_launch(self, &program->launches.items[i], &linked, err);
        if (status == MOEC_OK)
            status = run_linked(self, &linked, err);
        for (int k = 0; k < linked.weight_count; k++)
            free(linked.packed[k]);
    }
    return status;
}
