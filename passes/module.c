/* The pipeline. */
#include <stdlib.h>
#include <string.h>

#include "passes/passes.h"
#include "runtime/base/file.h"

static const struct {
    const char *name;
    module_pass *run;
} pipeline[] = {
    {"fuse", pass_fuse},
    {"bucket", pass_bucket},
    {"choose-backends", pass_choose_backends},
    {"lay-out-weights", pass_lay_out_weights},
    {"declare-buffers", pass_declare_buffers},
    {"lower", pass_lower},
    {"assign-memory", pass_assign_memory},
};

static moec_status dump(moec_module *module, size_t number, const char *name, moec_error *err)
{
    const char *folder = module->options.dump_folder;
    if (!folder)
        return MOEC_OK;
    const char *path = arena_format(&module->graph.arena, "%s/%zu-%s.ir", folder, number, name);
    moec_bytes text = {0};
    module_print(module, &text);
    moec_status status = !path || text.failed ? moec_out_of_memory(err)
                                              : file_write(path, text.data, text.size, err);
    bytes_free(&text);
    return status;
}

moec_status module_compile(moec_module *module, moec_error *err)
{
    if (!target_is_cpu(module->options.target) && !module_can_target_cuda())
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "target %s: this moec was built without libclang, for the CPU only",
                         module->options.target->name);
    MOEC_TRY(ir_verify(&module->graph, err));
    MOEC_TRY(dump(module, 0, "model", err));
    for (size_t i = 0; i < MOEC_COUNT(pipeline); i++) {
        MOEC_TRY(pipeline[i].run(module, err));
        MOEC_TRY(ir_verify(&module->graph, err));
        MOEC_TRY(dump(module, i + 1, pipeline[i].name, err));
    }
    return MOEC_OK;
}

bool module_can_target_cuda(void)
{
    return MOEC_HAS_CUDA;
}

static void free_programs(module_program *programs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(programs[i].launches.items);
        free(programs[i].temporaries.items);
    }
    free(programs);
}

void module_free(moec_module *module)
{
    free_programs(module->programs.items, module->programs.count);
    free_programs(module->checks.items, module->checks.count);
    for (size_t i = 0; i < module->kernels.count; i++)
        bytes_free(&module->kernels.items[i].cubin);
    free(module->choices.items);
    free(module->weights.items);
    free(module->buffers.items);
    free(module->kernels.items);
    ir_free(&module->graph);
    *module = (moec_module){0};
}

void *list_add(void *items_pointer, size_t *count, size_t item_bytes)
{
    char *items;
    memcpy(&items, items_pointer, sizeof items);
    /* The capacity is the count, rounded up to a power of two. */
    if ((*count & (*count - 1)) == 0) {
        items = realloc(items, (*count ? 2 * *count : 1) * item_bytes);
        if (!items)
            return NULL;
        memcpy(items_pointer, &items, sizeof items);
    }
    return memset(items + (*count)++ * item_bytes, 0, item_bytes);
}
