/* moec fit: runs the passes without reading the weights, and asks the runtime's own sizing. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/draft_files.h"
#include "compiler/cli/fit_hosting.h"
#include "compiler/cli/machine.h"
#include "compiler/families/model.h"
#include "compiler/hub/hub.h"
#include "compiler/writer/outline.h"
#include "passes/pipeline.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/base/units.h"

typedef struct {
    bool fits;
    moec_error reason;  /* Why not. */
    engine_sizes sizes; /* What a load would choose, or else the least that it would need. */
    uint32_t max_context;
} fit_answer;

static bool context_fits(const plan_file *plan, sizing_wishes wishes, uint32_t context)
{
    engine_sizes sizes;
    moec_error unused;
    wishes.context = context;
    return sizing_choose(plan, &wishes, &sizes, &unused) == MOEC_OK;
}

/* The longest context that a load with the other wishes would accept; 0 for none. */
static uint32_t longest_context(const plan_file *plan, const sizing_wishes *wishes)
{
    uint32_t fitting = 0;
    uint32_t most = plan->model->max_context;
    while (fitting < most) {
        uint32_t middle = most - (most - fitting) / 2;
        if (context_fits(plan, *wishes, middle))
            fitting = middle;
        else
            most = middle - 1;
    }
    return fitting;
}

static fit_answer find_answer(const plan_file *plan, const sizing_wishes *wishes)
{
    fit_answer answer = {.max_context = longest_context(plan, wishes)};
    answer.fits = sizing_choose(plan, wishes, &answer.sizes, &answer.reason) == MOEC_OK;
    if (!answer.fits)
        answer.sizes = sizing_least(plan, wishes);
    return answer;
}

static void describe_ranks(const plan_file *plan, const engine_sizes *sizes, moec_bytes *out)
{
    for (uint32_t rank = 0; rank < split_ranks(&plan->split); rank++) {
        const plan_file *part = plan_part_of(plan, rank);
        bytes_format(out, "%s{\"weight_bytes\":%" PRIu64 ",\"memory_bytes\":%" PRIu64 "}",
                     rank > 0 ? "," : "\"ranks\":[",
                     sizing_role_bytes(part, sizes, PLAN_BUFFER_WEIGHTS),
                     sizing_part_bytes(part, sizes));
    }
    bytes_append_text(out, "],");
}

static void describe_in_json(const moec_module *module, const plan_file *plan,
                             const fit_answer *answer, moec_bytes *out)
{
    const engine_sizes *sizes = &answer->sizes;
    const plan_file *fullest = sizing_fullest_part(plan, sizes);
    const struct {
        const char *key;
        uint64_t value;
    } figures[] = {
        {"weight_bytes", sizing_role_bytes(fullest, sizes, PLAN_BUFFER_WEIGHTS)},
        {"scratch_bytes", sizing_role_bytes(fullest, sizes, PLAN_BUFFER_SCRATCH)},
        {"kv_bytes_per_token", sizing_bytes_per_token(fullest, sizes)},
        {"state_bytes_per_sequence", sizing_bytes_per_state(fullest)},
        {"state_bytes", sizing_role_bytes(fullest, sizes, PLAN_BUFFER_STATES)},
        {"state_copies", sizes->state_copies},
        {"sketch_bytes", sizing_role_bytes(fullest, sizes, PLAN_BUFFER_SKETCH)},
        {"draft_tokens", sizes->drafts.most_tokens},
        {"host_bytes", hosting_host_bytes(plan, sizes)},
        {"expert_slots", sizes->hosting.slots},
        {"max_context", answer->max_context},
        {"memory_bytes", sizing_total_bytes(plan, sizes)},
        {"cache_bytes", sizing_role_bytes(fullest, sizes, PLAN_BUFFER_CACHE)},
        {"context", sizes->context},
        {"max_sequences", sizing_all_sequences(plan, sizes)},
        {"max_step_tokens", sizing_step_rows(sizes)},
        {"cache_tokens", sizing_cache_tokens(plan, sizes)},
    };
    bytes_format(out, "{\"fits\":%s,\"target\":\"%s\",", answer->fits ? "true" : "false",
                 module->options.target->name);
    for (size_t i = 0; i < MOEC_COUNT(figures); i++)
        bytes_format(out, "\"%s\":%" PRIu64 ",", figures[i].key, figures[i].value);
    describe_ranks(plan, sizes, out);
    describe_hosted_rates(module, plan, sizes, out);
    cJSON *reason = answer->fits ? cJSON_CreateNull() : cJSON_CreateString(answer->reason.message);
    bytes_append_text(out, "\"reason\":");
    if (reason)
        json_print(reason, out);
    else
        out->failed = true;
    cJSON_Delete(reason);
    bytes_append_text(out, "}\n");
}

