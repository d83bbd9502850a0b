/* Decides which commit a name means and which of its files to fetch. */
#include "compiler/hub/hub.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "compiler/checkpoint/shard_index.h"
#include "compiler/hub/download.h"
#include "compiler/hub/names.h"

#define CONFIG_NAME "config.json"
#define TOKENIZER_NAME "tokenizer.json"

enum {
    /* A machine without a network should hear so at once. */
    FIRST_CONTACT_ATTEMPTS = 3,
    HTTP_NOT_FOUND = 404,
};

/* A model may lack any of these. */
static const char *const small_files[] = {
    "generation_config.json",  "hf_quant_config.json",
    "quantize_config.json",    "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja",
    "chat_template.json",      "additional_chat_templates/tool_use.jinja",
    SHARD_INDEX_NAME,
};

/* These are read only where there is no tokenizer.json. */
static const char *const older_tokenizer_files[] = {"vocab.json", "merges.txt", "added_tokens.json",
                                                    "tiktoken.model"};

struct hub_model {
    moec_arena arena;
    const char *name;
    const char *folder;
    bool is_local; /* A folder was given: the fields below are unused. */
    hub_options options;
    hub_settings settings;
    model_cache cache;
    stop_signal stop;
    http_client client;
    const char *why_offline; /* NULL while the Hub may be asked. */
    download_list weights;   /* Those that the snapshot lacked. */
};

static moec_status open_folder(hub_model *model, const char *path, moec_error *err)
{
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    model->is_local = true;
    model->folder = arena_copy(&model->arena, path, length);
    if (!model->folder)
        return moec_out_of_memory(err);
    model->name = basename(model->folder);
    char resolved[PATH_MAX];
    if (!path_stays_inside(model->name) && realpath(path, resolved))
        model->name = arena_format(&model->arena, "%s", basename(resolved));
    return model->name ? MOEC_OK : moec_out_of_memory(err);
}

/* Adds a file to the list, unless the snapshot has it or the commit does not. */
static moec_status list_file(hub_model *model, const char *name, download_list *list,
                             bool *out_exists, moec_error *err)
{
    *out_exists = cache_has(&model->cache, name);
    if (*out_exists || model->why_offline || cache_knows_absent(&model->cache, name))
        return MOEC_OK;
    http_request request = {model->name, model->cache.commit,
                            arena_copy(&model->arena, name, strlen(name))};
    if (!request.file)
        return moec_out_of_memory(err);
    http_reply reply;
    moec_status status = remote_describe(&model->client, &request, MAX_ATTEMPTS,
                                         &list->files[list->file_count], &reply, err);
    if (status == MOEC_NOT_FOUND && reply.code == HTTP_NOT_FOUND) {
        /* A mirror's bare 404 may only mean that it has not copied the file yet. */
        if (strcmp(reply.error_code, "EntryNotFound") == 0)
            cache_record_absent(&model->cache, name);
        return MOEC_OK;
    }
    MOEC_TRY(status);
    *out_exists = true;
    list->file_count++;
    return MOEC_OK;
}

static moec_status fetch_small_files(hub_model *model, const remote_file *config, moec_error *err)
{
    remote_file files[2 + MOEC_COUNT(small_files) + MOEC_COUNT(older_tokenizer_files)] = {*config};
    download_list list = {model->name, "the config and tokenizer", &model->cache, files,
                          .file_count = cache_has(&model->cache, CONFIG_NAME) ? 0 : 1};
    bool exists = false;
    for (size_t i = 0; i < MOEC_COUNT(small_files); i++)
        MOEC_TRY(list_file(model, small_files[i], &list, &exists, err));
    bool has_tokenizer = false;
    MOEC_TRY(list_file(model, TOKENIZER_NAME, &list, &has_tokenizer, err));
    for (size_t i = 0; !has_tokenizer && i < MOEC_COUNT(older_tokenizer_files); i++)
        MOEC_TRY(list_file(model, older_tokenizer_files[i], &list, &exists, err));
    return download_all(&list, &model->settings, &model->options, err);
}

static moec_status find_snapshot(hub_model *model, const char *revision, moec_error *err)
{
    bool cached =
        cache_find_commit(&model->cache, revision) && cache_has(&model->cache, CONFIG_NAME);
    if (model->settings.offline) {
        model->why_offline = "HF_HUB_OFFLINE is set";
        return cached ? MOEC_OK
                      : moec_fail(err, MOEC_NOT_FOUND, "%s@%s is not in the cache at %s, and %s",
                                  model->name, revision, model->settings.cache_root,
                                  model->why_offline);
    }
    http_request request = {model->name, revision, CONFIG_NAME};
    remote_file config;
    http_reply reply;
    moec_status status = remote_describe(&model->client, &request,
                                         cached ? 1 : FIRST_CONTACT_ATTEMPTS, &config, &reply, err);
    if (status == MOEC_OK) {
        memcpy(model->cache.commit, config.commit, sizeof config.commit);
        MOEC_TRY(fetch_small_files(model, &config, err));
        /* Only now, so that the ref never leads to a snapshot that lacks its tokenizer. */
        cache_record_commit(&model->cache, revision);
        return MOEC_OK;
    }
    if (!cached || (status != MOEC_IO && status != MOEC_NOT_FOUND))
        return status;
    if (model->options.progress)
        fprintf(model->options.progress, "Using the cached copy: %s\n", err->message);
    model->why_offline = arena_format(&model->arena, "%s", err->message);
    return model->why_offline ? MOEC_OK : moec_out_of_memory(err);
}

