#include "passes/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "passes/passes.h"
#include "runtime/base/file.h"

static const struct {
    const char *name;
    module_pass *run;
} pipeline[] = {
    {"measure", pass_measure},
    {"shard", pass_shard},
    {"bucket", pass_bucket},
    {"add-drafting", pass_add_drafting},
    {"fuse", pass_fuse},
    {"prune", pass_prune},
    {"assign-types", pass_assign_types},
    {"choose-backends", pass_choose_backends},
    {"lay-out-weights", pass_lay_out_weights},
    {"list-movables", pass_list_movables},
    {"declare-buffers", pass_declare_buffers},
    {"sketch-head", pass_sketch_head},
    {"lower", pass_lower},
    {"assign-memory", pass_assign_memory},
};

static moec_status dump(moec_module *module, size_t number, const char *name, moec_error *err)
{
    const char *folder = module->options.dump_folder;
    if (!folder)
        return MOEC_OK;
    moec_arena *arena = &module->graph.arena;
    const char *path = module->rank == 0 ? arena_format(arena, "%s/%zu-%s.ir", folder, number, name)
                                         : arena_format(arena, "%s/rank%u-%zu-%s.ir", folder,
                                                        module->rank, number, name);
    moec_bytes text = {0};
    module_print(module, &text);
    moec_status status = !path || text.failed ? moec_out_of_memory(err)
                                              : file_write(path, text.data, text.size, err);
    bytes_free(&text);
    return status;
}

moec_status module_run_passes(moec_module *module, const char *last, moec_error *err)
{
    for (size_t i = 0; i < MOEC_COUNT(pipeline); i++) {
        MOEC_TRY(pipeline[i].run(module, err));
        MOEC_TRY(ir_verify(&module->graph, err));
        MOEC_TRY(dump(module, i + 1, pipeline[i].name, err));
        if (strcmp(pipeline[i].name, last) == 0)
            break;
    }
    return MOEC_OK;
}

/* Each starts as the whole model. */
static moec_status add_parts(moec_module *first, moec_error *err)
{
    const plan_split *split = &first->options.split;
    moec_module *last = first;
    for (uint32_t rank = 1; rank < split_ranks(split); rank++) {
        if (split_place(split, rank, PLAN_AXIS_REPLICA) > 0 && !split->spreads_experts)
            continue;
        last->next = malloc(sizeof *last);
        if (!last->next)
            return moec_out_of_memory(err);
        last = last->next;
        *last = (moec_module){first->options, .model = first->model, .rank = rank};
        ir_copy(&first->graph, &last->graph);
        MOEC_TRY(ir_verify(&last->graph, err));
    }
    return MOEC_OK;
}

moec_status module_compile(moec_module *module, moec_error *err)
{
    if (!target_is_cpu(module->options.target) && !module_can_target_cuda())
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "target %s: this moec was built without libclang, for the CPU only",
                         module->options.target->name);
    MOEC_TRY(ir_verify(&module->graph, err));
    MOEC_TRY(dump(module, 0, "model", err));
    MOEC_TRY(add_parts(module, err));
    for (moec_module *part = module; part; part = part->next)
        MOEC_TRY(module_run_passes(part, pipeline[MOEC_COUNT(pipeline) - 1].name, err));
    const plan_split *split = &module->options.split;
    for (const moec_module *part = module; part->next; part = part->next)
        if (split_place(split, part->rank, PLAN_AXIS_STAGE) ==
            split_place(split, part->next->rank, PLAN_AXIS_STAGE))
            MOEC_TRY(check_exchanges(part, part->next, err));
    return MOEC_OK;
}

bool module_can_target_cuda(void)
{
    return MOEC_HAS_CUDA;
}
