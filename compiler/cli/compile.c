/* moec compile. Whatever can fail quickly comes before the download and the weights. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/answers/answers.h"
#include "compiler/cli/autotune.h"
#include "compiler/cli/choices.h"
#include "compiler/cli/commands.h"
#include "compiler/cli/draft_files.h"
#include "compiler/cli/preflight.h"
#include "compiler/cli/report.h"
#include "compiler/families/generation.h"
#include "compiler/families/model.h"
#include "compiler/hub/hub.h"
#include "compiler/tokenizer/chat_settings.h"
#include "compiler/tokenizer/tables.h"
#include "compiler/tuning/tuning_file.h"
#include "compiler/writer/writer.h"
#include "passes/pipeline.h"
#include "runtime/base/file.h"
#include "runtime/base/numbers.h"
#include "runtime/base/units.h"
#include "runtime/chat/chat.h"

typedef struct {
    const compile_options *options;
    const atomic_bool *interrupted;
    output_file output;
    target_machine machine;
    moec_tuning tuning;
    hub_model *source;
    checkpoint *weights;
    draft_files draft;
    nvrtc_library *nvrtc;
    moec_module module;
    moec_module reference; /* Its first layers, for the CPU. */
    model_facts facts;
    moec_bytes model_warnings;
    moec_bytes text_warnings;
    moec_bytes tokenizer_tables;
    moec_bytes chat_settings;
    moec_bytes choices;
    moec_bytes answers;
    plan_model defaults; /* Only its stop tokens and sampling. */
} compilation;

static moec_status check_interruption(const compilation *job, moec_error *err)
{
    return atomic_load(job->interrupted) ? moec_fail(err, MOEC_INTERRUPTED, "interrupted")
                                         : MOEC_OK;
}

static void drop_model(compilation *job)
{
    module_free(&job->reference);
    module_free(&job->module);
    checkpoint_close(job->weights);
    job->weights = NULL;
    bytes_free(&job->model_warnings);
}

static moec_status build_graph(compilation *job, bool random_weights, moec_error *err)
{
    drop_model(job);
    const char *folder = hub_folder(job->source);
    MOEC_TRY(random_weights ? checkpoint_open_random(&job->weights, err)
                            : checkpoint_open(folder, &job->weights, err));
    model_request request = model_request_for(job->options, folder, job->weights);
    request.draft.target_name = hub_name(job->source);
    MOEC_TRY(draft_files_open(&job->draft, random_weights, &request.draft, err));
    return model_build(&request, &job->module.graph, &job->facts, &job->model_warnings, err);
}

static moec_status run_passes(compilation *job, const char *dump_folder, moec_error *err)
{
    moec_module *module = &job->module;
    module->options = job->options->module;
    module->options.target = &job->machine.target;
    module->options.tuning = &job->tuning;
    module->options.max_context = job->facts.max_context;
    module->options.dump_folder = dump_folder;
    module->model = job->defaults;
    module->model.max_context = (uint32_t)job->facts.max_context;
    module->model.random_weights =
        checkpoint_is_random(job->weights) ? PLAN_WEIGHTS_DRIFTING : PLAN_WEIGHTS_REAL;
    if (dump_folder)
        MOEC_TRY(file_make_folders(dump_folder, err));
    MOEC_TRY(answers_prepare(module, &job->reference, err));
    MOEC_TRY(module_compile(module, err));
    return check_interruption(job, err);
}

static moec_status read_chat_template(compilation *job, moec_error *err)
{
    moec_status status =
        chat_settings_build(hub_folder(job->source), job->facts.family, &job->chat_settings, err);
    if (status == MOEC_NOT_FOUND)
        bytes_append_text(&job->text_warnings,
                          "there is no chat template, so the plan only continues raw text\n");
    else if (status == MOEC_UNSUPPORTED)
        bytes_format(&job->text_warnings, "%s; the plan only continues raw text\n", err->message);
    else
        return status;
    bytes_free(&job->chat_settings);
    return MOEC_OK;
}

static moec_status check_call_syntax(compilation *job, const tokenizer *tokens, moec_error *err)
{
    const moec_bytes *settings = &job->chat_settings;
    if (settings->size == 0)
        return MOEC_OK;
    chat_format *format = NULL;
    MOEC_TRY(chat_format_open(settings->data, settings->size, NULL, tokens, &format, err));
    if (chat_shows_tools(format) && !chat_call_syntax(format))
        bytes_append_text(&job->text_warnings,
                          "the chat template writes tool calls in no known way, so they will come "
                          "back as text, and cannot be forced\n");
    chat_format_close(format);
    return MOEC_OK;
}

