/* journal.h: the log that holds every acknowledged row until its table has it. Thread-safe.
 *
 * It is a folder of numbered segments. Each begins with "PHAROSJL", the format's version (4 bytes)
 * and the journal's identity (8). An entry is a CRC-32 of what follows (4), its whole size (4), the
 * time of its arrival (8), its rows (4), its kind (1), whether its commit goes on (1), and then its
 * table, origin, shape and text, each as a size (4), the bytes and a NUL. Numbers are
 * little-endian.
 *
 * 1. An entry's position, its segment's number and its offset there, is never used twice.
 * 2. Entries are delivered in the order of their positions, and only once they are on disk.
 * 3. A commit is delivered whole or not at all, also after a crash.
 * 4. A segment is deleted when each of its entries has been released, unless it is the newest. */
#pragma once

#include "format/text/records.h"

enum { MOST_TEXT_BYTES = 1 << 30 };

typedef enum {
    ENTRY_ROWS,
    ENTRY_ARCHIVED_ROWS, /* which the archive has already */
    ENTRY_ARCHIVE_ONLY,  /* rows that are summarised, and not stored */
    ENTRY_SUMMARY,       /* see summary.h */
    ENTRY_KINDS
} EntryKind;

typedef struct {
    EntryKind kind;
    uint32_t rows;
    int64_t arrived;   /* microseconds since 1970 */
    Span table;        /* "database.table" */
    Span origin;       /* lets its source tell, after a crash, that it has been taken */
    Span shape, text;  /* a NUL follows the text */
    uint64_t position; /* the journal sets these two */
    uint32_t size;
} JournalEntry;

typedef struct Journal Journal;
/* Called on one thread at a time. A failure leaves the journal refusing all further commits. */
typedef Status Delivery(void *context, const JournalEntry *entry, Error *err);
/* Called before a new segment begins, after which the entries so far may be deleted. */
typedef Status OnSegment(void *context, Error *err);

/* Delivers the entries that are there, which a table may have already. Borrows the folder's name.
 * Close *out also on failure. */
Status journal_open(const char *folder, uint64_t limit, Delivery *deliver, OnSegment *on_segment,
                    void *context, Journal **out, Error *err);
/* Accepts NULL. */
void journal_close(Journal *journal);
uint64_t journal_identity(const Journal *journal);

/* Returns when the entries are on disk and delivered; commits that wait share one fsync. ST_LIMIT
 * while the journal is at its limit, and ST_IO if the disk refuses. */
Status journal_commit(Journal *journal, JournalEntry *entries, size_t count, Error *err);
/* Appends the bytes of neighbouring entries that have not been released. */
Status journal_read(Journal *journal, uint64_t position, size_t size, Buffer *out, Error *err);
void journal_release(Journal *journal, uint64_t position);
/* Frees the room of deleted segments, which takes too long for a load to wait. */
void journal_sweep(Journal *journal);
/* Whether it is half full, so that buffers should not wait for their thresholds. */
bool journal_is_crowded(const Journal *journal);

/* Decodes the first of the entries that journal_read gave, all but its position. */
bool entry_next(Span *bytes, JournalEntry *out);
