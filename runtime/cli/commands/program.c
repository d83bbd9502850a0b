#include "runtime/cli/commands/program.h"

#include <errno.h>
#include <float.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/allocation.h"
#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/cli/commands/model.h"
#include "runtime/grammar/schema/schema_file.h"

moec_status program_check(const program *self, moerun_status status, moec_error *err)
{
    if (status == MOERUN_OK)
        return MOEC_OK;
    return moec_fail(err, status, "%s", self->library_error.message);
}

static moec_status read_template(const char *path, moec_bytes *out_source, moec_error *err)
{
    MOEC_TRY(read_path(path, out_source, err));
    if (out_source->size == 0 || strlen(out_source->data) < out_source->size)
        return moec_fail(err, MOEC_BAD_INPUT, "%s is no chat template: it is %s", path,
                         out_source->size == 0 ? "empty" : "not text in UTF-8");
    return check_utf8(path, out_source->data, out_source->size, err);
}

/* `own_template` may be NULL. */
static moec_status shape_chats(program *self, const char *own_template, moec_error *err)
{
    const cli_options *options = &self->options;
    moerun_chat_options wishes = {
        .size = sizeof wishes,
        .chat_template = own_template,
        .variables = options->template_variables,
        .reasoning_effort = options->reasoning_effort,
        .literal_template = options->literal_template,
    };
    return program_check(self, moerun_set_chat_options(self->plan, &wishes, &self->library_error),
                         err);
}

static moec_status open_plan(program *self, moec_error *err)
{
    cli_options *options = &self->options;
    if (names_model(options->plan)) {
        MOEC_TRY(model_find_plan(options->plan, &self->cached_plan, err));
        options->plan = self->cached_plan.data;
        options->sizing.host_memory.value = option_or(options->sizing.host_memory, UINT64_MAX);
    }
    MOEC_TRY(
        program_check(self, moerun_open(options->plan, &self->plan, &self->library_error), err));
    self->info = moerun_describe_plan(self->plan);
    return MOEC_OK;
}

moec_status program_open(program *self, moec_error *err)
{
    const cli_options *options = &self->options;
    moec_bytes source = {0};
    /* The file is read first, since opening a model may mean compiling it. */
    moec_status status =
        options->chat_template ? read_template(options->chat_template, &source, err) : MOEC_OK;
    if (status == MOEC_OK)
        status = open_plan(self, err);
    if (status == MOEC_OK && options_shape_chats(options))
        status = shape_chats(self, source.data, err);
    bytes_free(&source);
    return status;
}

moerun_load_options program_wishes(program *self, uint32_t context, uint32_t sequences)
{
    const cli_options *options = &self->options;
    self->loading = progress_bar_start();
    self->processes.has_begun = true;
    return (moerun_load_options){
        .size = sizeof(moerun_load_options),
        .context = (uint32_t)option_or(options->sizing.context, context),
        .max_sequences = (uint32_t)option_or(options->sizing.max_sequences, sequences),
        .max_step_tokens = (uint32_t)options->sizing.max_step_tokens.value,
        .device = (int32_t)MOEC_MIN(options->device.value + self->processes.local_rank, INT32_MAX),
        .threads = (int32_t)options->threads.value,
        .memory = options->sizing.memory.value,
        .memory_fraction = options->sizing.memory_fraction,
        .cache_tokens = options->sizing.cache_tokens.value,
        .progress = progress_bar_update,
        .progress_context = &self->loading,
        .for_scoring = options->command == COMMAND_SCORE,
        .no_prefix_cache = options->sizing.no_prefix_cache,
        .no_dependent_launch = options->no_dependent_launch,
        .rank_sockets = self->processes.sockets,
        .rank_socket_count = self->info->ranks - 1,
        .no_sketch = options->sizing.no_sketch,
        .draft = options->draft,
        .draft_tokens = (uint32_t)options->sizing.draft_tokens.value,
        .host_memory = options->sizing.host_memory.value,
        .expert_slots = (uint32_t)options->sizing.expert_slots.value,
        .on_rank_failure = rank_processes_on_failure,
        .rank_failure_context = &self->processes,
    };
}

moec_status program_follow(program *self, moec_error *err)
{
    moerun_load_options wishes = program_wishes(self, 0, 0);
    moerun_status status =
        moerun_follow(self->plan, self->processes.sockets[0], &wishes, &self->library_error);
    return program_check(self, status, err);
}

static void report_hosting(const moerun_engine_info *loaded)
{
    if (loaded->expert_slots > 0)
        fprintf(stderr,
                "moerun: experts lie in %s of the host's memory, and the GPU caches %u of them\n",
                size_in_words(loaded->host_bytes).text, loaded->expert_slots);
    else if (loaded->host_bytes > 0)
        fputs("moerun: the embedding lies in the host's memory, to make room\n", stderr);
}

moec_status program_load(program *self, uint32_t context, uint32_t sequences, moec_error *err)
{
    moerun_load_options wishes = program_wishes(self, context, sequences);
    moerun_status status = moerun_load(self->plan, &wishes, &self->engine, &self->library_error);
    progress_bar_finish(&self->loading);
    MOEC_TRY(program_check(self, status, err));
    report_hosting(moerun_describe_engine(self->engine));
    uint32_t loaded = moerun_describe_engine(self->engine)->context;
    if (wishes.context == 0 && loaded < self->info->max_context)
        fprintf(stderr, "moerun: the context is reduced from %u to %u tokens, to fit in memory\n",
                self->info->max_context, loaded);
    if (wishes.draft == MOERUN_DRAFT_AUTO && !wishes.for_scoring && self->info->draft &&
        !moerun_describe_engine(self->engine)->draft)
        fputs("moerun: the draft model is left out, to fit in memory\n", stderr);
    return MOEC_OK;
}

