#include "index/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"

enum {
    BLOCK_SIZE = 128 << 10, /* stays in the processor's cache from the read to its use */
    FIRST_READ = 32 << 10,
    MAX_SCHEMA_SIZE = 256 << 20,
};

static const char magic[] = {'P', 'H', 'I', 'X'};
static const char segment_ending[] = ".files", schema_ending[] = ".schema";
/* One name is enough, as writers take turns. */
static const char unfinished[] = "unfinished";

typedef struct {
    char magic[sizeof magic];
    uint32_t version;
    uint32_t directory_size, directory_checksum;
} Header;

typedef struct {
    char text[2 * sizeof(SchemaId) + sizeof schema_ending];
} SchemaName;

static size_t record_size(const Record *record) {
    size_t size = sizeof *record + record->dimension_count * sizeof(uint64_t) +
                  record->payload_size + record->name_size;
    return (size + 7) & ~(size_t)7;
}

Record *record_create(Arena *arena, Record head, const uint64_t *lengths, Bytes payload,
                      const char *name) {
    head.payload_size = (uint32_t)payload.size;
    head.name_size = (uint16_t)(strnlen(name, UINT16_MAX - 1) + 1);
    Record *record = arena_zero(arena, record_size(&head), 1);
    if (!record) return NULL;
    *record = head;
    if (lengths) memcpy(record + 1, lengths, head.dimension_count * sizeof *lengths);
    if (payload.size) memcpy((void *)record_payload(record).data, payload.data, payload.size);
    memcpy((char *)record_name(record), name, head.name_size - 1u);
    return record;
}

const Record *record_next(Cursor *block) {
    const Record *record = (const Record *)block->at;
    if (block->left < sizeof *record || !cursor_take(block, record_size(record))) return NULL;
    return record->name_size && !record_name(record)[record->name_size - 1] ? record : NULL;
}

SegmentName segment_name(const SegmentKey *key) {
    uint64_t hash = hash_bytes(key->location, strlen(key->location)) ^
                    hash_bytes(key->format, strlen(key->format));
    SegmentName name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", hash, segment_ending);
    return name;
}

static bool read_exactly(int file, void *out, size_t size, uint64_t offset) {
    return pread(file, out, size, (off_t)offset) == (ssize_t)size;
}

static bool read_checked(const Segment *segment, SegmentBlock part, void *out) {
    if (part.offset + part.size <= segment->start.size)
        memcpy(out, segment->start.data + part.offset, part.size);
    else if (!read_exactly(segment->file, out, part.size, part.offset))
        return false;
    return libdeflate_crc32(0, out, part.size) == part.checksum;
}

static bool parse_directory(Segment *segment, Cursor directory, uint64_t file_size) {
    uint64_t offset = sizeof(Header) + directory.left;
    segment->key.location = cursor_string(&directory);
    segment->key.format = cursor_string(&directory);
    segment->key.variant = (uint32_t)cursor_le(&directory, 4);
    segment->record_count = cursor_le(&directory, 8);
    while (directory.left && !directory.failed) {
        segment->blocks = arena_grow(&segment->arena, segment->blocks, segment->block_count,
                                     sizeof(SegmentBlock));
        if (!segment->blocks) return false;
        SegmentBlock *block = &segment->blocks[segment->block_count++];
        block->offset = offset;
        block->size = (uint32_t)cursor_le(&directory, 4);
        block->checksum = (uint32_t)cursor_le(&directory, 4);
        block->first = cursor_string(&directory);
        offset += block->size;
    }
    return !directory.failed && offset == file_size;
}

bool segment_open(int folder, const char *name, Segment *out) {
    *out = (Segment){.file = openat(folder, name, O_RDONLY | O_CLOEXEC)};
    struct stat status;
    if (out->file < 0 || fstat(out->file, &status)) return false;
    size_t file_size = (size_t)status.st_size, size = MIN(file_size, (size_t)FIRST_READ);
    void *start = arena_alloc(&out->arena, size, 1);
    if (size < sizeof(Header) || !start || !read_exactly(out->file, start, size, 0)) return false;
    out->start = (Bytes){start, size};

    const Header *header = start;
    if (memcmp(header->magic, magic, sizeof magic) != 0 || header->version != INDEX_VERSION ||
        header->directory_size > file_size)
        return false;
    SegmentBlock part = {sizeof *header, header->directory_size, header->directory_checksum, NULL};
    void *directory = arena_alloc(&out->arena, part.size, 1);
    return directory && read_checked(out, part, directory) &&
           parse_directory(out, cursor_over(directory, part.size), file_size);
}

bool segment_find(int folder, const SegmentKey *key, Segment *out) {
    return segment_open(folder, segment_name(key).text, out) && out->key.variant == key->variant &&
           !strcmp(out->key.location, key->location) && !strcmp(out->key.format, key->format);
}

