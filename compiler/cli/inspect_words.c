
#include "compiler/cli/inspect.h"
#include "compiler/cli/report.h"
#include "runtime/base/units.h"

static const char *text_of(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(json_member(object, key));
    return text ? text : "unknown";
}

static int integer_of(const cJSON *object, const char *key)
{
    const cJSON *value = json_member(object, key);
    return value ? value->valueint : 0;
}

static void describe_model(const plan_file *plan, moec_bytes *out)
{
    const plan_model *model = plan->model;
    bytes_format(out, "Model     %s (%s), layers %u, vocabulary %u, context up to %u\n",
                 plan->strings + model->name, plan->strings + model->family, model->layers,
                 model->vocabulary, model->max_context);
    if (model->moe_layers > 0)
        bytes_format(out, "Experts   %u of %u for each token; MoE layers %u\n",
                     model->experts_per_token, model->experts, model->moe_layers);
    bytes_format(out, "Weights   %s%s\n", size_in_words(plan_total_weight_bytes(plan)).text,
                 model->random_weights ? ", random" : "");
    const char *text = plan->chat.data ? "tokenizer and chat template" : "tokenizer only";
    bytes_format(out, "Text      %s; stop tokens:", plan->tokenizer.data ? text : "token ids only");
    for (uint32_t i = 0; i < model->stop_token_count; i++)
        bytes_format(out, " %d", model->stop_tokens[i]);
    bytes_format(out,
                 "%s\nSampling  temperature %g, top-k %d, top-p %g, min-p %g, "
                 "repetition penalty %g\n",
                 model->stop_token_count == 0 ? " none" : "", model->temperature, model->top_k,
                 model->top_p, model->min_p, model->repetition_penalty);
}

static void describe_target(const plan_file *plan, const cJSON *choices, moec_bytes *out)
{
    bytes_format(out, "Target    %s, by %s", plan->header.target, text_of(choices, "compiler"));
    if (plan->header.oldest_driver > 0)
        bytes_format(out, " with NVRTC %s; needs a driver for CUDA %s or newer",
                     text_of(choices, "nvrtc"),
                     cuda_version_in_words(plan->header.oldest_driver).text);
    if (json_member(choices, "tune"))
        bytes_format(out, "\nTuned     %s", text_of(choices, "tune"));
    bytes_append_text(out, "\nDecode    ");
    describe_buckets(plan, PLAN_PROGRAM_DECODE, ", ", out);
    bytes_append_text(out, " sequences\nPrefill   ");
    describe_buckets(plan, PLAN_PROGRAM_PREFILL, ", ", out);
    bytes_append_text(out, " tokens\n");
    if (plan_has_draft_model(plan))
        bytes_format(out, "Draft     %s, fed by %s\n", plan->strings + plan->drafting->name,
                     plan->strings + plan->drafting->sources);
    if (!plan_has_sketch(plan))
        return;
    bytes_append_text(out, "Sketch    of the head, for ");
    describe_buckets(plan, PLAN_PROGRAM_SKETCHED_HEAD, ", ", out);
    bytes_format(out, " sequences; a load makes it in %s, if there is room\n",
                 size_in_words(plan->buffers[plan->buffer_count - 1].bytes_each).text);
}

static void describe_kernels(const plan_file *plan, moec_bytes *out)
{
    bool has_resources = plan->header.capability > 0;
    bytes_append_text(out, "\nKernels");
    if (has_resources)
        bytes_format(out, "%35s %9s %12s %11s", "threads", "registers", "shared bytes",
                     "spill bytes");
    kernel_walk walk = {plan};
    for (const plan_kernel *kernel; (kernel = next_kernel(&walk));) {
        bytes_format(out, "\n  %-*s", has_resources ? 32 : 0, walk.part->strings + kernel->name);
        if (has_resources)
            bytes_format(out, " %7u %9u %12u %11u", kernel->threads, kernel->registers,
                         kernel->shared_bytes, kernel->spill_bytes);
    }
    bytes_append_text(out, "\n");
}

static bool same_but_for_layer(const cJSON *first, const cJSON *second)
{
    static const char *const keys[] = {"tokens", "phase", "backend", "rejected"};
    for (size_t i = 0; i < MOEC_COUNT(keys); i++)
        if (!cJSON_Compare(json_member(first, keys[i]), json_member(second, keys[i]), true))
            return false;
    return true;
}

static bool is_first_of_its_kind(const cJSON *list, const cJSON *choice)
{
    for (const cJSON *other = list->child; other != choice; other = other->next)
        if (same_but_for_layer(other, choice))
            return false;
    return true;
}

/* As in "0-3, 6": the layers of this choice and of the later ones like it. */
static void describe_layers(const cJSON *choice, moec_bytes *out)
{
    int first = integer_of(choice, "layer");
    int last = first;
    bytes_format(out, "%d", first);
    for (const cJSON *other = choice->next; other; other = other->next) {
        if (!same_but_for_layer(choice, other))
            continue;
        int layer = integer_of(other, "layer");
        if ((int64_t)layer != (int64_t)last + 1) {
            if (last != first)
                bytes_format(out, "-%d", last);
            bytes_format(out, ", %d", layer);
            first = layer;
        }
        last = layer;
    }
    if (last != first)
        bytes_format(out, "-%d", last);
}

static void describe_backends(const cJSON *list, moec_bytes *out)
{
    if (!list || !list->child)
        return;
    bytes_append_text(out, "\nMoE backends\n");
    for (const cJSON *choice = list->child; choice; choice = choice->next) {
        if (!is_first_of_its_kind(list, choice))
            continue;
        bytes_format(out, "  %s %d, layers ", text_of(choice, "phase"),
                     integer_of(choice, "tokens"));
        describe_layers(choice, out);
        bytes_format(out, ": %s\n", text_of(choice, "backend"));
        const cJSON *rejected = json_member(choice, "rejected");
        for (const cJSON *why = rejected ? rejected->child : NULL; why; why = why->next)
            if (why->string && cJSON_IsString(why))
                bytes_format(out, "    not %s: %s\n", why->string, why->valuestring);
    }
}

void describe_in_words(const plan_file *plan, const cJSON *choices, moec_bytes *out_text)
{
    describe_model(plan, out_text);
    describe_target(plan, choices, out_text);
    describe_ranks_in_words(plan, out_text);
    describe_decode_step(plan, choices, out_text);
    describe_kernels(plan, out_text);
    describe_backends(json_member(choices, "moe"), out_text);
}
