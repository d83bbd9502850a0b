/* Finds a folder's weight files, and tensors by name. */
#include "compiler/checkpoint/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "compiler/checkpoint/parts.h"
#include "compiler/checkpoint/safetensors.h"
#include "compiler/checkpoint/shard_index.h"
#include "runtime/base/file.h"
#include "runtime/base/numbers.h"

static const size_t REQUIRED = SIZE_MAX;

static const struct {
    tensor_dtype dtype; /* Random tensors have this one. */
    tensor_dtype other_dtype;
    const char *words;
} packed_types[] = {
    [NOT_PACKED] = {DTYPE_BF16, DTYPE_BF16, "BF16, F16 or F32"},
    [PACKED_U8] = {DTYPE_U8, DTYPE_U8, "U8"},
    [PACKED_NIBBLES] = {DTYPE_U8, DTYPE_I8, "U8 or I8"},
    [PACKED_E8M0] = {DTYPE_U8, DTYPE_F8_E8M0, "U8 or F8_E8M0"},
    [PACKED_I32] = {DTYPE_I32, DTYPE_I32, "I32"},
    [PACKED_I64] = {DTYPE_I64, DTYPE_I64, "I64"},
    [PACKED_E4M3] = {DTYPE_F8_E4M3, DTYPE_F8_E4M3, "F8_E4M3"},
};

struct checkpoint {
    const char *folder; /* NULL for a random checkpoint. */
    moec_arena arena;
    shard *shards;
    size_t shard_count;
    moec_bytes storage;     /* Holds `tensors`. */
    stored_tensor *tensors; /* Sorted by name. */
    size_t tensor_count;
    size_t *unused; /* The tensors that nothing has required, by number. */
    size_t unused_count;
    size_t *place_in_unused; /* For each tensor; or REQUIRED. */
    model_parts sought;      /* Of a random checkpoint. */
};

/* True for a broken link as well, which deserves its own message. */
static bool name_exists(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0;
}

static moec_status explain_missing_weights(const char *folder, moec_error *err)
{
    static const char *const hints[][2] = {
        {"*.safetensors", "needs one of these two names, or an index that lists it"},
        {"*.gguf", "is GGUF, which moec does not read: use the model's safetensors release"},
        {"*model*.bin", "is a PyTorch pickle: save the model again as safetensors"},
        {"*.pth", "is a PyTorch pickle: use the model's safetensors release"},
    };
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return moec_fail(err, MOEC_NOT_FOUND, "%s: %s", folder, strerror(errno));
    char hint[512] = "";
    for (size_t kind = 0; kind < MOEC_COUNT(hints); kind++)
        for (int i = 0; i < count && !hint[0]; i++)
            if (fnmatch(hints[kind][0], entries[i]->d_name, 0) == 0)
                snprintf(hint, sizeof hint, "; %s %s", entries[i]->d_name, hints[kind][1]);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return moec_fail(err, MOEC_NOT_FOUND, "%s: no %s or %s%s", folder, SINGLE_WEIGHTS_NAME,
                     SHARD_INDEX_NAME, hint);
}

static moec_status open_shard(checkpoint *source, const char *name, moec_error *err)
{
    shard *file = &source->shards[source->shard_count];
    file->path = arena_format(&source->arena, "%s/%s", source->folder, name);
    if (!file->path)
        return moec_out_of_memory(err);
    file->name = file->path + strlen(source->folder) + 1;
    uint64_t size = 0;
    moec_status status = file_open(file->path, &file->descriptor, &size, err);
    if (status != MOEC_OK && status != MOEC_NOT_FOUND)
        return status;
    source->shard_count++;
    if (status == MOEC_OK)
        return safetensors_read_header(file, size, &source->arena, &source->storage, err);
    file->descriptor = -1;
    return MOEC_OK;
}

/* Only their names are known, which is enough to say that they were left out, or are missing. */
static moec_status list_absent_tensors(checkpoint *source, const shard_index *index,
                                       moec_error *err)
{
    for (const cJSON *entry = shard_index_entries(index); entry; entry = entry->next) {
        const shard *file = &source->shards[shard_index_place_of(index, entry)];
        if (file->descriptor >= 0)
            continue;
        const char *name = arena_copy(&source->arena, entry->string, strlen(entry->string));
        if (!name)
            return moec_out_of_memory(err);
        stored_tensor absent = {.view = {name, DTYPE_OTHER}, .origin.file = file};
        bytes_append(&source->storage, &absent, sizeof absent);
    }
    return bytes_check(&source->storage, err);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const stored_tensor *)left)->view.name,
                  ((const stored_tensor *)right)->view.name);
}

