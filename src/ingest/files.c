#include "ingest/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/folder.h"

Status stamp_check(Cursor *c, const char *magic, uint32_t version, const char *what, Error *err) {
    const uint8_t *word = cursor_take(c, strlen(magic));
    uint64_t found = cursor_le(c, 4);
    if (c->failed || memcmp(word, magic, strlen(magic)) != 0)
        return error_set(err, ST_CORRUPT, "it is not %s", what);
    return found == version ? ST_OK
                            : error_set(err, ST_UNSUPPORTED,
                                        "its format %" PRIu64 " needs a newer Pharos", found);
}

Status file_store(const char *folder, const char *name, Span contents, Error *err) {
    char draft[PATH_MAX], path[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/.%s.part", folder, name);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    TRY_IN(folder_make(folder, err), err, "%s", folder);
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    Status st =
        file < 0 ? error_from_errno(err) : file_write_all(file, contents.at, contents.size, err);
    if (!st && (fdatasync(file) || rename(draft, path))) st = error_from_errno(err);
    if (file >= 0) close(file);
    if (!st) return folder_sync(folder, err);
    unlink(draft);
    return error_wrap(err, ST_IO, "%s", path);
}

static Status gzip(Span text, Buffer *out, Error *err) {
    struct libdeflate_compressor *packer = libdeflate_alloc_compressor(1);
    size_t room = libdeflate_gzip_compress_bound(packer, text.size);
    bool has_room = packer && buffer_extend(out, room);
    if (has_room) out->size = libdeflate_gzip_compress(packer, text.at, text.size, out->data, room);
    libdeflate_free_compressor(packer);
    return has_room ? ST_OK : error_nomem(err);
}

Status archive_store(const char *archive, int64_t time, const char *name, Span text,
                     bool compresses, Error *err) {
    Date date = date_from_days(time / MICROS_PER_SECOND / SECONDS_PER_DAY);
    char folder[PATH_MAX], whole_name[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%02d/%02d/%02d", archive, (int)(date.year % 100),
             date.month, date.day);
    snprintf(whole_name, sizeof whole_name, "%s%s", name, compresses ? ".gz" : "");
    Buffer packed = {0};
    Status st = compresses ? gzip(text, &packed, err) : ST_OK;
    if (!st) st = file_store(folder, whole_name, compresses ? buffer_span(&packed) : text, err);
    buffer_free(&packed);
    return st;
}

Status reason_store(const char *folder, const char *name, const char *reason, Error *err) {
    char reason_name[PATH_MAX];
    snprintf(reason_name, sizeof reason_name, "%s.reason", name);
    return file_store(folder, reason_name, span_of(reason), err);
}

/* gzip does not say how much it holds, so the room doubles until a member fits. */
Status buffer_gunzip(Buffer *contents, size_t limit, Error *err) {
    struct libdeflate_decompressor *unpacker = libdeflate_alloc_decompressor();
    Buffer plain = {0};
    Status st = ST_OK;
    for (size_t done = 0, room = 1 << 20; !st && done < contents->size;) {
        size_t size = plain.size, given = MIN(room, limit - size), used = 0, made = 0;
        void *to = unpacker ? buffer_extend(&plain, given) : NULL;
        enum libdeflate_result result =
            to ? libdeflate_gzip_decompress_ex(unpacker, contents->data + done,
                                               contents->size - done, to, given, &used, &made)
               : LIBDEFLATE_BAD_DATA;
        plain.size = size + (result ? 0 : made);
        if (!to)
            st = error_nomem(err);
        else if (!result)
            done += used;
        else if (result != LIBDEFLATE_INSUFFICIENT_SPACE)
            st = error_set(err, ST_INVALID, "its gzip data is damaged or cut short");
        else if (given < room)
            st = error_set(err, ST_INVALID, "it holds more than %zu bytes", limit);
        else
            room *= 2;
    }
    libdeflate_free_decompressor(unpacker);
    buffer_free(contents);
    *contents = plain;
    return st;
}
