/* libzip would deflate on one core, after the text has been to disk and back. So pieces are
 * deflated here as they come, on all workers, and libzip only frames the result. */
#include "query/output/archive.h"

#include <libdeflate.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>
#include <zstd.h>

#include "base/library.h"

// clang-format off
#define ZIP_SYMBOLS(X) \
    X(zip_open) X(zip_close) X(zip_discard) X(zip_strerror) X(zip_source_function) \
    X(zip_source_free) X(zip_file_add) X(zip_set_file_compression) \
    X(zip_register_cancel_callback_with_state)
#define ZLIB_SYMBOLS(X) X(deflateInit2_) X(deflateBound) X(deflate) X(deflateEnd)
// clang-format on
LIBRARY_DEFINE(libzip, ZIP_SYMBOLS)
LIBRARY_DEFINE(zlib, ZLIB_SYMBOLS)

enum { PENDING_BYTES = 4 << 20, FASTEST_LEVEL = 1, MEMORY_LEVEL = 6, MARKER_BYTES = 16 };

Status archive_add(Archive *archive, const char *name, Error *err) {
    ArchiveMember *member = &archive->members[archive->count];
    TRY(libzip_load(err));
    TRY(zlib_load(err));
    *member = (ArchiveMember){.name = name, .method = archive->method};
    TRY(output_scratch(archive->output, &member->file, err));
    archive->count++;
    return ST_OK;
}

typedef struct {
    const Buffer *text;
    Buffer *pieces;
    size_t count;
    bool is_last;
} Deflation;

/* A piece ends on a whole byte and leaves the stream open, so that the next one can follow it. */
static Status deflate_piece(void *context, size_t item, size_t lane, Error *err) {
    (void)lane;
    const Deflation *work = context;
    size_t start = work->text->size * item / work->count;
    z_stream stream = {.next_in = work->text->data + start,
                       .avail_in = (uInt)(work->text->size * (item + 1) / work->count - start)};
    if (zlib.deflateInit2_(&stream, FASTEST_LEVEL, Z_DEFLATED, -MAX_WBITS, MEMORY_LEVEL,
                           Z_DEFAULT_STRATEGY, ZLIB_VERSION, sizeof stream))
        return error_nomem(err);
    Buffer *out = &work->pieces[item];
    out->size = 0;
    stream.avail_out = (uInt)zlib.deflateBound(&stream, stream.avail_in) + MARKER_BYTES;
    stream.next_out = buffer_extend(out, stream.avail_out);
    bool ends = work->is_last && item + 1 == work->count;
    int code = zlib.deflate(&stream, ends ? Z_FINISH : Z_SYNC_FLUSH);
    out->size = stream.total_out;
    zlib.deflateEnd(&stream);
    return code < 0 ? error_nomem(err) : ST_OK;
}

static Status store(ArchiveMember *member, const Buffer *bytes, Error *err) {
    member->file_size += bytes->size;
    return file_write_all(member->file, bytes->data, bytes->size, err);
}

/* One frame for the whole member, since some readers stop after the first. */
static Status store_zstd(ArchiveMember *member, const Buffer *text, Buffer *piece, bool is_last,
                         Error *err) {
    if (!member->zstd && !(member->zstd = ZSTD_createCCtx())) return error_nomem(err);
    ZSTD_inBuffer in = {text->data, text->size, 0};
    for (size_t left = 1; in.pos < in.size || (is_last && left);) {
        piece->size = 0;
        ZSTD_outBuffer out = {buffer_extend(piece, ZSTD_CStreamOutSize()), ZSTD_CStreamOutSize(),
                              0};
        if (!out.dst) return error_nomem(err);
        left =
            ZSTD_compressStream2(member->zstd, &out, &in, is_last ? ZSTD_e_end : ZSTD_e_continue);
        if (ZSTD_isError(left)) return error_nomem(err);
        piece->size = out.pos;
        TRY(store(member, piece, err));
    }
    return ST_OK;
}