moec_status program_prepare_schemas(program *self, moec_error *err)
{
    const cli_options *options = &self->options;
    if (options->json_schema || options->command == COMMAND_SERVE ||
        options->command == COMMAND_BATCH)
        MOEC_TRY(vocabulary_open(&self->vocabulary, self->plan, err));
    if (!options->json_schema)
        return MOEC_OK;
    moec_bytes text = {0};
    reply_wishes wishes = {.is_chat = !options->raw};
    moec_status status = read_path(options->json_schema, &text, err);
    if (status == MOEC_OK)
        status = check_utf8(options->json_schema, bytes_text(&text), text.size, err);
    if (status == MOEC_OK) {
        status = schema_file_add(&self->layout.grammar, bytes_text(&text), text.size,
                                 &wishes.answer, err);
        if (status != MOEC_OK)
            moec_error_prefix(err, "%s", options->json_schema);
    }
    bytes_free(&text);
    MOEC_TRY(status);
    return layout_build(&self->layout, &self->vocabulary, &wishes, err);
}

void program_unload(program *self)
{
    moerun_unload(self->engine);
    self->engine = NULL;
}

moerun_sampling program_sampling(const program *self)
{
    const cli_options *options = &self->options;
    moerun_sampling sampling = {.size = sizeof sampling};
    moerun_default_sampling(self->plan, &sampling);
    /* Asking for a cut is asking to sample, also where the checkpoint is greedy. */
    bool cuts = options->top_k.given || options->top_p.given || options->min_p.given;
    if (cuts && sampling.temperature == 0)
        sampling.temperature = 1;
    if (options->temperature.given)
        sampling.temperature = options->temperature.value;
    if (options->top_k.given)
        sampling.top_k = (int32_t)options->top_k.value;
    if (options->top_p.given)
        sampling.top_p = MOEC_MAX(options->top_p.value, FLT_MIN);
    if (options->min_p.given)
        sampling.min_p = options->min_p.value;
    sampling.seeded = options->seed.given;
    sampling.seed = options->seed.value;
    return sampling;
}

openai_service program_service(program *self)
{
    return (openai_service){
        .plan = self->plan,
        .engine = self->engine,
        .vocabulary = &self->vocabulary,
        .schemas = &self->schemas,
        .model_name = self->options.model_name ? self->options.model_name : self->info->name,
        .sampling = program_sampling(self),
        .max_tokens = (uint32_t)self->options.max_tokens.value,
    };
}

moec_status read_stream(FILE *stream, const char *name, moec_bytes *out_content, moec_error *err)
{
    char block[16384];
    while (!feof(stream) && !out_content->failed) {
        bytes_append(out_content, block, fread(block, 1, sizeof block, stream));
        if (ferror(stream))
            return moec_fail(err, MOEC_IO, "%s: %s", name, strerror(errno));
    }
    return bytes_check(out_content, err);
}

moec_status read_path(const char *path, moec_bytes *out_content, moec_error *err)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return moec_fail(err, MOEC_IO, "%s: %s", path, strerror(errno));
    moec_status status = read_stream(stream, path, out_content, err);
    fclose(stream);
    return status;
}

moec_status check_utf8(const char *name, const char *text, size_t size, moec_error *err)
{
    size_t valid = valid_text_size(text, size);
    if (valid == size)
        return MOEC_OK;
    return moec_fail(err, MOEC_BAD_INPUT, "%s is not valid UTF-8: byte 0x%02X at offset %zu", name,
                     (uint8_t)text[valid], valid);
}

void drop_byte_order_mark(moec_bytes *text)
{
    static const char MARK[] = "\xEF\xBB\xBF";
    size_t length = strlen(MARK);
    if (strncmp(bytes_text(text), MARK, length) != 0)
        return;
    memmove(text->data, text->data + length, text->size - length);
    bytes_truncate(text, text->size - length);
}

void print_model_text(FILE *stream, const char *text, size_t size)
{
    if (!isatty(fileno(stream))) {
        fwrite(text, 1, size, stream);
        return;
    }
    for (const uint8_t *at = (const uint8_t *)text, *end = at + size; at < end; at++) {
        /* U+0080 to U+009F are controls too, and UTF-8 writes them as C2 and their own number. */
        bool is_high_control = at[0] == 0xC2 && at + 1 < end && at[1] <= 0x9F;
        at += is_high_control;
        if (*at == '\r')
            continue;
        if (is_high_control || *at == 0x7F || (*at < ' ' && *at != '\n' && *at != '\t'))
            fprintf(stream, "\\u%04x", *at);
        else
            fputc(*at, stream);
    }
}

moec_status print_json(cJSON *root, moec_error *err)
{
    moec_bytes text = {.failed = root == NULL || allocation_failures() > 0};
    if (root)
        json_print(root, &text);
    cJSON_Delete(root);
    moec_status status = bytes_check(&text, err);
    if (status == MOEC_OK)
        print_model_text(stdout, text.data, text.size);
    if (status == MOEC_OK && (puts("") == EOF || ferror(stdout) || fflush(stdout) != 0))
        status = moec_fail(err, MOEC_IO, "standard output: %s", strerror(errno));
    bytes_free(&text);
    return status;
}
