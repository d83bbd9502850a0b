#include "passes/backends/table.h"
#include "passes/lower/inputs.h"
#include "passes/passes.h"
#include "runtime/base/numbers.h"

static moec_status refuse(const moe_choice *choice, const char *forced, moec_error *err)
{
    moec_bytes reasons = {0};
    for (size_t i = 0; i < moe_backend_count; i++)
        if (!forced || moe_backends[i] == moe_backend_named(forced))
            bytes_format(&reasons, "%s%s: %s", reasons.size ? "; " : "", moe_backends[i]->name,
                         choice->rejected[i]);
    moec_error_set(err, "%s cannot run layer %d for %s of %d tokens (%s)",
                   forced ? "the forced MoE backend" : "every MoE backend", choice->layer,
                   choice->phase == PLAN_PROGRAM_DECODE ? "decode" : "prefill", choice->tokens,
                   bytes_text(&reasons));
    bytes_free(&reasons);
    return MOEC_UNSUPPORTED;
}

static bool leads(const moe_backend *backend, const moe_choice *choice)
{
    return backend->leads_in_prefill && choice->phase == PLAN_PROGRAM_PREFILL;
}

static void reject_unfit(const moe_problem *problem, const char *forced, moe_choice *choice)
{
    for (size_t i = 0; i < moe_backend_count; i++) {
        choice->rejected[i] = moe_backends[i]->why_not(problem);
        if (!choice->rejected[i] && forced && moe_backends[i] != moe_backend_named(forced))
            choice->rejected[i] = "another backend was forced";
    }
}

/* The best of those that have no reason against them, other than `passed_over`, or NULL. */
static const moe_backend *find_cheapest(const moe_problem *problem, const moe_choice *choice,
                                        const moe_backend *passed_over)
{
    const moe_backend *best = NULL;
    for (size_t i = 0; i < moe_backend_count; i++) {
        const moe_backend *backend = moe_backends[i];
        if (choice->rejected[i] || backend == passed_over)
            continue;
        if (!best || leads(backend, choice) ||
            (!leads(best, choice) && backend->microseconds(problem) < best->microseconds(problem)))
            best = backend;
    }
    return best;
}

static void follow_tuning(const moec_module *module, const ir_op *op, const moe_problem *problem,
                          moe_choice *choice)
{
    tuning_site site = tuning_site_of(&module->graph, choice->phase, op);
    const tuning_entry *entry =
        tuning_find(module->options.tuning, choice->phase, choice->tokens, &site);
    for (int rank = 0; entry && rank < entry->backend; rank++) {
        const moe_backend *next = find_cheapest(problem, choice, choice->backend);
        for (size_t i = 0; next && i < moe_backend_count; i++)
            if (moe_backends[i] == choice->backend)
                choice->rejected[i] = "slower: as measured by --autotune";
        choice->backend = next ? next : choice->backend;
    }
}

static moec_status choose(moec_module *module, const ir_op *op, const module_program *program,
                          moec_error *err)
{
    moe_choice *choice = module_choice(module, program, op);
    *choice = (moe_choice){op->layer, program->kind, program->rows};
    moe_problem problem = moe_problem_of(module, op, rows_of_experts(module, op, program->rows));
    problem.has_drafts = program->kind == PLAN_PROGRAM_DECODE && program->rows <= CHAIN_MAX_ROWS &&
                         ir_find_function(&module->graph, IR_DRAFT) >= 0;
    reject_unfit(&problem, module->options.moe_backend, choice);
    choice->backend = find_cheapest(&problem, choice, NULL);
    if (!choice->backend)
        return refuse(choice, module->options.moe_backend, err);
    follow_tuning(module, op, &problem, choice);
    for (size_t i = 0; i < moe_backend_count; i++) {
        if (choice->rejected[i] || moe_backends[i] == choice->backend)
            continue;
        double own = moe_backends[i]->microseconds(&problem);
        double chosen = choice->backend->microseconds(&problem);
        choice->rejected[i] = arena_format(
            &module->graph.arena, "%s: an estimated %.1f us against %.1f",
            own < chosen ? "prefill takes the native products" : "slower", own, chosen);
        if (!choice->rejected[i])
            return moec_out_of_memory(err);
    }
    return MOEC_OK;
}

/* A draft model's layers are alike, and no backend is forced on them. */
static moec_status choose_for_draft(const moec_module *module, module_program *program,
                                    moec_error *err)
{
    IR_FOR_EACH_OP (op, program_function(module, program)) {
        if (op->code != IR_EXPERTS)
            continue;
        moe_choice choice = {(int)module->model.layers, PLAN_PROGRAM_DECODE, program->rows};
        moe_problem problem = moe_problem_of(module, op, program->rows);
        reject_unfit(&problem, NULL, &choice);
        program->draft_backend = find_cheapest(&problem, &choice, NULL);
        return program->draft_backend ? MOEC_OK : refuse(&choice, NULL, err);
    }
    return MOEC_OK;
}

moec_status pass_choose_backends(moec_module *module, moec_error *err)
{
    const char *forced = module->options.moe_backend;
    if (forced && !moe_backend_named(forced))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "unknown MoE backend '%s'", forced);
    MOEC_TRY(check_input_scales(module, err));
    /* Fusion leaves every body with the same experts, but not always in the same order. */
    const ir_function *body = program_function(module, &module->programs.items[0]);
    size_t bodies = module_body_count(module);
    IR_FOR_EACH_OP (op, body)
        for (size_t k = 0; op->code == IR_EXPERTS && k < bodies; k++)
            if (!LIST_ADD(module->choices))
                return moec_out_of_memory(err);
    IR_FOR_EACH_OP (op, body) {
        for (size_t k = 0; op->code == IR_EXPERTS && k < bodies; k++)
            MOEC_TRY(choose(module, op, &module->programs.items[k], err));
    }
    for (size_t i = 0; i < module->programs.count; i++)
        if (plan_runs_draft_model(module->programs.items[i].kind))
            MOEC_TRY(choose_for_draft(module, &module->programs.items[i], err));
    return MOEC_OK;
}