/* Of a tensor that several shards hold, keeps the copy that the index names. */
static moec_status drop_second_copies(checkpoint *source, const shard_index *index, moec_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < source->tensor_count; i++) {
        const stored_tensor *next = &source->tensors[i];
        if (kept == 0 || compare_names(&source->tensors[kept - 1], next) != 0) {
            source->tensors[kept++] = *next;
            continue;
        }
        stored_tensor *last = &source->tensors[kept - 1];
        const char *home = shard_index_file_of(index, next->view.name);
        if (!home || last->origin.file == next->origin.file)
            return moec_fail(err, MOEC_BAD_INPUT, "%s: tensor %s is stored twice",
                             next->origin.file->path, next->view.name);
        if (strcmp(home, next->origin.file->name) == 0)
            *last = *next;
    }
    source->tensor_count = kept;
    return MOEC_OK;
}

static moec_status open_shards(checkpoint *source, const shard_index *index, moec_error *err)
{
    source->shards = arena_allocate(&source->arena, index->file_count * sizeof(shard));
    if (!source->shards)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < index->file_count; i++)
        MOEC_TRY(open_shard(source, index->files[i], err));
    MOEC_TRY(list_absent_tensors(source, index, err));
    source->tensors = (stored_tensor *)source->storage.data;
    source->tensor_count = source->storage.size / sizeof(stored_tensor);
    if (source->tensor_count == 0)
        return moec_fail(err, MOEC_BAD_INPUT, "%s: the weights hold no tensor", source->folder);
    qsort(source->tensors, source->tensor_count, sizeof(stored_tensor), compare_names);
    MOEC_TRY(drop_second_copies(source, index, err));

    source->unused = arena_allocate(&source->arena, source->tensor_count * sizeof(size_t));
    source->place_in_unused = arena_allocate(&source->arena, source->tensor_count * sizeof(size_t));
    if (!source->unused || !source->place_in_unused)
        return moec_out_of_memory(err);
    for (size_t i = 0; i < source->tensor_count; i++) {
        source->tensors[i].view.origin = &source->tensors[i].origin;
        source->unused[i] = i;
        source->place_in_unused[i] = i;
    }
    source->unused_count = source->tensor_count;
    return MOEC_OK;
}

static moec_status open_folder(checkpoint *source, const char *folder, moec_error *err)
{
    source->folder = arena_copy(&source->arena, folder, strlen(folder));
    const char *single_path = arena_format(&source->arena, "%s/" SINGLE_WEIGHTS_NAME, folder);
    const char *index_path = arena_format(&source->arena, "%s/" SHARD_INDEX_NAME, folder);
    if (!source->folder || !single_path || !index_path)
        return moec_out_of_memory(err);
    /* Where both exist the single file wins, as in transformers. */
    if (name_exists(single_path)) {
        const char *only = SINGLE_WEIGHTS_NAME;
        return open_shards(source, &(shard_index){.files = &only, .file_count = 1}, err);
    }
    if (!name_exists(index_path))
        return explain_missing_weights(folder, err);
    shard_index index;
    moec_status status = shard_index_read(index_path, &index, err);
    if (status == MOEC_OK)
        status = open_shards(source, &index, err);
    shard_index_free(&index);
    return status;
}

moec_status checkpoint_open_random(checkpoint **out_checkpoint, moec_error *err)
{
    *out_checkpoint = calloc(1, sizeof(checkpoint));
    return *out_checkpoint ? MOEC_OK : moec_out_of_memory(err);
}

moec_status checkpoint_open(const char *folder, checkpoint **out_checkpoint, moec_error *err)
{
    *out_checkpoint = NULL;
    checkpoint *source = calloc(1, sizeof *source);
    if (!source)
        return moec_out_of_memory(err);
    moec_status status = open_folder(source, folder, err);
    if (status == MOEC_OK)
        *out_checkpoint = source;
    else
        checkpoint_close(source);
    return status;
}

void checkpoint_close(checkpoint *source)
{
    if (!source)
        return;
    for (size_t i = 0; i < source->shard_count; i++) {
        if (source->shards[i].descriptor >= 0)
            close(source->shards[i].descriptor);
    }
    parts_free(&source->sought);
    bytes_free(&source->storage);
    arena_free(&source->arena);
    free(source);
}

bool checkpoint_is_random(const checkpoint *source)
{
    return !source->folder;
}

static const stored_tensor *find_tensor(const checkpoint *source, const char *name)
{
    stored_tensor key = {.view.name = name};
    return bsearch(&key, source->tensors, source->tensor_count, sizeof key, compare_names);
}

