#include "convert/convert.h"

#include <strings.h>

#include "convert/decoded.h"
#include "convert/inputs.h"

/* A batch is one thread's work, and its small arrays share blocks. */
enum { BATCH_DATASETS = 256, BATCH_BYTES = 8 << 20 };
/* Progress counts the opening of a file as 1, and so many of its bytes as another. */
enum { BYTES_PER_UNIT = 4096 };

const Packer *packer_named(const char *name) {
    return !strcasecmp(name, "atlas") ? &packer_atlas
           : !strcasecmp(name, "bbf") ? &packer_bbf
                                      : NULL;
}

double convert_fraction(const ConvertProgress *progress) {
    uint64_t total = progress->total, done = progress->done;
    return total ? (double)MIN(done, total) / (double)total : -1;
}

/* Fails before the work, not after it. store_put checks again, atomically. */
static Status check_absent(const Conversion *conversion, const char *path, Error *err) {
    const char *const *markers = conversion->packer->format->selector.markers;
    Arena arena = {0};
    Entry entry;
    bool is_file = !store_stat(conversion->access, path, &arena, &entry, err), exists = is_file;
    for (; markers && *markers && !exists; markers++) {
        const char *marker = arena_printf(&arena, "%s/%s", path, *markers);
        exists = marker && !store_stat(conversion->access, marker, &arena, &entry, err);
    }
    arena_free(&arena);
    if (is_file && conversion->packer->file_name)
        return error_set(err, ST_INVALID, "%s is a file, but an Atlas store is a folder", path);
    if (exists && !conversion->replace) return error_set(err, ST_EXISTS, "%s exists already", path);
    return ST_OK;
}

/* A store may be named by its marker, as when it is read. NULL when out of memory. */
static const char *store_path(const Conversion *conversion, Arena *arena) {
    const char *path = conversion->path, *slash = strrchr(path, '/');
    const char *marker = conversion->packer->file_name;
    if (!marker || strcmp(slash ? slash + 1 : path, marker) != 0) return path;
    return slash ? arena_strndup(arena, path, (size_t)(slash - path)) : ".";
}

Status convert_with(const Conversion *conversion, WriterFiller *fill, void *context, Error *err) {
    BundleWriter writer;
    Pool *processors = store_pool(conversion->access->store, "/");
    Status st = writer_start(conversion->packer, conversion->access, processors,
                             conversion->temporary, &writer, err);
    const char *path = store_path(conversion, &writer.arena);
    if (!st) st = path ? check_absent(conversion, path, err) : error_nomem(err);
    if (!st) st = fill(context, &writer, err);
    if (!st) st = writer_publish(&writer, path, conversion->replace, err);
    conversion->progress->datasets = writer.count;
    writer_stop(&writer);
    return st;
}

typedef struct {
    const Conversion *conversion;
    const Format *from;
    const char *pattern;
    Inputs inputs;
    BundleWriter *writer;
    size_t *starts; /* of each batch, and the end of the last */
} Work;

static uint64_t weight_of(const Input *input) {
    return 2 + input->size / BYTES_PER_UNIT;
}

static Status add_input(const Work *work, Batch *batch, const Input *input, SchemaSet *schemas,
                        Arena *arena, Error *err) {
    Dataset *dataset;
    Decoded decoded;
    Status st = input_open(work->conversion, input, NULL, batch->reader, &dataset, err);
    if (!st) st = decoded_open(dataset, schemas, batch->reader, arena, &decoded, err);
    bool is_large = input->size >= BATCH_BYTES;
    decoded.done = is_large ? &work->conversion->progress->done : NULL;
    decoded.weight = weight_of(input);
    batch->listed = input->listed;
    if (!st) st = batch_add(batch, input->name, &decoded.dataset, err);
    if (!st && batch->reader->source) st = source_check_unchanged(batch->reader->source, err);
    if (!is_large) work->conversion->progress->done += decoded.weight;
    dataset_release(dataset);
    reader_detach(batch->reader);
    return st && st != ST_CANCELLED ? error_wrap(err, st, "%s", input->name) : st;
}

static Status write_batch(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Work *work = context;
    Reader reader = {0};
    Arena arena = {0};
    Batch batch = {.writer = work->writer, .first = work->starts[item], .reader = &reader};
    SchemaSet *schemas = schema_set_create();
    Status st = schemas ? ST_OK : error_nomem(err);
    for (size_t i = batch.first; !st && i < work->starts[item + 1]; i++) {
        arena_reset(&arena);
        st = add_input(work, &batch, &work->inputs.items[i], schemas, &arena, err);
    }
    st = batch_close(&batch, st, err);
    schema_set_destroy(schemas);
    arena_free(&arena);
    reader_free(&reader);
    return st;
}

static Status write_inputs(void *context, BundleWriter *writer, Error *err) {
    Work *work = context;
    const Conversion *conversion = work->conversion;
    Inputs *inputs = &work->inputs;
    work->writer = writer;
    TRY(inputs_list(conversion, work->from, work->pattern, inputs, err));
    uint64_t total = 0;
    for (size_t i = 0; i < inputs->count; i++) total += 1 + weight_of(&inputs->items[i]);
    conversion->progress->total = total + total / 8; /* the rest is for putting it together */
    Pool *pool = store_pool(conversion->access->store, inputs->items->entry->path);
    TRY(inputs_order(conversion, pool, inputs, err));

    if (!(work->starts = ARENA_NEW(&inputs->arena, size_t, inputs->count + 1)))
        return error_nomem(err);
    size_t batches = 0;
    for (size_t end = 0; end < inputs->count; work->starts[++batches] = end)
        for (uint64_t bytes = 0; end < MIN(inputs->count, work->starts[batches] + BATCH_DATASETS) &&
                                 bytes < BATCH_BYTES;)
            bytes += inputs->items[end++].size;
    return pool_for(pool, batches, write_batch, work, err);
}

Status convert_files(const Conversion *conversion, const Format *from, const char *pattern,
                     Error *err) {
    Work work = {.conversion = conversion, .from = from, .pattern = pattern};
    Status st = convert_with(conversion, write_inputs, &work, err);
    inputs_free(&work.inputs);
    return st;
}
