#include "passes/cuda/sketch.h"
#include "passes/passes.h"

/* The two kernels that a sketch adds take about half of this on an H100. */
static const double LEAST_SAVED_SECONDS = 20e-6;

static const ir_op *find_product(const ir_function *head)
{
    IR_FOR_EACH_OP (op, head)
        if (op->code == IR_SELECT_LINEAR)
            return op;
    return NULL;
}

static const char *why_no_sketch(const moec_module *module, const ir_function *head)
{
    const ir_op *product = find_product(head);
    if (!product)
        return "that needs a CUDA target and fusion";
    if (split_ranks(&module->options.split) > 1)
        return "that needs a plan for one GPU";
    if (product->matrices[0]->format != WEIGHT_BF16)
        return "the head is quantised already";
    const ir_op *reader = ir_only_reader(head, product->outputs[0]);
    if (reader && reader->code == IR_SOFT_CAP)
        reader = ir_only_reader(head, reader->outputs[0]);
    return reader && reader->code == IR_SAMPLE ? NULL : "more than a soft cap follows the head";
}

static bool wins(const moec_target *target, const stored_weight *head)
{
    double saved_bytes =
        (double)(head->units * head->unit_bytes) - (double)sketch_places_of(head).end;
    return saved_bytes / (target->gigabytes_per_second * 1e9) >= LEAST_SAVED_SECONDS;
}

static moec_status add_sketch(moec_module *module, int function, const stored_weight *weight,
                              moec_error *err)
{
    size_t count = module->programs.count;
    for (size_t i = 0; i < count; i++) {
        module_program head = module->programs.items[i];
        if (head.kind != PLAN_PROGRAM_HEAD ||
            !matvec_takes(module->options.target, head.rows,
                          tile_count(weight->matrices[0]->columns)))
            continue;
        head.kind = PLAN_PROGRAM_SKETCHED_HEAD;
        MOEC_TRY(module_add_program(module, head, err));
    }
    if (module->programs.count == count)
        return MOEC_OK;
    plan_buffer *buffer = LIST_ADD(module->buffers);
    if (!buffer)
        return moec_out_of_memory(err);
    *buffer = (plan_buffer){PLAN_BUFFER_SKETCH, PLAN_SCALE_SKETCHES,
                            .bytes_each = sketch_places_of(weight).end};
    return module_add_program(module, (module_program){PLAN_PROGRAM_MAKE_SKETCH, 1, function}, err);
}

moec_status pass_sketch_head(moec_module *module, moec_error *err)
{
    int function = ir_find_function(&module->graph, IR_HEAD);
    const ir_function *head = &module->graph.functions[function];
    bool is_forced = module->options.sketch == SKETCH_ALWAYS;
    const char *why_not = why_no_sketch(module, head);
    if (!why_not) {
        const stored_weight *weight = find_product(head)->stored_matrices[0];
        if (is_forced || wins(module->options.target, weight))
            MOEC_TRY(add_sketch(module, function, weight, err));
        why_not = "no decode bucket is small enough";
    }
    if (is_forced && !module_has_sketch(module))
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "--sketch always: the head can have no sketch, since %s", why_not);
    return MOEC_OK;
}