static moec_status read_text_settings(compilation *job, moec_error *err)
{
    const char *folder = hub_folder(job->source);
    moec_bytes *tables = &job->tokenizer_tables;
    moec_bytes *warnings = &job->text_warnings;
    job->defaults.vocabulary = (uint32_t)job->facts.vocabulary;
    int32_t id_limit = 0;
    moec_status status = tokenizer_build_tables(folder, tables, &id_limit, err);
    if (status == MOEC_NOT_FOUND) {
        bytes_append_text(warnings, "there is no tokenizer.json, so the plan takes ids only\n");
        return generation_read(folder, NULL, &job->defaults, warnings, err);
    }
    MOEC_TRY(status);
    if (id_limit > job->facts.vocabulary)
        bytes_format(warnings,
                     "the tokenizer has ids up to %d, but vocab_size is %d: a prompt with one of "
                     "the higher ids cannot run\n",
                     id_limit - 1, job->facts.vocabulary);
    MOEC_TRY(read_chat_template(job, err));
    tokenizer *tokens = NULL;
    MOEC_TRY(tokenizer_open(tables->data, tables->size, &tokens, err));
    status = generation_read(folder, tokens, &job->defaults, warnings, err);
    if (status == MOEC_OK)
        status = check_call_syntax(job, tokens, err);
    tokenizer_close(tokens);
    return status;
}

static moec_status check_room(const compilation *job, uint64_t download_bytes, moec_error *err)
{
    preflight_request request = {.name = hub_name(job->source),
                                 .module = &job->module,
                                 .machine = &job->machine,
                                 .plan_folder = job->output.folder,
                                 .cache_folder = hub_folder(job->source),
                                 .download_bytes = download_bytes,
                                 .is_for_cache = job->options->is_for_cache};
    return preflight_check(&request, err);
}

static moec_status open_nvrtc(compilation *job, moec_error *err)
{
    if (job->nvrtc)
        return MOEC_OK;
    return machine_open_nvrtc(&job->machine, job->options->nvrtc_path, &job->nvrtc, err);
}

/* The graph has random weights here, which give the real ones' sizes from the config alone. */
static moec_status fetch_weights(compilation *job, moec_error *err)
{
    uint64_t download_bytes = 0;
    MOEC_TRY(hub_list_weights(job->source, job->weights, &download_bytes, err));
    MOEC_TRY(draft_files_list(&job->draft, &download_bytes, err));
    if (download_bytes > 0) {
        MOEC_TRY(run_passes(job, NULL, err));
        MOEC_TRY(check_room(job, download_bytes, err));
        MOEC_TRY(open_nvrtc(job, err));
    }
    MOEC_TRY(draft_files_fetch(&job->draft, err));
    return hub_fetch_weights(job->source, err);
}

/* Ranks have mostly the same kernels, of which the user needs to hear only once. */
static bool is_in_earlier_rank(const compilation *job, const moec_module *part,
                               const module_kernel *kernel)
{
    for (const moec_module *earlier = &job->module; earlier != part; earlier = earlier->next) {
        for (size_t i = 0; i < earlier->kernels.count; i++)
            if (strcmp(earlier->kernels.items[i].source, kernel->source) == 0)
                return true;
    }
    return false;
}

static moec_status build_kernels(compilation *job, moec_module *part, moec_error *err)
{
    size_t count = part->kernels.count;
    if (part->rank == 0)
        report("Compiling %zu kernels with NVRTC %s", count,
               cuda_version_in_words(nvrtc_version(job->nvrtc)).text);
    else
        report("Compiling %zu kernels for rank %u", count, part->rank);
    MOEC_TRY(compile_kernels(job->nvrtc, part, job->interrupted, err));
    for (size_t i = 0; i < count; i++) {
        const module_kernel *kernel = &part->kernels.items[i];
        if ((kernel->spill_bytes == 0 && kernel->serialisation == 0) ||
            is_in_earlier_rank(job, part, kernel))
            continue;
        if (kernel->spill_bytes > 0)
            report("warning: kernel %s spills %u bytes beyond its %u registers", kernel->name,
                   kernel->spill_bytes, kernel->registers);
        if (kernel->serialisation > 0)
            report("warning: kernel %s runs its wgmma instructions one at a time (ptxas C%u)",
                   kernel->name, kernel->serialisation);
    }
    return MOEC_OK;
}

static moec_status work_out_answers(compilation *job, moec_error *err)
{
    MOEC_TRY(answers_compute(&job->reference, job->interrupted, &job->answers, err));
    if (job->answers.size == 0)
        bytes_append_text(&job->model_warnings,
                          "the first layers give NaN or infinity, so the checkpoint is probably "
                          "damaged, and the plan has no known answers\n");
    return MOEC_OK;
}

static void report_findings(const compilation *job)
{
    report_warnings(&job->model_warnings);
    report_warnings(&job->text_warnings);
    if (job->facts.draft_name)
        report("The draft model, %s, is fed by %s", job->facts.draft_name,
               job->facts.draft_sources);
}

