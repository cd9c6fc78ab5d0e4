#include "format/bundle/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"

static Status draft_open(const char *folder, Draft *out, Error *err) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/draft-XXXXXX", folder);
    out->file = mkostemp(path, O_CLOEXEC);
    return out->file < 0 || unlink(path)
               ? error_set(err, ST_IO, "cannot make a temporary file: %s", strerror(errno))
               : ST_OK;
}

Status draft_write(Draft *draft, uint64_t offset, const void *bytes, size_t size, Error *err) {
    TRY_IN(file_write_at(draft->file, bytes, size, offset, err), err, "a temporary file");
    return ST_OK;
}

Status draft_append(Draft *draft, const Buffer *bytes, Extent *out, Error *err) {
    TRY(buffer_status(bytes, err));
    uint64_t offset = atomic_fetch_add(&draft->size, bytes->size);
    if (out) *out = (Extent){offset, bytes->size};
    return draft_write(draft, offset, bytes->data, bytes->size, err);
}

Status draft_read(const Draft *draft, Extent extent, Buffer *out, Error *err) {
    out->size = 0;
    if (extent.size && !buffer_extend(out, extent.size)) return error_nomem(err);
    return file_read_all(draft->file, out->data, extent.size, extent.offset, err);
}

Status writer_start(const Packer *packer, Access *access, Pool *pool, const char *temporary,
                    BundleWriter *out, Error *err) {
    *out = (BundleWriter){.packer = packer,
                          .access = access,
                          .pool = pool,
                          .output = {-1, packer->header.size + sizeof(OutlineMark)},
                          .spill.file = -1,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY_IN(folder_make(temporary, err), err, "cannot make a temporary folder");
    TRY(draft_open(temporary, &out->output, err));
    TRY(draft_open(temporary, &out->spill, err));
    return draft_write(&out->output, 0, packer->header.data, packer->header.size, err);
}

Status writer_publish(BundleWriter *writer, const char *path, bool replace, Error *err) {
    const Packer *packer = writer->packer;
    TRY(packer->finish(writer, err));
    const char *draft = arena_printf(&writer->arena, "/proc/self/fd/%d", writer->output.file);
    const char *file =
        packer->file_name ? arena_printf(&writer->arena, "%s/%s", path, packer->file_name) : path;
    const char *stale =
        packer->stale_name ? arena_printf(&writer->arena, "%s/%s", path, packer->stale_name) : "";
    if (!draft || !file || !stale) return error_nomem(err);
    TRY_IN(store_put(writer->access, draft, file, replace, err), err, "%s", file);
    Status st = *stale ? store_remove(writer->access, stale, err) : ST_OK;
    return st && st != ST_NOT_FOUND ? error_wrap(err, st, "%s", stale) : ST_OK;
}

void writer_stop(BundleWriter *writer) {
    if (writer->output.file >= 0) close(writer->output.file);
    if (writer->spill.file >= 0) close(writer->spill.file);
    for (size_t i = 0; i < writer->columns.capacity; i++) {
        WriterColumn *column = writer->columns.slots[i].value;
        if (!column) continue;
        writer->packer->free_column(column);
        buffer_free(&column->notes);
    }
    map_free(&writer->columns);
    map_free(&writer->interned);
    forms_free(&writer->forms);
    buffer_free(&writer->members);
    arena_free(&writer->arena);
}

Status batch_add(Batch *batch, const char *name, Dataset *dataset, Error *err) {
    TRY(access_check_cancelled(batch->writer->access, err));
    TRY(batch->writer->packer->add(batch, name, dataset, err));
    batch->count++;
    return ST_OK;
}

Status batch_close(Batch *batch, Status status, Error *err) {
    const Packer *packer = batch->writer->packer;
    for (size_t i = 0; i < batch->parts.capacity; i++) {
        WriterPart *part = batch->parts.slots[i].value;
        if (part && !status) status = packer->finish_part(batch, part, err);
        if (part) packer->free_part(part);
    }
    map_free(&batch->parts);
    arena_free(&batch->arena);
    arena_free(&batch->cells);
    buffer_free(&batch->text);
    buffer_free(&batch->packed);
    return status;
}

/* NULL when out of memory. */
static WriterColumn *need_column(BundleWriter *writer, const char *name) {
    pthread_mutex_lock(&writer->lock);
    MapSlot *slot = map_put(&writer->columns, &writer->arena, name, strlen(name) + 1);
    WriterColumn *column = slot ? slot->value : NULL;
    if (slot && !column && (column = arena_zero(&writer->arena, 1, writer->packer->column_size))) {
        *column = (WriterColumn){.name = slot->key, .lock = PTHREAD_MUTEX_INITIALIZER};
        slot->value = column;
    }
    pthread_mutex_unlock(&writer->lock);
    return column;
}

Status batch_part(Batch *batch, const char *name, WriterPart **out, Error *err) {
    if ((*out = map_get(&batch->parts, name, strlen(name)))) return ST_OK;
    WriterColumn *column = need_column(batch->writer, name);
    WriterPart *part = arena_zero(&batch->arena, 1, batch->writer->packer->part_size);
    MapSlot *slot =
        column && part ? map_put(&batch->parts, NULL, column->name, strlen(name)) : NULL;
    if (!slot) return error_nomem(err);
    part->column = column;
    *out = slot->value = part;
    return ST_OK;
}

static Status describe(const Batch *batch, const char *name, const Dataset *dataset, Bytes extra,
                       Error *err) {
    BundleWriter *writer = batch->writer;
    size_t number = batch->first + batch->count;
    if (number >= writer->count)
        buffer_extend(&writer->members, (number + 1 - writer->count) * sizeof(WrittenMember));
    TRY(buffer_status(&writer->members, err));
    writer->count = MAX(writer->count, number + 1);
    WrittenMember *member = (WrittenMember *)writer->members.data + number;
    const MapSlot *slot = map_put(&writer->interned, &writer->arena, extra.data, extra.size);
    if (!slot || !(member->name = arena_strdup(&writer->arena, name))) return error_nomem(err);
    member->extra = slot->key;
    return forms_sketch(&writer->forms, dataset, batch->listed, &member->sketch, err);
}

Status batch_describe(Batch *batch, const char *name, const Dataset *dataset, Bytes extra,
                      Error *err) {
    pthread_mutex_lock(&batch->writer->lock);
    Status st = describe(batch, name, dataset, extra, err);
    pthread_mutex_unlock(&batch->writer->lock);
    return st;
}

Status batch_spill(Batch *batch, const WriterPart *part, const Buffer *bytes, Error *err) {
    Note note = {.first = batch->first};
    TRY(draft_append(&batch->writer->spill, bytes, &note.extent, err));
    pthread_mutex_lock(&part->column->lock);
    buffer_append(&part->column->notes, &note, sizeof note);
    Status st = buffer_status(&part->column->notes, err);
    pthread_mutex_unlock(&part->column->lock);
    return st;
}

Status writer_compress(Codecs *codecs, const Buffer *plain, Buffer *packed, Error *err) {
    TRY(buffer_status(plain, err));
    packed->size = 0;
    return codec_compress(codecs, CODEC_ZSTD, ZSTD_LEVEL, (Bytes){plain->data, plain->size}, packed,
                          err);
}

static int compare_columns(const void *a, const void *b) {
    return strcmp((*(WriterColumn *const *)a)->name, (*(WriterColumn *const *)b)->name);
}

static int compare_notes(const void *left, const void *right) {
    const Note *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

WriterColumn **writer_columns(BundleWriter *writer) {
    WriterColumn **columns = ARENA_NEW(&writer->arena, WriterColumn *, writer->columns.count);
    if (!columns) return NULL;
    for (size_t i = 0, count = 0; i < writer->columns.capacity; i++) {
        WriterColumn *column = writer->columns.slots[i].value;
        if (!column) continue;
        columns[count++] = column;
        if (column->notes.size)
            qsort(column->notes.data, column->notes.size / sizeof(Note), sizeof(Note),
                  compare_notes);
    }
    qsort(columns, writer->columns.count, sizeof(WriterColumn *), compare_columns);
    return columns;
}

Status writer_put_outline(BundleWriter *writer, uint64_t seal, Error *err) {
    Buffer plain = {0}, packed = {0};
    Codecs codecs = {0};
    Extent extent;
    forms_sort(&writer->forms);
    outline_put_forms(&writer->forms, &plain);
    for (size_t i = 0; i < writer->count; i++)
        outline_put_sketch(writer_member(writer, i)->sketch, &plain);
    Status st =
        plain.size > MAX_OUTLINE_BYTES
            ? error_set(err, ST_LIMIT, "the datasets are too many, or too unlike, for one store")
            : writer_compress(&codecs, &plain, &packed, err);
    if (!st) st = draft_append(&writer->output, &packed, &extent, err);
    if (!st) {
        OutlineMark mark = outline_mark((Bytes){packed.data, packed.size}, extent.offset, seal);
        st = draft_write(&writer->output, writer->packer->header.size, &mark, sizeof mark, err);
    }
    codecs_free(&codecs);
    buffer_free(&plain);
    buffer_free(&packed);
    return st;
}
