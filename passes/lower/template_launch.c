#include "passes/lower/template_launch.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/numbers.h"

enum {
    MAX_GRID_SIDE = 65535, /* In y and z. */
};

typedef struct {
    char text[64];
} kernel_name;

typedef struct {
    char text[128];
} override_key;

static kernel_name name_of(const kernel_template *template, const char *role)
{
    kernel_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", template->name, role ? "_" : "",
             role ? role : "");
    return name;
}

const kernel_template *kernel_template_named(const char *name)
{
    for (const kernel_template *const *each = kernel_templates; *each; each++)
        if (strcmp((*each)->name, name) == 0)
            return *each;
    return NULL;
}

static override_key key_of(const kernel_template *template, const char *role, const char *constant)
{
    override_key key;
    snprintf(key.text, sizeof key.text, "%s.%s", name_of(template, role).text, constant);
    return key;
}

void cuda_override(lowering *lower, const kernel_template *template, const char *role,
                   void *constants)
{
    for (size_t i = 0; lower->overrides.count > 0 && i < template->constant_count; i++)
        overrides_apply(&lower->overrides, key_of(template, role, template->constants[i].name).text,
                        (int *)((char *)constants + template->constants[i].host_offset));
}

bool cuda_overrides(const lowering *lower, const kernel_template *template, const char *role,
                    const char *constant)
{
    return overrides_have(&lower->overrides, key_of(template, role, constant).text);
}

bool cuda_is_tuned(const lowering *lower, const kernel_template *template, const char *role)
{
    for (size_t i = 0; lower->overrides.count > 0 && i < template->constant_count; i++)
        if (cuda_overrides(lower, template, role, template->constants[i].name))
            return true;
    return false;
}

static void write_source(const kernel_template *template, const void *constants, moec_bytes *out)
{
    bytes_append_text(out, "#define SPECIALISED\nnamespace specialised {\n");
    for (size_t i = 0; i < template->constant_count; i++) {
        int value;
        memcpy(&value, (const char *)constants + template->constants[i].host_offset, sizeof value);
        bytes_format(out, "constexpr int %s = %d;\n", template->constants[i].name, value);
    }
    bytes_format(out, "}\n#include \"%s\"\n", template->path);
}

static operand_access access_of(const kernel_template *template, const template_field *field,
                                const void *constants)
{
    if (field->kind == FIELD_WRITTEN)
        return ACCESS_WRITES;
    return template->reads_early(constants, field->device_offset) ? ACCESS_READS_EARLY
                                                                  : ACCESS_READS;
}

static void fill_arguments(module_launch *launch, const kernel_template *template,
                           const void *constants, const void *arguments)
{
    for (size_t i = 0; i < template->field_count; i++) {
        const template_field *field = &template->fields[i];
        const void *value = (const char *)arguments + field->host_offset;
        if (field->kind == FIELD_NUMBER)
            memcpy(launch->arguments + field->device_offset, value, sizeof(int32_t));
        else if (field->kind == FIELD_CLOCK)
            launch_bind(launch, field->device_offset, lower_buffer(PLAN_BUFFER_CLOCKS),
                        ACCESS_WRITES);
        else
            launch_bind(launch, field->device_offset, *(const operand *)value,
                        access_of(template, field, constants));
    }
}

/* A program's first launch must wait first, since another program's may be running before it. So
 * must one that streams experts, because the next reads their routing early. */
static bool hands_over_early(const lowering *lower, const launch_shape *shape)
{
    return (lower->hands_over_early || shape->hands_over_early) &&
           lower->program->launches.count > 0 && shape->use == PLAN_USE_ALWAYS &&
           shape->traffic.expert_bytes == 0;
}

void cuda_launch(lowering *lower, const kernel_template *template, const launch_shape *shape,
                 const void *constants, const void *arguments)
{
    static const unsigned char zeros[PLAN_MAX_ARGUMENT_BYTES];
    kernel_name name = name_of(template, shape->role);
    moec_bytes source = {0};
    uint32_t imitated = lower->module->options.target->imitated;
    if (imitated > 0)
        bytes_format(&source, "#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ %u0\n", imitated);
    bool is_early = hands_over_early(lower, shape);
    if (is_early)
        bytes_append_text(&source, "#define HANDS_OVER_EARLY 1\n");
    write_source(template, constants, &source);
    if (source.failed)
        lower_fail(lower, MOEC_NO_MEMORY, "out of host memory");
    if (MOEC_MAX(shape->grid[1], shape->grid[2]) > MAX_GRID_SIDE)
        lower_fail(lower, MOEC_UNSUPPORTED,
                   "kernel %s needs more than %d blocks a side for %d tokens", name.text,
                   MAX_GRID_SIDE, lower->rows);
    module_launch *launch = lower_launch(lower, name.text, template->symbol, source.data, zeros,
                                         template->argument_bytes);
    bytes_free(&source);
    fill_arguments(launch, template, constants, arguments);
    for (int i = 0; i < 3; i++)
        launch->grid[i] = (uint32_t)MOEC_MAX(shape->grid[i], 1);
    launch->most_blocks = shape->most_blocks;
    if (shape->most_blocks > 0)
        launch->grid[0] =
            MOEC_MIN(shape->most_blocks, (uint32_t)lower->module->options.target->multiprocessors);
    launch->traffic = shape->traffic;
    launch->use = shape->use;
    launch->most_keys = shape->most_keys;
    launch->hands_over_early = is_early;
    launch->runs_beside_previous = shape->runs_beside_previous;
    if (lower->module->options.target->dependent_launch)
        launch->dependency = PLAN_OVERLAPS_PREVIOUS;
}
