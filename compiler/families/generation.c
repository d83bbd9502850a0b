#include "compiler/families/generation.h"

#include <limits.h>
#include <math.h>

#include "compiler/checkpoint/config.h"

/* Early gpt-oss checkpoints do not list <|call|>, and would run on past a tool call. */
static const char *const HARMONY_STOPS[] = {"<|return|>", "<|call|>"};

/* Settings of transformers' generate that have no counterpart, with the value that means "off". */
static const struct {
    const char *key;
    double off;
} unfollowed_settings[] = {
    {"num_beams", 1},       {"typical_p", 1},      {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},      {"penalty_alpha", 0},  {"no_repeat_ngram_size", 0},
    {"min_length", 0},      {"min_new_tokens", 0}, {"bad_words_ids", 0},
    {"suppress_tokens", 0}, {"sequence_bias", 0},  {"begin_suppress_tokens", 0},
    {"stop_strings", 0},    {"guidance_scale", 1},
};

/* An id outside the vocabulary is never sampled, so it needs no place. */
static void add_stop_token(config_view config, double id, plan_model *model)
{
    if (id < 0 || id >= model->vocabulary)
        return;
    for (uint32_t i = 0; i < model->stop_token_count; i++)
        if (model->stop_tokens[i] == (int32_t)id)
            return;
    if (model->stop_token_count == PLAN_MAX_STOP_TOKENS)
        config_refuse(config, "eos_token_id", MOEC_UNSUPPORTED,
                      "a plan holds at most %d stop tokens, the tokenizer's included",
                      PLAN_MAX_STOP_TOKENS);
    else
        model->stop_tokens[model->stop_token_count++] = (int32_t)id;
}

static void add_listed_stop_token(config_view config, const cJSON *id, plan_model *model)
{
    if (cJSON_IsNumber(id) && id->valuedouble == floor(id->valuedouble))
        add_stop_token(config, id->valuedouble, model);
    else
        config_refuse(config, "eos_token_id", MOEC_BAD_INPUT,
                      "it must be a token id or a list of them");
}

static void read_stop_tokens(config_view config, plan_model *model)
{
    const cJSON *listed = config_value(config, "eos_token_id");
    if (!listed)
        return;
    if (!cJSON_IsArray(listed)) {
        add_listed_stop_token(config, listed, model);
        return;
    }
    for (const cJSON *id = listed->child; id; id = id->next)
        add_listed_stop_token(config, id, model);
}

static const char *end_token_spelling(const cJSON *settings)
{
    const cJSON *token = json_member(settings, "eos_token");
    return cJSON_GetStringValue(cJSON_IsObject(token) ? json_member(token, "content") : token);
}

static void add_tokenizer_stops(config_view config, const tokenizer *tokens, const char *end_token,
                                plan_model *model)
{
    for (size_t i = 0; i < MOEC_COUNT(HARMONY_STOPS); i++)
        add_stop_token(config, tokenizer_find_added(tokens, HARMONY_STOPS[i]), model);
    if (end_token)
        add_stop_token(config, tokenizer_find_added(tokens, end_token), model);
}

static void read_sampling(config_view config, plan_model *model, moec_bytes *out_notices)
{
    float temperature = (float)config_number(config, "temperature", 1, 0, 100);
    int top_k = config_integer(config, "top_k", 0, -1, INT_MAX);
    model->temperature = config_flag(config, "do_sample", false) ? temperature : 0;
    model->top_k = top_k > 0 ? top_k : 0;
    /* A top_p of 0 keeps the likeliest token alone, as any tiny one does. */
    model->top_p = fmaxf((float)config_number(config, "top_p", 1, 0, 1), 1e-9F);
    model->min_p = (float)config_number(config, "min_p", 0, 0, 1);
    model->repetition_penalty = (float)config_number(config, "repetition_penalty", 1, 0.01, 100);
    for (size_t i = 0; i < MOEC_COUNT(unfollowed_settings); i++) {
        const cJSON *value = config_value(config, unfollowed_settings[i].key);
        if (value && cJSON_GetNumberValue(value) != unfollowed_settings[i].off)
            bytes_format(out_notices, "%s: %s is not followed\n", config.file, value->string);
    }
}

moec_status generation_read(const char *folder, const tokenizer *tokens, plan_model *model,
                            moec_bytes *out_notices, moec_error *err)
{
    enum {
        GENERATION,
        CONFIG,
        TOKENIZER,
        SPECIAL_TOKENS,
        FILES
    };
    static const char *const names[FILES] = {"generation_config.json", "config.json",
                                             "tokenizer_config.json", "special_tokens_map.json"};
    cJSON *roots[FILES] = {0};
    config_reader reader = {.err = err};
    for (int i = 0; i < FILES && reader.status == MOEC_OK; i++)
        reader.status = config_read_optional(folder, names[i], &roots[i], err);
    config_view generation = {&reader, roots[GENERATION], names[GENERATION]};
    config_view config = {&reader, roots[CONFIG], names[CONFIG]};

    read_sampling(generation.object ? generation : config, model, out_notices);
    config_view stops = config_value(generation, "eos_token_id") ? generation : config;
    if (!config_value(stops, "eos_token_id"))
        stops = config_section(config, "text_config");
    model->stop_token_count = 0;
    read_stop_tokens(stops, model);
    const char *end_token = end_token_spelling(roots[TOKENIZER]);
    if (!end_token)
        end_token = end_token_spelling(roots[SPECIAL_TOKENS]);
    if (tokens)
        add_tokenizer_stops(stops, tokens, end_token, model);

    config_reader_free(&reader);
    for (int i = 0; i < FILES; i++)
        cJSON_Delete(roots[i]);
    return reader.status;
}