const tensor *checkpoint_find(checkpoint *source, const char *name)
{
    if (checkpoint_is_random(source)) {
        parts_add(&source->sought, name);
        return NULL;
    }
    const stored_tensor *stored = find_tensor(source, name);
    return stored ? &stored->view : NULL;
}

bool checkpoint_has(checkpoint *source, const char *name)
{
    return checkpoint_find(source, name) != NULL;
}

bool checkpoint_may_need(const checkpoint *random, const char *name)
{
    return parts_include(&random->sought, name);
}

typedef struct {
    char text[128];
} shape_words;

static shape_words shape_in_words(const tensor *shaped)
{
    shape_words words = {"["};
    size_t length = 1;
    for (int i = 0; i < MOEC_MIN(shaped->rank, TENSOR_MAX_RANK); i++)
        length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%lld",
                                   i > 0 ? ", " : "", (long long)shaped->shape[i]);
    snprintf(words.text + length, sizeof words.text - length, "%s]",
             shaped->rank > TENSOR_MAX_RANK ? ", ..." : "");
    return words;
}

static tensor requested_tensor(const tensor_request *request)
{
    tensor wanted = {.name = request->name, .dtype = packed_types[request->packed].dtype};
    for (; wanted.rank < TENSOR_MAX_RANK && request->shape[wanted.rank] != 0; wanted.rank++)
        wanted.shape[wanted.rank] = request->shape[wanted.rank];
    return wanted;
}

static moec_status invent_tensor(checkpoint *source, const tensor_request *request,
                                 const tensor **out_tensor, moec_error *err)
{
    parts_add(&source->sought, request->name);
    stored_tensor *invented = arena_allocate(&source->arena, sizeof *invented);
    const char *name = arena_copy(&source->arena, request->name, strlen(request->name));
    if (!invented || !name)
        return moec_out_of_memory(err);
    MOEC_TRY(random_stream_for(request, &invented->origin.random, err));
    invented->view = requested_tensor(request);
    invented->view.name = name;
    invented->view.origin = &invented->origin;
    int64_t elements = 1;
    for (int i = 0; i < invented->view.rank; i++)
        if (request->shape[i] < 0 || __builtin_mul_overflow(elements, request->shape[i], &elements))
            return moec_fail(err, MOEC_BAD_INPUT, "tensor %s cannot have shape %s", name,
                             shape_in_words(&invented->view).text);
    invented->origin.elements = (uint64_t)elements;
    *out_tensor = &invented->view;
    return MOEC_OK;
}

static void mark_required(checkpoint *source, size_t number)
{
    size_t place = source->place_in_unused[number];
    if (place == REQUIRED)
        return;
    size_t moved = source->unused[--source->unused_count];
    source->unused[place] = moved;
    source->place_in_unused[moved] = place;
    source->place_in_unused[number] = REQUIRED;
}

moec_status checkpoint_require(checkpoint *source, const tensor_request *request,
                               const tensor **out_tensor, moec_error *err)
{
    *out_tensor = NULL;
    if (checkpoint_is_random(source))
        return invent_tensor(source, request, out_tensor, err);
    const stored_tensor *stored = find_tensor(source, request->name);
    if (!stored)
        return moec_fail(err, MOEC_BAD_INPUT, "%s: tensor %s is missing", source->folder,
                         request->name);
    const tensor *found = &stored->view;
    const char *path = stored->origin.file->path;
    if (stored->origin.file->descriptor < 0)
        return moec_fail(err, MOEC_NOT_FOUND, "%s: missing: the index names this shard for %s",
                         path, found->name);
    tensor wanted = requested_tensor(request);
    bool has_packed_type =
        found->dtype == wanted.dtype || found->dtype == packed_types[request->packed].other_dtype;
    if (!(request->packed ? has_packed_type : tensor_holds_numbers(found)))
        return moec_fail(err, MOEC_BAD_INPUT, "%s: tensor %s has dtype %s, but must be %s", path,
                         found->name, stored->dtype_name, packed_types[request->packed].words);
    bool same_shape =
        found->rank == wanted.rank && memcmp(found->shape, wanted.shape, sizeof wanted.shape) == 0;
    if (wanted.rank == 0 ? stored->origin.elements != 1 : !same_shape)
        return moec_fail(err, MOEC_BAD_INPUT, "%s: tensor %s has shape %s, but the config needs %s",
                         path, found->name, shape_in_words(found).text,
                         shape_in_words(&wanted).text);
    mark_required(source, (size_t)(stored - source->tensors));
    *out_tensor = found;
    return MOEC_OK;
}

const char *checkpoint_unused(const checkpoint *source, size_t index)
{
    return index < source->unused_count ? source->tensors[source->unused[index]].view.name : NULL;
}
