#include "compiler/hub/names.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "compiler/checkpoint/shard_index.h"
#include "compiler/hub/hub.h"

static const struct {
    known_model model;
    bool gated;
} known_models[] = {
    {{"gpt-oss-20b", "openai/gpt-oss-20b", 13761264768}},
    {{"gpt-oss-120b", "openai/gpt-oss-120b", 65248815744}},
    {{"smollm2-135m", "HuggingFaceTB/SmolLM2-135M-Instruct", 269030016}},
    {{"smollm2-360m", "HuggingFaceTB/SmolLM2-360M-Instruct", 723642240}},
    {{"smollm2-1.7b", "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3422752768}},
    {{"llama-3.2-1b", "meta-llama/Llama-3.2-1B-Instruct", 2471628800}, .gated = true},
    {{"llama-3.2-3b", "meta-llama/Llama-3.2-3B-Instruct", 6425499648}, .gated = true},
    {{"llama-3.1-8b", "meta-llama/Llama-3.1-8B-Instruct", 16060522496}, .gated = true},
    {{"llama-3.1-70b", "meta-llama/Llama-3.1-70B-Instruct", 141107412992}, .gated = true},
    {{"llama-3.3-70b", "meta-llama/Llama-3.3-70B-Instruct", 141107412992}, .gated = true},
    {{"qwen3-next-80b-a3b", "Qwen/Qwen3-Next-80B-A3B-Instruct"}},
    {{"qwen3-next-80b-a3b-fp8", "Qwen/Qwen3-Next-80B-A3B-Instruct-FP8"}},
    {{"qwen3.5-0.8b", "Qwen/Qwen3.5-0.8B"}},
    {{"qwen3.5-4b", "Qwen/Qwen3.5-4B"}},
    {{"qwen3.5-9b", "Qwen/Qwen3.5-9B"}},
    {{"qwen3.5-35b-a3b", "Qwen/Qwen3.5-35B-A3B"}},
    {{"qwen3.5-35b-a3b-fp8", "Qwen/Qwen3.5-35B-A3B-FP8"}},
    {{"qwen3.5-122b-a10b-fp8", "Qwen/Qwen3.5-122B-A10B-FP8"}},
    {{"qwen3.5-122b-a10b-nvfp4", "nvidia/Qwen3.5-122B-A10B-NVFP4"}},
    {{"qwen3.6-27b", "Qwen/Qwen3.6-27B"}},
    {{"qwen3.6-27b-fp8", "Qwen/Qwen3.6-27B-FP8"}},
    {{"qwen3.6-27b-nvfp4", "nvidia/Qwen3.6-27B-NVFP4"}},
    {{"qwen3.6-35b-a3b", "Qwen/Qwen3.6-35B-A3B"}},
    {{"qwen3.6-35b-a3b-fp8", "Qwen/Qwen3.6-35B-A3B-FP8"}},
    {{"qwen3.6-35b-a3b-nvfp4", "nvidia/Qwen3.6-35B-A3B-NVFP4"}},
    {{"nemotron-3-nano-30b-a3b", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"}},
    {{"nemotron-3-nano-30b-a3b-fp8", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-FP8"}},
    {{"nemotron-3-nano-30b-a3b-nvfp4", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4"}},
    {{"nemotron-3-super-120b-a12b-nvfp4", "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-NVFP4"}},
    {{"nemotron-3.5-lightning-30b-a3b-nvfp4",
      "nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4"}},
    {{"gemma-4-26b-a4b", "google/gemma-4-26B-A4B-it"}},
    {{"gemma-4-26b-a4b-nvfp4", "nvidia/Gemma-4-26B-A4B-NVFP4"}},
    {{"glm-4.7-flash", "zai-org/GLM-4.7-Flash"}},
    {{"deepseek-r1", "deepseek-ai/DeepSeek-R1"}},
    {{"deepseek-v3.2", "deepseek-ai/DeepSeek-V3.2"}},
    {{"deepseek-v4-flash", "deepseek-ai/DeepSeek-V4-Flash"}},
    {{"glm-5.3-flash", "zai-org/GLM-5.3-Flash"}},
    {{"qwen3.8-flash-next", "Qwen/Qwen3.8-Flash-Next"}},
    {{"minimax-m3", "MiniMaxAI/MiniMax-M3"}},
    {{"kimi-k2.5", "moonshotai/Kimi-K2.5"}},
    {{"minimax-m2.7", "MiniMaxAI/MiniMax-M2.7"}},
};

const known_model *known_model_within(uint64_t weight_bytes)
{
    const known_model *largest = NULL;
    for (size_t i = 0; i < MOEC_COUNT(known_models); i++) {
        const known_model *model = &known_models[i].model;
        if (!known_models[i].gated && model->weight_bytes > 0 &&
            model->weight_bytes <= weight_bytes &&
            (!largest || model->weight_bytes > largest->weight_bytes))
            largest = model;
    }
    return largest;
}

/* Takes "smollm2-135m", and also the id without its owner: "SmolLM2-135M-Instruct". */
static const char *expand_short_name(const char *name)
{
    for (size_t i = 0; i < MOEC_COUNT(known_models); i++) {
        const known_model *model = &known_models[i].model;
        if (strcasecmp(name, model->short_name) == 0 ||
            strcasecmp(name, strchr(model->hub_id, '/') + 1) == 0)
            return model->hub_id;
    }
    return NULL;
}

static size_t word_length(const char *text)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    return text[0] == '.' || text[0] == '-' ? 0 : strspn(text, allowed);
}

/* "--" would be ambiguous in the cache, where it stands for the slash. */
static bool is_hub_id(const char *id)
{
    size_t owner_length = word_length(id);
    if (owner_length == 0 || id[owner_length] != '/' || strstr(id, "--") || strstr(id, ".."))
        return false;
    const char *model = id + owner_length + 1;
    return *model && model[word_length(model)] == '\0';
}

static moec_status fail_unknown_name(const char *name, moec_arena *arena, moec_error *err)
{
    if (strstr(name, "://"))
        return moec_fail(err, MOEC_NOT_FOUND, "%s: give the model as org/name, not as a URL", name);
    if (strchr(name, '/'))
        return moec_fail(err, MOEC_NOT_FOUND, "%s: no such folder, and not of the form org/name",
                         name);
    const char *list = known_models[0].model.short_name;
    for (size_t i = 1; list && i < MOEC_COUNT(known_models); i++)
        list = arena_format(arena, "%s, %s", list, known_models[i].model.short_name);
    if (!list)
        return moec_out_of_memory(err);
    return moec_fail(err, MOEC_NOT_FOUND, "\"%s\" is not a folder, org/name or a short name (%s)",
                     name, list);
}

moec_status hub_parse_name(const char *name, moec_arena *arena, const char **out_id,
                           const char **out_revision, moec_error *err)
{
    size_t length = strcspn(name, "@");
    const char *given = arena_copy(arena, name, length);
    *out_revision = arena_format(arena, "%s", name[length] ? name + length + 1 : "main");
    if (!given || !*out_revision)
        return moec_out_of_memory(err);
    const char *expanded = expand_short_name(given);
    *out_id = expanded ? expanded : given;
    if (!expanded && access(name, F_OK) == 0)
        return moec_fail(err, MOEC_BAD_INPUT,
                         "%s is a file: give the folder that holds config.json and the weights",
                         name);
    if (!is_hub_id(*out_id))
        return fail_unknown_name(name, arena, err);
    if (!path_stays_inside(*out_revision))
        return moec_fail(err, MOEC_NOT_FOUND, "%s: \"%s\" is no branch, tag or commit", *out_id,
                         *out_revision);
    return MOEC_OK;
}
