/* Each family's launches and kernels, at the widths of a real model, are as they were recorded.
 *
 * The speed of a plan follows from these, so a change to the passes that leaves them alone needs
 * no GPU. launches/NAME/config.json is a model, and the files beside it are its results. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/families/model.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "tests/passes/expected.h"

typedef struct {
    const char *model;
    const char *target;
    const char *split_name; /* NULL with one rank. */
    plan_split split;
} launch_case;

static const launch_case cases[] = {
    {"gemma4_nvfp4", "sm_90"},
    {"gpt_oss", "sm_90"},
    {"gpt_oss", "sm_80"},
    {"gpt_oss", "cpu"},
    {"gpt_oss", "sm_90", "tp2", {{2, 1, 1}}},
    {"gpt_oss", "sm_90", "dp2-pp2-ep", {{1, 2, 2}, .spreads_experts = true}},
    {"granite_moe", "sm_90"},
    {"llama", "sm_90"},
    {"llama4_fp8", "sm_90"},
    {"llama4_fp8", "cpu"},
    {"llama4_fp8", "sm_90", "tp2-ep", {{2, 1, 1}, .spreads_experts = true}},
    {"mixtral", "sm_90"},
    {"nemotron_h_nvfp4", "sm_90"},
    {"qwen2", "sm_90"},
    {"qwen3_5_moe_fp8", "sm_90"},
    {"qwen3_awq", "sm_90"},
    {"qwen3_moe_fp8", "sm_90"},
    {"qwen3_moe_nvfp4", "sm_120"},
};

/* A source is a line for each constant and then an #include. This puts them on one line. */
static void print_source(const char *source, moec_bytes *out)
{
    static const char constant[] = "constexpr int ";
    for (const char *at = source; (at = strstr(at, constant));) {
        at += strlen(constant);
        const char *value = strstr(at, "= ") + 2;
        bytes_format(out, " %.*s=%.*s", (int)strcspn(at, " "), at, (int)strcspn(value, ";"), value);
    }
}

/* Says where a launch overlaps the previous one more or less than is usual for its target. */
static const char *timing_of(const moec_module *module, const module_launch *launch)
{
    if (launch->runs_beside_previous)
        return " beside";
    bool may_overlap = module->options.target->dependent_launch;
    return may_overlap && launch->dependency == PLAN_AFTER_PREVIOUS ? " after" : "";
}

static void print_program(const moec_module *module, const module_program *program, moec_bytes *out)
{
    bytes_format(out, "%s %d, %llu bytes of scratch\n", program_kind_name(program->kind),
                 program->rows, (unsigned long long)program->scratch_bytes);
    for (size_t i = 0; i < program->launches.count; i++) {
        const module_launch *launch = &program->launches.items[i];
        if (launch->kind != PLAN_LAUNCH_KERNEL)
            bytes_format(out, "  collective %d\n", launch->kind);
        else
            bytes_format(out, "  %s#%u [%u,%u,%u]%s\n", module->kernels.items[launch->kernel].name,
                         launch->kernel, launch->grid[0], launch->grid[1], launch->grid[2],
                         timing_of(module, launch));
    }
}

static void print_rank(const moec_module *module, moec_bytes *out)
{
    bytes_format(out, "rank %u, %llu bytes of weights\n", module->rank,
                 (unsigned long long)module->weight_bytes);
    for (size_t i = 0; i < module->programs.count; i++)
        print_program(module, &module->programs.items[i], out);
    for (size_t i = 0; i < module->kernels.count && module->kernels.items[i].source; i++) {
        bytes_format(out, "%s#%zu", module->kernels.items[i].name, i);
        print_source(module->kernels.items[i].source, out);
        bytes_append_text(out, "\n");
    }
}

typedef struct {
    char folder[512];
    checkpoint *weights;
    moec_module module;
    moec_bytes notices;
} compiled_case;

static void compile_case(const launch_case *wanted, const moec_tuning *tuning, compiled_case *out)
{
    *out = (compiled_case){.module.options = {.target = target_named(wanted->target),
                                              .decode_buckets = {{1, 64}, 2},
                                              .prefill_buckets = {{2048}, 1},
                                              .max_context = 4096,
                                              .split = wanted->split,
                                              .tuning = tuning}};
    snprintf(out->folder, sizeof out->folder, MOEC_SOURCE_DIR "/tests/passes/launches/%s",
             wanted->model);
    assert_ok(checkpoint_open_random(&out->weights, &err));
    model_request request = {out->folder, out->weights};
    model_facts facts;
    assert_ok(model_build(&request, &out->module.graph, &facts, &out->notices, &err));
    assert_ok(module_compile(&out->module, &err));
}

static void free_case(compiled_case *compiled)
{
    bytes_free(&compiled->notices);
    module_free(&compiled->module);
    checkpoint_close(compiled->weights);
}

static void launches_and_kernels_are_as_recorded(void **state)
{
    const launch_case *wanted = *state;
    compiled_case compiled;
    compile_case(wanted, NULL, &compiled);
    moec_bytes *text = &compiled.notices;

    /* Ranks at the two ends have all that differs between them. */
    const moec_module *last = &compiled.module;
    while (last->next)
        last = last->next;
    print_rank(&compiled.module, text);
    if (split_size(&wanted->split, PLAN_AXIS_STAGE) > 1)
        print_rank(last, text);
    char path[600];
    snprintf(path, sizeof path, "%s/%s%s%s.txt", compiled.folder, wanted->target,
             wanted->split_name ? "-" : "", wanted->split_name ? wanted->split_name : "");
    assert_text_is_as_in_file(text, path);
    free_case(&compiled);
}

static void assert_sites_are_listed(const moec_module *module, const moec_tuning *sites)
{
    for (size_t i = 0; i < module->programs.count; i++) {
        const module_program *program = &module->programs.items[i];
        for (size_t k = 0; program->kind <= PLAN_PROGRAM_HEAD && k < program->launches.count; k++)
            assert_non_null(
                tuning_find(sites, program->kind, program->rows, &program->launches.items[k].site));
    }
}

/* gpt-oss's router has a launch in some variants, though not in the usual plan. */
static void every_variant_launches_only_at_the_sites_of_the_usual_plan(void **state)
{
    (void)state;
    const launch_case wanted = {"gpt_oss", "sm_90"};
    moec_tuning sites = {0};
    for (int variant = 0; variant <= TILE_VARIANTS; variant++) {
        for (size_t i = 0; i < sites.count; i++)
            sites.items[i].tiles = variant;
        compiled_case compiled;
        compile_case(&wanted, &sites, &compiled);
        if (variant == 0)
            assert_ok(module_list_sites(&compiled.module, &sites, &err));
        assert_sites_are_listed(&compiled.module, &sites);
        free_case(&compiled);
    }
    free(sites.items);
}

int main(void)
{
    struct CMUnitTest tests[MOEC_COUNT(cases) + 1] = {
        cmocka_unit_test(every_variant_launches_only_at_the_sites_of_the_usual_plan)};
    for (size_t i = 0; i < MOEC_COUNT(cases); i++)
        tests[i + 1] = (struct CMUnitTest){cases[i].model, launches_and_kernels_are_as_recorded,
                                           .initial_state = (void *)&cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
