/* moec fit: runs the passes on the config alone, and asks the runtime's own sizing. */
#include <inttypes.h>
#include <stdio.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/machine.h"
#include "compiler/families/model.h"
#include "compiler/hub/hub.h"
#include "compiler/writer/outline.h"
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

static uint64_t full_layers_bytes_per_token(const plan_file *plan)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const plan_buffer *buffer = &plan->buffers[i];
        if (buffer->role == PLAN_BUFFER_CACHE &&
            plan->model->cache_kinds[buffer->cache_kind].window == 0)
            bytes += buffer->bytes_each / PAGE_TOKENS;
    }
    return bytes;
}

static void describe_in_json(const moec_module *module, const plan_file *plan,
                             const fit_answer *answer, moec_bytes *out)
{
    const engine_sizes *sizes = &answer->sizes;
    const struct {
        const char *key;
        uint64_t value;
    } figures[] = {
        {"weight_bytes", module->weight_bytes},
        {"scratch_bytes", sizing_role_bytes(plan, sizes, PLAN_BUFFER_SCRATCH)},
        {"kv_bytes_per_token", full_layers_bytes_per_token(plan)},
        {"max_context", answer->max_context},
        {"memory_bytes", sizing_total_bytes(plan, sizes)},
        {"cache_bytes", sizing_role_bytes(plan, sizes, PLAN_BUFFER_CACHE)},
        {"context", sizes->context},
        {"max_sequences", sizes->sequences},
        {"max_step_tokens", sizing_step_rows(sizes)},
        {"cache_tokens", sizing_cache_tokens(plan, sizes)},
    };
    bytes_format(out, "{\"fits\":%s,\"target\":\"%s\",", answer->fits ? "true" : "false",
                 module->options.target->name);
    for (size_t i = 0; i < MOEC_COUNT(figures); i++)
        bytes_format(out, "\"%s\":%" PRIu64 ",", figures[i].key, figures[i].value);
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
    uint64_t scratch = sizing_role_bytes(plan, sizes, PLAN_BUFFER_SCRATCH);
    uint64_t cache = sizing_role_bytes(plan, sizes, PLAN_BUFFER_CACHE);
    if (answer->fits)
        bytes_append_text(out, "It fits.\n\n");
    else
        bytes_format(out, "It does not fit: %s.\n\n", answer->reason.message);
    bytes_format(out, "On %s, with a context of %u tokens and %u sequence%s at once:\n",
                 module->options.target->name, sizes->context, sizes->sequences,
                 sizes->sequences == 1 ? "" : "s");
    bytes_format(out, "  Weights   %10s\n", size_in_words(module->weight_bytes).text);
    bytes_format(out,
                 "  KV cache  %10s  for %" PRIu64 " tokens in all; each further one takes %s\n",
                 size_in_words(cache).text, sizing_cache_tokens(plan, sizes),
                 size_in_words(full_layers_bytes_per_token(plan)).text);
    bytes_format(out, "  Scratch   %10s  for steps of up to %u tokens\n",
                 size_in_words(scratch).text, sizing_step_rows(sizes));
    bytes_format(out, "  The rest  %10s\n",
                 size_in_words(total - module->weight_bytes - cache - scratch).text);
    bytes_format(out, "  Together  %10s\n",
                 (answer->fits ? size_in_words(total) : need_in_words(total)).text);
    if (answer->max_context > 0)
        bytes_format(out, "\nThe longest context that fits is %u tokens.\n", answer->max_context);
}

static moec_status print_answer(const compile_options *options, const moec_module *module,
                                const target_machine *machine, moec_error *err)
{
    plan_outline outline;
    outline_module(module, &outline);
    sizing_wishes wishes = options->wishes;
    wishes.overhead = machine_overhead(machine);
    fit_answer answer = find_answer(&outline.plan, &wishes);
    moec_bytes text = {0};
    if (options->json)
        describe_in_json(module, &outline.plan, &answer, &text);
    else
        describe_in_words(module, &outline.plan, &answer, &text);
    moec_status status = bytes_check(&text, err);
    if (status == MOEC_OK)
        fputs(bytes_text(&text), stdout);
    bytes_free(&text);
    return status;
}

static moec_status fit_model(const compile_options *options, const model_request *request,
                             moec_module *module, moec_error *err)
{
    model_facts facts;
    moec_bytes notices = {0}; /* They are about the plan, and compiling gives them. */
    moec_status status = model_build(request, &module->graph, &facts, &notices, err);
    bytes_free(&notices);
    MOEC_TRY(status);
    target_machine machine = machine_choose(options->module.target);
    module->options = options->module;
    module->options.target = machine.target;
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
    model_request request = {.folder = hub_folder(source), .layers = options->layers};
    moec_module module = {0};
    moec_status status = checkpoint_open_random(&request.weights, err);
    if (status == MOEC_OK)
        status = fit_model(options, &request, &module, err);
    module_free(&module);
    checkpoint_close(request.weights);
    hub_close(source);
    return status;
}