static moec_status write_plan(compilation *job, moec_error *err)
{
    MOEC_TRY(choices_record(&job->module, job->nvrtc ? nvrtc_version(job->nvrtc) : 0, &job->choices,
                            err));
    plan_contents contents = {.module = &job->module,
                              .name = hub_name(job->source),
                              .family = job->facts.family,
                              .oldest_driver = job->nvrtc ? nvrtc_oldest_driver(job->nvrtc) : 0,
                              .tokenizer = &job->tokenizer_tables,
                              .chat = &job->chat_settings,
                              .choices = &job->choices,
                              .answers = job->answers,
                              .draft_name = job->facts.draft_name,
                              .draft_sources = job->facts.draft_sources};
    write_meter meter = meter_start();
    write_monitor monitor = {job->interrupted, meter_update, &meter};
    uint64_t file_bytes = 0;
    moec_status status = plan_write(&contents, &job->output, &monitor, &file_bytes, err);
    meter_finish(&meter);
    MOEC_TRY(status);
    MOEC_TRY(check_interruption(job, err));
    MOEC_TRY(output_commit(&job->output, err));
    report_findings(job);
    report("Wrote %s: %s for %s, %s", job->options->output, contents.name, job->machine.target.name,
           size_in_words(file_bytes).text);
    return MOEC_OK;
}

static moec_status end_dry_run(const compilation *job, moec_error *err)
{
    MOEC_TRY(check_interruption(job, err));
    report_findings(job);
    report("%s compiles for %s; no plan was written", hub_name(job->source),
           job->machine.target.name);
    return MOEC_OK;
}

static moec_status choose_machine(compilation *job, moec_error *err)
{
    const compile_options *options = job->options;
    const moec_target *wanted = options->module.target;
    moec_target tuned;
    if (options->tuning_path) {
        MOEC_TRY(tuning_read(options->tuning_path, &tuned, &job->tuning, err));
        if (wanted && strcmp(wanted->name, tuned.name) != 0)
            return moec_fail(err, MOEC_BAD_INPUT, "%s is a tuning for %s, not for %s",
                             options->tuning_path, tuned.name, wanted->name);
        wanted = &tuned;
    }
    job->machine = machine_choose(wanted);
    if (options->autotunes && !job->machine.has_gpu)
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "--autotune needs a GPU of the target's kind, and the target is %s; tune "
                         "on such a machine with --save-tuning, and give its file to --tuning",
                         job->machine.target.name);
    return MOEC_OK;
}

static int count_layers(const ir_graph *graph)
{
    int layers = 0;
    IR_FOR_EACH_OP (op, &graph->functions[ir_find_function(graph, IR_BODY)])
        layers = MOEC_MAX(layers, op->layer + 1);
    return layers;
}

static moec_status tune(compilation *job, moec_error *err)
{
    const compile_options *options = job->options;
    autotune_request request = {.options = options,
                                .folder = hub_folder(job->source),
                                .module = &job->module,
                                .layers = count_layers(&job->reference.graph),
                                .machine = &job->machine,
                                .nvrtc = job->nvrtc,
                                .interrupted = job->interrupted};
    MOEC_TRY(autotune(&request, &job->tuning, err));
    if (options->saved_tuning_path)
        MOEC_TRY(tuning_write(options->saved_tuning_path, &job->machine.target, &job->tuning, err));
    MOEC_TRY(build_graph(job, options->random_weights, err));
    return run_passes(job, options->module.dump_folder, err);
}

static moec_status run_steps(compilation *job, moec_error *err)
{
    const compile_options *options = job->options;
    hub_options hub = {.progress = stderr, .interrupted = job->interrupted};
    if (!options->dry_run)
        MOEC_TRY(output_open(options->output, &job->output, err));
    MOEC_TRY(hub_open(options->model, &hub, &job->source, err));
    MOEC_TRY(draft_files_find(&job->draft, options, &hub, err));
    MOEC_TRY(build_graph(job, true, err));
    MOEC_TRY(read_text_settings(job, err));
    MOEC_TRY(choose_machine(job, err));
    if (!options->random_weights && !options->dry_run) {
        MOEC_TRY(fetch_weights(job, err));
        MOEC_TRY(build_graph(job, false, err));
    }
    MOEC_TRY(run_passes(job, options->module.dump_folder, err));
    if (!options->dry_run)
        MOEC_TRY(check_room(job, 0, err));
    MOEC_TRY(open_nvrtc(job, err));
    if (options->autotunes)
        MOEC_TRY(tune(job, err));
    for (moec_module *part = &job->module; part && job->nvrtc; part = part->next)
        MOEC_TRY(build_kernels(job, part, err));
    if (options->dry_run)
        return end_dry_run(job, err);
    MOEC_TRY(work_out_answers(job, err));
    return write_plan(job, err);
}

moec_status run_compile(const compile_options *options, const atomic_bool *interrupted,
                        moec_error *err)
{
    compilation job = {.options = options, .interrupted = interrupted, .output.descriptor = -1};
    moec_status status = run_steps(&job, err);
    if (status == MOEC_INTERRUPTED && !options->dry_run)
        moec_error_prefix(err, "%s was not written", options->output);
    output_close(&job.output);
    drop_model(&job);
    draft_files_close(&job.draft);
    if (job.nvrtc)
        nvrtc_close(job.nvrtc);
    if (job.source)
        hub_close(job.source);
    free(job.tuning.items);
    bytes_free(&job.text_warnings);
    bytes_free(&job.tokenizer_tables);
    bytes_free(&job.chat_settings);
    bytes_free(&job.choices);
    bytes_free(&job.answers);
    return status;
}
