#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/cli/openai.h"

static moec_status read_real(const cJSON *request, const char *key, float *value, moec_error *err)
{
    const cJSON *member = json_member(request, key);
    if (!member)
        return MOEC_OK;
    if (!cJSON_IsNumber(member) || fabs(member->valuedouble) > FLT_MAX)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s must be a number", key);
    *value = (float)member->valuedouble;
    return MOEC_OK;
}

static moec_status read_whole(const cJSON *request, const char *key, double lowest, double *value,
                              moec_error *err)
{
    const cJSON *member = json_member(request, key);
    if (!member)
        return MOEC_OK;
    double number = member->valuedouble;
    if (!cJSON_IsNumber(member) || !isfinite(number) || number != floor(number) || number < lowest)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s must be a whole number, %.0f or more", key,
                         lowest);
    *value = number;
    return MOEC_OK;
}

static moec_status read_switch(const cJSON *request, const char *key, bool *value, moec_error *err)
{
    const cJSON *member = json_member(request, key);
    if (member && !cJSON_IsBool(member))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "%s must be true or false", key);
    *value = cJSON_IsTrue(member);
    return MOEC_OK;
}

static moec_status read_biases(const cJSON *request, openai_settings *settings, moec_error *err)
{
    const cJSON *biases = json_member(request, "logit_bias");
    if (!biases)
        return MOEC_OK;
    if (!cJSON_IsObject(biases))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "logit_bias must be an object");
    for (const cJSON *entry = biases->child; entry; entry = entry->next) {
        char *end = NULL;
        long long token = strtoll(entry->string, &end, 10);
        if (end == entry->string || *end || token < 0 || token > INT32_MAX ||
            !cJSON_IsNumber(entry) || fabs(entry->valuedouble) > FLT_MAX)
            return moec_fail(err, MOEC_BAD_ARGUMENT, "logit_bias must map token ids to numbers");
        moerun_bias bias = {(int32_t)token, (float)entry->valuedouble};
        bytes_append(&settings->biases, &bias, sizeof bias);
    }
    settings->sampling.biases = (const moerun_bias *)settings->biases.data;
    settings->sampling.bias_count = settings->biases.size / sizeof(moerun_bias);
    return bytes_check(&settings->biases, err);
}

static moec_status read_sampling(const cJSON *request, moerun_sampling *sampling, moec_error *err)
{
    MOEC_TRY(read_real(request, "temperature", &sampling->temperature, err));
    MOEC_TRY(read_real(request, "top_p", &sampling->top_p, err));
    MOEC_TRY(read_real(request, "min_p", &sampling->min_p, err));
    MOEC_TRY(read_real(request, "repetition_penalty", &sampling->repetition_penalty, err));
    MOEC_TRY(read_real(request, "frequency_penalty", &sampling->frequency_penalty, err));
    MOEC_TRY(read_real(request, "presence_penalty", &sampling->presence_penalty, err));
    /* Here 0 keeps only the likeliest token, while the library takes it as off. */
    if (json_member(request, "top_p") && sampling->top_p == 0)
        sampling->top_p = FLT_MIN;

    double top_k = sampling->top_k;
    MOEC_TRY(read_whole(request, "top_k", -1, &top_k, err));
    sampling->top_k = (int32_t)fmin(fmax(top_k, 0), INT32_MAX);

    double seed = NAN;
    MOEC_TRY(read_whole(request, "seed", -0x1p63, &seed, err));
    if (!isnan(seed)) {
        sampling->seeded = true;
        sampling->seed = seed < 0 ? (uint64_t)(int64_t)seed : (uint64_t)fmod(seed, 0x1p64);
    }
    return MOEC_OK;
}

static bool is_text(const cJSON *value, const char *text)
{
    return cJSON_IsString(value) && strcmp(value->valuestring, text) == 0;
}

static const char *unsupported_parameter(const cJSON *request)
{
    const cJSON *count = json_member(request, "n");
    const cJSON *fewest = json_member(request, "min_tokens");
    const cJSON *stop = json_member(request, "stop");
    const cJSON *format = json_member(request, "response_format");
    const cJSON *choice = json_member(request, "tool_choice");
    if (count && count->valuedouble != 1)
        return "n";
    if (fewest && fewest->valuedouble != 0)
        return "min_tokens";
    if (stop && !is_text(stop, "") && !(cJSON_IsArray(stop) && !stop->child))
        return "stop";
    if (format && !is_text(json_member(format, "type"), "text"))
        return "response_format";
    if (choice && !is_text(choice, "auto") && json_member(request, "tools"))
        return "tool_choice";
    return NULL;
}

moec_status openai_read_settings(const cJSON *request, openai_settings *settings, moec_error *err)
{
    if (!cJSON_IsObject(request))
        return moec_fail(err, MOEC_BAD_ARGUMENT, "a request must be a JSON object");
    const char *unsupported = unsupported_parameter(request);
    if (unsupported)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "this value of %s is not supported", unsupported);
    MOEC_TRY(read_sampling(request, &settings->sampling, err));
    MOEC_TRY(read_biases(request, settings, err));
    MOEC_TRY(read_switch(request, "logprobs", &settings->logprobs, err));
    MOEC_TRY(read_switch(request, "ignore_eos", &settings->ignore_stop_tokens, err));
    MOEC_TRY(read_switch(request, "return_token_ids", &settings->return_token_ids, err));

    double max_tokens = settings->max_tokens;
    double top_logprobs = 0;
    MOEC_TRY(read_whole(request, "max_tokens", 1, &max_tokens, err));
    MOEC_TRY(read_whole(request, "max_completion_tokens", 1, &max_tokens, err));
    MOEC_TRY(read_whole(request, "top_logprobs", 0, &top_logprobs, err));
    settings->max_tokens = (uint32_t)fmin(max_tokens, UINT32_MAX);
    settings->top_logprobs = settings->logprobs ? (uint32_t)fmin(top_logprobs, UINT32_MAX) : 0;
    return MOEC_OK;
}