static moec_status open_by_name(hub_model *model, const char *name, moec_error *err)
{
    const char *revision = NULL;
    MOEC_TRY(hub_parse_name(name, &model->arena, &model->name, &revision, err));
    MOEC_TRY(hub_settings_read(&model->arena, &model->settings, err));
    MOEC_TRY(
        cache_locate(model->settings.cache_root, model->name, &model->arena, &model->cache, err));
    model->stop.interrupted = model->options.interrupted;
    model->client = (http_client){&model->settings, &model->stop, model->options.progress};
    MOEC_TRY(find_snapshot(model, revision, err));
    cache_path inside = cache_file_path(&model->cache, "");
    model->folder = arena_copy(&model->arena, inside.text, strlen(inside.text) - strlen("/"));
    return model->folder ? MOEC_OK : moec_out_of_memory(err);
}

moec_status hub_open(const char *name, const hub_options *options, hub_model **out_model,
                     moec_error *err)
{
    *out_model = NULL;
    hub_model *model = calloc(1, sizeof *model);
    if (!model)
        return moec_out_of_memory(err);
    if (options)
        model->options = *options;
    struct stat facts;
    bool is_folder = stat(name, &facts) == 0 && S_ISDIR(facts.st_mode);
    moec_status status = is_folder ? open_folder(model, name, err) : open_by_name(model, name, err);
    if (status == MOEC_OK)
        *out_model = model;
    else
        hub_close(model);
    return status;
}

void hub_close(hub_model *model)
{
    if (!model)
        return;
    http_client_close(&model->client);
    arena_free(&model->arena);
    free(model);
}

const char *hub_folder(const hub_model *model)
{
    return model->folder;
}

const char *hub_name(const hub_model *model)
{
    return model->name;
}

static moec_status start_weight_list(hub_model *model, size_t capacity, moec_error *err)
{
    model->weights = (download_list){model->name, "the weights", &model->cache,
                                     arena_allocate(&model->arena, capacity * sizeof(remote_file))};
    return model->weights.files ? MOEC_OK : moec_out_of_memory(err);
}

static moec_status fail_not_cached(const hub_model *model, const char *what, moec_error *err)
{
    return moec_fail(err, MOEC_NOT_FOUND, "%s: the cache lacks %s, and %s", model->name, what,
                     model->why_offline);
}

/* A family may accept names with another prefix than it gives random weights. */
static bool has_rehearsed_names(const shard_index *index, const checkpoint *rehearsal)
{
    for (const cJSON *entry = shard_index_entries(index); entry; entry = entry->next) {
        if (strstr(entry->string, "layers.0.") && checkpoint_may_need(rehearsal, entry->string))
            return true;
    }
    return false;
}

static moec_status list_shards(hub_model *model, const shard_index *index,
                               const checkpoint *rehearsal, moec_error *err)
{
    MOEC_TRY(start_weight_list(model, index->file_count, err));
    bool *is_needed = arena_allocate(&model->arena, index->file_count * sizeof *is_needed);
    if (!is_needed)
        return moec_out_of_memory(err);
    bool takes_all = !rehearsal || !has_rehearsed_names(index, rehearsal);
    for (const cJSON *entry = shard_index_entries(index); entry; entry = entry->next) {
        bool *own = &is_needed[shard_index_place_of(index, entry)];
        *own = *own || takes_all || checkpoint_may_need(rehearsal, entry->string);
    }
    for (size_t i = 0; i < index->file_count; i++) {
        if (!is_needed[i])
            continue;
        bool exists = false;
        MOEC_TRY(list_file(model, index->files[i], &model->weights, &exists, err));
        if (!exists && model->why_offline)
            return fail_not_cached(model, index->files[i], err);
        if (!exists)
            return moec_fail(err, MOEC_NOT_FOUND, "%s has no %s, though its index names that shard",
                             model->name, index->files[i]);
    }
    return MOEC_OK;
}

/* Only what checkpoint_open will read: repositories hold second copies in other formats. */
static moec_status list_weights(hub_model *model, const checkpoint *rehearsal, moec_error *err)
{
    bool single = false;
    MOEC_TRY(start_weight_list(model, 1, err));
    MOEC_TRY(list_file(model, SINGLE_WEIGHTS_NAME, &model->weights, &single, err));
    if (single)
        return MOEC_OK;
    if (!cache_has(&model->cache, SHARD_INDEX_NAME)) {
        if (model->why_offline)
            return fail_not_cached(model, "the weights", err);
        return moec_fail(err, MOEC_NOT_FOUND,
                         "%s has no %s or %s; moec does not read .bin or GGUF weights", model->name,
                         SINGLE_WEIGHTS_NAME, SHARD_INDEX_NAME);
    }
    shard_index index;
    moec_status status =
        shard_index_read(cache_file_path(&model->cache, SHARD_INDEX_NAME).text, &index, err);
    if (status == MOEC_OK)
        status = list_shards(model, &index, rehearsal, err);
    shard_index_free(&index);
    return status;
}

moec_status hub_list_weights(hub_model *model, const checkpoint *rehearsal, uint64_t *out_bytes,
                             moec_error *err)
{
    *out_bytes = 0;
    if (model->is_local)
        return MOEC_OK;
    MOEC_TRY(list_weights(model, rehearsal, err));
    *out_bytes = download_missing_bytes(&model->weights);
    return MOEC_OK;
}

moec_status hub_fetch_weights(hub_model *model, moec_error *err)
{
    if (model->is_local)
        return MOEC_OK;
    return download_all(&model->weights, &model->settings, &model->options, err);
}
