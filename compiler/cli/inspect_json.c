/* Keys may be added here, but programs rely on those that exist. */
#include <inttypes.h>

#include "compiler/cli/inspect.h"
#include "compiler/cli/report.h"

static void add_text(const char *key, const char *value, moec_bytes *out)
{
    bytes_format(out, "\"%s\":", key);
    cJSON *quoted = value ? cJSON_CreateString(value) : cJSON_CreateNull();
    if (quoted)
        json_print(quoted, out);
    else
        out->failed = true;
    cJSON_Delete(quoted);
    bytes_append_text(out, ",");
}

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

static void add_model(const plan_file *plan, moec_bytes *out)
{
    const plan_model *model = plan->model;
    add_text("name", plan->strings + model->name, out);
    add_text("family", plan->strings + model->family, out);
    bytes_format(out,
                 "\"layers\":%u,\"vocab_size\":%u,\"max_context\":%u,\"experts\":%u,"
                 "\"experts_per_token\":%u,\"random_weights\":%s,\"tokenizer\":%s,"
                 "\"chat_template\":%s,\"stop_tokens\":[",
                 model->layers, model->vocabulary, model->max_context, model->experts,
                 model->experts_per_token, truth(model->random_weights),
                 truth(plan->tokenizer.data), truth(plan->chat.data));
    for (uint32_t i = 0; i < model->stop_token_count; i++)
        bytes_format(out, "%s%d", i > 0 ? "," : "", model->stop_tokens[i]);
    bytes_format(out,
                 "],\"sampling\":{\"temperature\":%g,\"top_k\":%d,\"top_p\":%g,\"min_p\":%g,"
                 "\"repetition_penalty\":%g},",
                 model->temperature, model->top_k, model->top_p, model->min_p,
                 model->repetition_penalty);
}

static void add_kernels(const plan_file *plan, moec_bytes *out)
{
    bytes_append_text(out, "\"kernels\":[");
    const char *opening = "{";
    kernel_walk walk = {plan};
    for (const plan_kernel *kernel; (kernel = next_kernel(&walk));) {
        bytes_append_text(out, opening);
        opening = ",{";
        add_text("name", walk.part->strings + kernel->name, out);
        bytes_format(out, "\"threads\":%u,\"registers\":%u,\"spill_bytes\":%u,\"shared_bytes\":%u}",
                     kernel->threads, kernel->registers, kernel->spill_bytes, kernel->shared_bytes);
    }
    bytes_append_text(out, "],");
}

/* A plan of the first release has no record of them. For CUDA it could leave nothing unfused. */
static void add_unfused(const plan_file *plan, const cJSON *choices, moec_bytes *out)
{
    const cJSON *counts = json_member(choices, "unfused");
    if (!counts && plan->header.capability == 0) {
        bytes_append_text(out, "\"unfused\":null,");
        return;
    }
    cJSON *names = cJSON_CreateArray();
    bool added = names != NULL;
    for (const cJSON *count = counts ? counts->child : NULL; added && count; count = count->next)
        added = !count->string || cJSON_AddItemToArray(names, cJSON_CreateString(count->string));
    bytes_append_text(out, "\"unfused\":");
    if (added)
        json_print(names, out);
    out->failed |= !added;
    bytes_append_text(out, ",");
    cJSON_Delete(names);
}

void describe_in_json(const plan_file *plan, const cJSON *choices, moec_bytes *out_text)
{
    static const char *const recorded[] = {"compiler", "nvrtc", "tune"};
    const plan_header *header = &plan->header;
    version_words driver = cuda_version_in_words(header->oldest_driver);
    bytes_append_text(out_text, "{");
    add_text("target", header->target, out_text);
    add_text("oldest_driver", header->oldest_driver > 0 ? driver.text : NULL, out_text);
    for (size_t i = 0; i < MOEC_COUNT(recorded); i++)
        add_text(recorded[i], cJSON_GetStringValue(json_member(choices, recorded[i])), out_text);
    add_model(plan, out_text);
    add_text("draft", plan_has_draft_model(plan) ? plan->strings + plan->drafting->name : NULL,
             out_text);
    bytes_format(out_text, "\"weight_bytes\":%" PRIu64 ",\"decode_buckets\":[",
                 plan_total_weight_bytes(plan));
    describe_buckets(plan, PLAN_PROGRAM_DECODE, ",", out_text);
    bytes_append_text(out_text, "],\"prefill_buckets\":[");
    describe_buckets(plan, PLAN_PROGRAM_PREFILL, ",", out_text);
    bytes_append_text(out_text, "],\"sketch_buckets\":[");
    describe_buckets(plan, PLAN_PROGRAM_SKETCHED_HEAD, ",", out_text);
    bytes_append_text(out_text, "],");
    bytes_format(out_text, "\"launches_per_decode_step\":%u,", decode_step_launches(plan));
    add_unfused(plan, choices, out_text);
    describe_ranks_in_json(plan, out_text);
    add_kernels(plan, out_text);
    bytes_append_text(out_text, "\"moe\":");
    const cJSON *moe = json_member(choices, "moe");
    if (moe)
        json_print(moe, out_text);
    else
        bytes_append_text(out_text, "[]");
    bytes_append_text(out_text, "}\n");
}
