/* archive.h: a ZIP whose members grow side by side, each in a scratch file until the end. */
#pragma once

#include "query/output/errand.h"
#include "query/output/writer.h"

/* As the format numbers them. */
typedef enum { METHOD_STORED = 0, METHOD_DEFLATE = 8, METHOD_ZSTD = 93 } ArchiveMethod;

enum { MOST_MEMBERS = 4, ARCHIVE_PIECES = 8 };

typedef struct {
    Buffer pending; /* the caller appends here, and then calls archive_absorb */
    const char *name;
    int file;
    ArchiveMethod method;
    struct ZSTD_CCtx_s *zstd;
    uint32_t crc;
    uint64_t size, file_size, file_position;
} ArchiveMember;

/* Set the output and the method, and zero the rest. */
typedef struct {
    Errand packing; /* of `text` into the member `target` */
    Output *output;
    ArchiveMethod method;
    ArchiveMember members[MOST_MEMBERS];
    size_t count;
    ArchiveMember *target;
    bool is_last;
    Buffer text, pieces[ARCHIVE_PIECES];
} Archive;

/* Borrows the name. */
Status archive_add(Archive *archive, const char *name, Error *err);
/* Moves a member's pending bytes to its file, once there are enough. */
Status archive_absorb(Archive *archive, ArchiveMember *member, Error *err);
/* Makes it the output. */
Status archive_finish(Archive *archive, Error *err);
void archive_free(Archive *archive);