void segment_close(Segment *segment) {
    if (segment->file >= 0) close(segment->file);
    arena_free(&segment->arena);
}

Cursor segment_read(const Segment *segment, size_t block, void *memory) {
    SegmentBlock part = segment->blocks[block];
    return cursor_over(memory, read_checked(segment, part, memory) ? part.size : 0);
}

static Status write_failure(Error *err) {
    return error_set(err, ST_IO, "cannot write the file index: %s", strerror(errno));
}

static FILE *begin_file(int folder) {
    int file = openat(folder, unfinished, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    FILE *stream = file < 0 ? NULL : fdopen(file, "w");
    if (!stream && file >= 0) close(file);
    return stream;
}

/* No fsync: what a crash tears fails its checksum, and is made again. */
static Status finish_file(int folder, FILE *stream, const char *name, Error *err) {
    bool failed = ferror(stream);
    if (fclose(stream) || failed || renameat(folder, unfinished, folder, name)) {
        Status st = write_failure(err);
        unlinkat(folder, unfinished, 0);
        return st;
    }
    return ST_OK;
}

static void build_directory(const SegmentKey *key, const Record *const *records, size_t count,
                            Buffer *out) {
    buffer_append(out, key->location, strlen(key->location) + 1);
    buffer_append(out, key->format, strlen(key->format) + 1);
    buffer_le(out, key->variant, 4);
    buffer_le(out, count, 8);
    for (size_t i = 0; i < count;) {
        const Record *first = records[i];
        uint32_t size = 0, checksum = 0;
        for (; i < count && size < BLOCK_SIZE; i++) {
            checksum = libdeflate_crc32(checksum, records[i], record_size(records[i]));
            size += (uint32_t)record_size(records[i]);
        }
        buffer_le(out, size, 4);
        buffer_le(out, checksum, 4);
        buffer_append(out, record_name(first), first->name_size);
    }
}

Status segment_write(int folder, const SegmentKey *key, const Record *const *records, size_t count,
                     Error *err) {
    SegmentName name = segment_name(key);
    if (!count)
        return unlinkat(folder, name.text, 0) && errno != ENOENT ? write_failure(err) : ST_OK;
    Buffer directory = {0};
    build_directory(key, records, count, &directory);
    Status st = buffer_status(&directory, err);
    FILE *stream = st ? NULL : begin_file(folder);
    if (stream) {
        Header header = {.version = INDEX_VERSION,
                         .directory_size = (uint32_t)directory.size,
                         .directory_checksum = libdeflate_crc32(0, directory.data, directory.size)};
        memcpy(header.magic, magic, sizeof magic);
        fwrite(&header, sizeof header, 1, stream);
        fwrite(directory.data, directory.size, 1, stream);
        for (size_t i = 0; i < count; i++) fwrite(records[i], record_size(records[i]), 1, stream);
        st = finish_file(folder, stream, name.text, err);
    } else if (!st) {
        st = write_failure(err);
    }
    buffer_free(&directory);
    return st;
}

SchemaId schema_id(Bytes encoded) {
    SchemaId id;
    crypto_generichash(id.bytes, sizeof id.bytes, encoded.data, encoded.size, NULL, 0);
    return id;
}

static SchemaName schema_name(SchemaId id) {
    SchemaName name;
    sodium_bin2hex(name.text, sizeof name.text, id.bytes, sizeof id.bytes);
    memcpy(name.text + 2 * sizeof id.bytes, schema_ending, sizeof schema_ending);
    return name;
}

bool schema_file_read(int folder, SchemaId id, Arena *arena, Bytes *out) {
    int file = openat(folder, schema_name(id).text, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    struct stat status;
    size_t size = fstat(file, &status) ? 0 : (size_t)status.st_size;
    void *bytes = size > MAX_SCHEMA_SIZE ? NULL : arena_alloc(arena, size, 1);
    bool is_read = bytes && read_exactly(file, bytes, size, 0);
    close(file);
    *out = (Bytes){bytes, size};
    return is_read && !memcmp(schema_id(*out).bytes, id.bytes, sizeof id.bytes);
}

Status schema_file_write(int folder, SchemaId id, Bytes encoded, Error *err) {
    FILE *stream = begin_file(folder);
    if (!stream) return write_failure(err);
    fwrite(encoded.data, encoded.size, 1, stream);
    return finish_file(folder, stream, schema_name(id).text, err);
}

bool name_is_segment(const char *name) {
    const char *ending = strrchr(name, '.');
    return ending && !strcmp(ending, segment_ending);
}

bool name_is_schema(const char *name, SchemaId *id) {
    size_t digits = 2 * sizeof id->bytes;
    return strlen(name) > digits && !strcmp(name + digits, schema_ending) &&
           !sodium_hex2bin(id->bytes, sizeof id->bytes, name, digits, NULL, NULL, NULL);
}