static Status pack(Errand *errand, Error *err) {
    Archive *archive = (Archive *)errand;
    ArchiveMember *member = archive->target;
    Buffer *text = &archive->text;
    bool is_last = archive->is_last;
    if (!buffer_extend(text, 0)) return error_nomem(err);
    member->size += text->size;
    member->crc = libdeflate_crc32(member->crc, text->data, text->size);
    if (member->method == METHOD_DEFLATE) {
        size_t count = MIN(text->size * ARCHIVE_PIECES / PENDING_BYTES + 1, ARCHIVE_PIECES);
        Deflation work = {text, archive->pieces, count, is_last};
        TRY(pool_for(output_workers(archive->output), count, deflate_piece, &work, err));
        for (size_t i = 0; i < count; i++) TRY(store(member, &archive->pieces[i], err));
    } else if (member->method == METHOD_ZSTD) {
        TRY(store_zstd(member, text, archive->pieces, is_last, err));
    } else {
        TRY(store(member, text, err));
    }
    text->size = 0;
    return ST_OK;
}

/* The caller goes on to fill the other buffer meanwhile. */
static Status flush(Archive *archive, ArchiveMember *member, bool is_last, Error *err) {
    TRY(errand_finish(&archive->packing, err));
    Buffer emptied = archive->text;
    archive->text = member->pending;
    member->pending = emptied;
    archive->target = member;
    archive->is_last = is_last;
    errand_start(&archive->packing, is_last ? NULL : output_workers(archive->output), pack);
    return ST_OK;
}

Status archive_absorb(Archive *archive, ArchiveMember *member, Error *err) {
    return member->pending.size < PENDING_BYTES ? ST_OK : flush(archive, member, false, err);
}

static zip_int64_t serve_member(void *context, void *data, zip_uint64_t size,
                                zip_source_cmd_t command) {
    ArchiveMember *member = context;
    Error ignored;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_STAT:
        *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE | ZIP_STAT_COMP_SIZE |
                                                    ZIP_STAT_COMP_METHOD | ZIP_STAT_CRC,
                                           .size = member->size,
                                           .comp_size = member->file_size,
                                           .comp_method = member->method,
                                           .crc = member->crc};
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_READ:
        size = MIN(size, member->file_size - member->file_position);
        if (file_read_all(member->file, data, size, member->file_position, &ignored)) return -1;
        member->file_position += size;
        return (zip_int64_t)size;
    case ZIP_SOURCE_ERROR:
        memcpy(data, (int[]){ZIP_ER_READ, 0}, sizeof(int[2]));
        return sizeof(int[2]);
    default: return 0;
    }
}

static bool add_to_zip(ArchiveMember *member, zip_t *zip) {
    zip_source_t *source = libzip.zip_source_function(zip, serve_member, member);
    zip_int64_t index = source ? libzip.zip_file_add(zip, member->name, source, 0) : -1;
    if (index < 0) libzip.zip_source_free(source);
    /* What is compressed already is copied, and the rest would be deflated. */
    return index >= 0 &&
           (member->method != METHOD_STORED ||
            !libzip.zip_set_file_compression(zip, (zip_uint64_t)index, METHOD_STORED, 0));
}

static int is_cancelled(zip_t *zip, void *access) {
    (void)zip;
    return ((Access *)access)->cancelled;
}

static Status write_zip(void *context, const char *path, Error *err) {
    Archive *archive = context;
    zip_t *zip = libzip.zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (!zip) return error_set(err, ST_IO, "cannot create the ZIP file");
    libzip.zip_register_cancel_callback_with_state(zip, is_cancelled, NULL,
                                                   archive->output->access);
    size_t added = 0;
    while (added < archive->count && add_to_zip(&archive->members[added], zip)) added++;
    if (added == archive->count && !libzip.zip_close(zip)) return ST_OK;
    error_format(err, "cannot write the ZIP file: %s", libzip.zip_strerror(zip));
    libzip.zip_discard(zip);
    return ST_IO;
}

Status archive_finish(Archive *archive, Error *err) {
    for (size_t i = 0; i < archive->count; i++)
        TRY(flush(archive, &archive->members[i], true, err));
    TRY(errand_finish(&archive->packing, err));
    return output_through_file(archive->output, write_zip, archive, err);
}

void archive_free(Archive *archive) {
    errand_abandon(&archive->packing);
    buffer_free(&archive->text);
    for (size_t i = 0; i < archive->count; i++) {
        buffer_free(&archive->members[i].pending);
        ZSTD_freeCCtx(archive->members[i].zstd);
        close(archive->members[i].file);
    }
    for (size_t i = 0; i < ARCHIVE_PIECES; i++) buffer_free(&archive->pieces[i]);
}
