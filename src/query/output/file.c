/* Output into files: the sink, and the scratch files of writers that cannot stream. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folder.h"
#include "query/output/writer.h"

enum { COPY_BYTES = 1 << 20 };

static Status system_error(const char *name, Error *err) {
    return error_set(err, ST_IO, "%s: %s", name, strerror(errno));
}

static Status write_to_file(Sink *sink, Buffer *bytes, Error *err) {
    enum { WORTH_RESERVING = 256 << 10 };
    FileSink *self = (FileSink *)sink;
    /* Reserving blocks at once saves a third of the write. If it fails, so will the write. */
    if (self->target && bytes->size >= WORTH_RESERVING)
        (void)fallocate(self->file, FALLOC_FL_KEEP_SIZE, lseek(self->file, 0, SEEK_CUR),
                        (off_t)bytes->size);
    TRY_IN(file_write_all(self->file, bytes->data, bytes->size, err), err, "%s", self->name);
    return ST_OK;
}

FileSink file_sink_over(int file, const char *name) {
    return (FileSink){.sink.write = write_to_file, .file = file, .name = name};
}

static int open_unfinished(FileSink *sink, const struct stat *old, const char *scratch) {
    Unfinished *unfinished = &sink->unfinished;
    sink->target = old ? realpath(sink->name, NULL) : strdup(sink->name);
    if (!sink->target || unfinished_open(AT_FDCWD, sink->target, old ? old->st_mode & 0777 : 0666,
                                         scratch, unfinished))
        return -1;
    sink->sink.unfinished = unfinished;
    if (unfinished->is_named) sink->draft = unfinished->hidden;
    return unfinished->file;
}

Status file_sink_open(const char *path, const char *scratch, FileSink *out, Error *err) {
    struct stat old;
    bool exists = stat(path, &old) == 0;
    *out = file_sink_over(-1, path);
    out->file = exists && !S_ISREG(old.st_mode)
                    ? open(path, O_WRONLY | O_CLOEXEC)
                    : open_unfinished(out, exists ? &old : NULL, scratch);
    if (out->file >= 0) return ST_OK;
    Status st = system_error(path, err);
    free(out->target);
    return st;
}

Status file_sink_close(FileSink *sink, Status outcome, Error *err) {
    if (!sink->target)
        return close(sink->file) && !outcome ? system_error(sink->name, err) : outcome;
    if (!outcome && unfinished_publish(&sink->unfinished, true))
        outcome = system_error(sink->name, err);
    unfinished_close(&sink->unfinished);
    free(sink->target);
    return outcome;
}

Status file_create_temporary(const char *folder, Arena *arena, char **path, int *file, Error *err) {
    if (!(*path = arena_printf(arena, "%s/draft-XXXXXX", folder))) return error_nomem(err);
    TRY_IN(folder_make(folder, err), err, "the temporary folder");
    *file = mkostemp(*path, O_CLOEXEC);
    return *file < 0 ? system_error("cannot make a temporary file", err) : ST_OK;
}

Status output_scratch(Output *output, int *file, Error *err) {
    char *path;
    TRY(file_create_temporary(output->temporary, &output->arena, &path, file, err));
    unlink(path);
    return ST_OK;
}

static Status copy_to_sink(Output *output, int file, uint64_t size, Error *err) {
    Buffer bytes = {0};
    Status st = ST_OK;
    for (uint64_t offset = 0; !st && offset < size; offset += COPY_BYTES) {
        void *room = buffer_extend(&bytes, MIN(size - offset, COPY_BYTES));
        st = room ? file_read_all(file, room, bytes.size, offset, err) : error_nomem(err);
        if (!st) st = output_send(output, &bytes, err);
    }
    buffer_free(&bytes);
    return st;
}

static Status send_file(Output *output, const char *path, Error *err) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return system_error("cannot read a temporary file", err);
    uint64_t size = (uint64_t)lseek(file, 0, SEEK_END);
    if (output->sink->adopt) {
        output->bytes = size;
        return output->sink->adopt(output->sink, file, size, err);
    }
    Status st = copy_to_sink(output, file, size, err);
    close(file);
    return st;
}

Status output_through_file(Output *output, FileFill *fill, void *context, Error *err) {
    Unfinished *unfinished = output->sink->unfinished;
    if (unfinished && !unfinished_name(unfinished)) return fill(context, unfinished->hidden, err);
    char *path;
    int file;
    TRY(file_create_temporary(output->temporary, &output->arena, &path, &file, err));
    close(file);
    Status st = fill(context, path, err);
    if (!st) st = send_file(output, path, err);
    unlink(path);
    return st;
}

static Status keep_bytes(Sink *sink, Buffer *bytes, Error *err) {
    Buffer *kept = &((MemorySink *)sink)->bytes;
    buffer_append(kept, bytes->data, bytes->size);
    return buffer_status(kept, err);
}

MemorySink memory_sink(void) {
    return (MemorySink){.sink.write = keep_bytes};
}