static void describe_in_words(const moec_module *module, const plan_file *plan,
                              const fit_answer *answer, moec_bytes *out)
{
    const engine_sizes *sizes = &answer->sizes;
    uint64_t total = sizing_total_bytes(plan, sizes);
    const plan_file *fullest = sizing_fullest_part(plan, sizes);
    uint64_t weights = sizing_role_bytes(fullest, sizes, PLAN_BUFFER_WEIGHTS);
    uint64_t slots = hosting_slot_bytes(fullest, sizes->hosting);
    uint32_t sequences = sizing_all_sequences(plan, sizes);
    uint64_t scratch = sizing_role_bytes(fullest, sizes, PLAN_BUFFER_SCRATCH);
    uint64_t cache = sizing_role_bytes(fullest, sizes, PLAN_BUFFER_CACHE);
    uint64_t states = sizing_role_bytes(fullest, sizes, PLAN_BUFFER_STATES);
    uint64_t sketch = sizing_role_bytes(fullest, sizes, PLAN_BUFFER_SKETCH);
    if (answer->fits)
        bytes_append_text(out, "It fits.\n\n");
    else
        bytes_format(out, "It does not fit: %s.\n\n", answer->reason.message);
    bytes_format(out, "On %s, with a context of %u tokens and %u sequence%s at once",
                 module->options.target->name, sizes->context, sequences,
                 sequences == 1 ? "" : "s");
    if (split_ranks(&plan->split) > 1)
        bytes_format(out, ", on the fullest of %u ranks", split_ranks(&plan->split));
    bytes_format(out, ":\n  Weights   %10s\n", size_in_words(weights - slots).text);
    if (slots > 0)
        bytes_format(out, "  Experts   %10s  for a cache of %u\n", size_in_words(slots).text,
                     hosting_slots(fullest, sizes->hosting));
    bytes_format(out,
                 "  KV cache  %10s  for %" PRIu64 " tokens in all; each further one takes %s\n",
                 size_in_words(cache).text, sizing_cache_tokens(plan, sizes),
                 size_in_words(sizing_bytes_per_token(fullest, sizes)).text);
    if (states > 0)
        bytes_format(out, "  States    %10s  for each sequence and %u copies; each takes %s\n",
                     size_in_words(states).text, sizes->state_copies,
                     size_in_words(sizing_bytes_per_state(fullest)).text);
    if (sketch > 0)
        bytes_format(out, "  Sketch    %10s  of the head, for faster decoding\n",
                     size_in_words(sketch).text);
    bytes_format(out, "  Scratch   %10s  for steps of up to %u tokens\n",
                 size_in_words(scratch).text, sizing_step_rows(sizes));
    bytes_format(out, "  The rest  %10s\n",
                 size_in_words(total - weights - cache - states - sketch - scratch).text);
    bytes_format(out, "  Together  %10s\n",
                 (answer->fits ? size_in_words(total) : need_in_words(total)).text);
    describe_hosting(module, plan, sizes, out);
    if (plan_has_draft_model(plan))
        bytes_format(out, "\nThat is %s the draft model.\n",
                     sizes->drafts.source == DRAFT_MODEL ? "with" : "without");
    if (answer->max_context > 0)
        bytes_format(out, "\nThe longest context that fits is %u tokens.\n", answer->max_context);
}

static moec_status print_answer(const compile_options *options, const moec_module *module,
                                const target_machine *machine, moec_error *err)
{
    plan_outline *outline = outline_module(module);
    if (!outline)
        return moec_out_of_memory(err);
    sizing_wishes wishes = options->wishes;
    wishes.overhead = machine_overhead(machine, &module->options.split);
    wishes.host = machine_host_room(machine, &module->options.split);
    fit_answer answer = find_answer(&outline->plan, &wishes);
    moec_bytes text = {0};
    if (options->json)
        describe_in_json(module, &outline->plan, &answer, &text);
    else
        describe_in_words(module, &outline->plan, &answer, &text);
    free(outline);
    moec_status status = bytes_check(&text, err);
    if (status == MOEC_OK)
        fputs(bytes_text(&text), stdout);
    bytes_free(&text);
    return status;
}

static moec_status build_quietly(const model_request *request, moec_module *module,
                                 model_facts *out_facts, moec_error *err)
{
    moec_bytes notices = {0}; /* They are about the plan, and compiling gives them. */
    moec_status status = model_build(request, &module->graph, out_facts, &notices, err);
    bytes_free(&notices);
    return status;
}

/* Only the tensors say for certain which modules are quantised, so their headers count if they are
 * at hand. Weights that are absent or unfinished are no reason to fail. */
static moec_status build_from_headers_or_config(model_request *request, moec_module *module,
                                                model_facts *out_facts, moec_error *err)
{
    if (checkpoint_open(request->folder, &request->weights, err) == MOEC_OK &&
        build_quietly(request, module, out_facts, err) == MOEC_OK)
        return MOEC_OK;
    module_free(module);
    *module = (moec_module){0};
    checkpoint_close(request->weights);
    MOEC_TRY(checkpoint_open_random(&request->weights, err));
    return build_quietly(request, module, out_facts, err);
}

static moec_status fit_model(const compile_options *options, model_facts facts, moec_module *module,
                             moec_error *err)
{
    target_machine machine = machine_choose(options->module.target);
    module->options = options->module;
    module->options.target = &machine.target;
    module->options.max_context = facts.max_context;
    module->options.dump_folder = NULL;
    module->model.max_context = (uint32_t)facts.max_context;
    MOEC_TRY(module_compile(module, err));
    return print_answer(options, module, &machine, err);
}

moec_status run_fit(const compile_options *options, const atomic_bool *interrupted, moec_error *err)
{
    hub_options hub = {.progress = stderr, .interrupted = interrupted};
    hub_model *source = NULL;
    MOEC_TRY(hub_open(options->model, &hub, &source, err));
    model_request request = model_request_for(options, hub_folder(source), NULL);
    moec_module module = {0};
    model_facts facts;
    draft_files draft = {0};
    moec_status status = draft_files_find(&draft, options, &hub, err);
    if (status == MOEC_OK && draft_files_open(&draft, false, &request.draft, err) != MOEC_OK)
        status = draft_files_open(&draft, true, &request.draft, err);
    if (status == MOEC_OK)
        status = build_from_headers_or_config(&request, &module, &facts, err);
    if (status == MOEC_OK)
        status = fit_model(options, facts, &module, err);
    module_free(&module);
    checkpoint_close(request.weights);
    draft_files_close(&draft);
    hub_close(source);
    return status;
}
