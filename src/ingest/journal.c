#include "ingest/journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <pthread.h>
#include <semaphore.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/log.h"
#include "ingest/files.h"

#define MAGIC "PHAROSJL"
enum { FORMAT_VERSION = 1, HEADER_BYTES = 20, SEGMENT_BYTES = 32 << 20, NAME_ROOM = 32 };
enum { CRC_BYTES = 4, FIXED_BYTES = 22, PARTS = 4, AROUND_PART = 5 };

typedef struct Segment {
    struct Segment *older;
    uint32_t number;
    int file;
    uint64_t size;
    size_t users; /* its entries that are not released, and one more while it is the newest */
} Segment;

typedef struct Commit {
    struct Commit *next;
    JournalEntry *entries;
    size_t count;
    Buffer bytes; /* all but the last entry's text, which is written from where it lies */
    sem_t woken;  /* when it is done, or has become the writer */
    bool is_done;
    Status status;
    Error *err;
} Commit;

struct Journal {
    const char *path;
    int folder;
    uint64_t identity, limit;
    Delivery *deliver;
    OnSegment *on_segment;
    void *context;
    _Atomic uint64_t size;
    bool is_broken, needs_segment; /* only the writer uses these */

    pthread_mutex_t lock;    /* guards the rest, and each segment's users */
    Segment *newest, *spent; /* the second are deleted, but still open */
    Commit *waiting, **waiting_end;
    bool has_writer;
};

static const char *segment_name(uint32_t number, char name[NAME_ROOM]) {
    snprintf(name, NAME_ROOM, "%010" PRIu32 ".log", number);
    return name;
}

static Segment **find_segment(Journal *journal, uint64_t position) {
    Segment **link = &journal->newest;
    while ((*link)->number != position >> 32) link = &(*link)->older;
    return link;
}

void journal_release(Journal *journal, uint64_t position) {
    pthread_mutex_lock(&journal->lock);
    Segment **link = find_segment(journal, position), *segment = *link;
    if (!--segment->users) {
        char name[NAME_ROOM];
        unlinkat(journal->folder, segment_name(segment->number, name), 0);
        journal->size -= segment->size;
        *link = segment->older;
        segment->older = journal->spent;
        journal->spent = segment;
    }
    pthread_mutex_unlock(&journal->lock);
}

static void close_segments(Segment *segments) {
    for (Segment *segment; (segment = segments); free(segment)) {
        segments = segment->older;
        close(segment->file);
    }
}

void journal_sweep(Journal *journal) {
    pthread_mutex_lock(&journal->lock);
    Segment *spent = journal->spent;
    journal->spent = NULL;
    pthread_mutex_unlock(&journal->lock);
    close_segments(spent);
}

/* Takes the file, also on failure. */
static Status push_segment(Journal *journal, uint32_t number, int file, uint64_t size, Error *err) {
    Segment *segment = malloc(sizeof *segment);
    if (!segment) {
        close(file);
        return error_nomem(err);
    }
    pthread_mutex_lock(&journal->lock);
    Segment *older = journal->newest;
    *segment = (Segment){older, number, file, size, .users = 1};
    journal->newest = segment;
    pthread_mutex_unlock(&journal->lock);
    journal->size += size;
    if (older) journal_release(journal, (uint64_t)older->number << 32);
    return ST_OK;
}

static Status begin_segment(Journal *journal, Error *err) {
    uint32_t number = journal->newest ? journal->newest->number + 1 : 1;
    char name[NAME_ROOM], header[HEADER_BYTES] = MAGIC;
    memcpy(header + 8, &(uint32_t){FORMAT_VERSION}, 4);
    memcpy(header + 12, &journal->identity, 8);
    TRY(journal->on_segment(journal->context, err));
    TRY(file_store(journal->path, segment_name(number, name), (Span){header, sizeof header}, err));
    int file = openat(journal->folder, name, O_RDWR | O_CLOEXEC);
    return file < 0 ? error_from_errno(err)
                    : push_segment(journal, number, file, HEADER_BYTES, err);
}

static Status deliver(Journal *journal, JournalEntry *entry, uint64_t offset, Error *err) {
    pthread_mutex_lock(&journal->lock);
    journal->newest->users++;
    entry->position = (uint64_t)journal->newest->number << 32 | offset;
    pthread_mutex_unlock(&journal->lock);
    return journal->deliver(journal->context, entry, err);
}

static bool decode(Span *bytes, JournalEntry *out, bool *goes_on) {
    Cursor cursor = cursor_over(bytes->at, bytes->size);
    cursor_take(&cursor, CRC_BYTES);
    out->size = (uint32_t)cursor_le(&cursor, 4);
    out->arrived = (int64_t)cursor_le(&cursor, 8);
    out->rows = (uint32_t)cursor_le(&cursor, 4);
    out->kind = (EntryKind)cursor_le(&cursor, 1);
    *goes_on = cursor_le(&cursor, 1);
    Span *parts[PARTS] = {&out->table, &out->origin, &out->shape, &out->text};
    for (size_t i = 0; i < PARTS; i++) {
        parts[i]->size = cursor_le(&cursor, 4);
        parts[i]->at = (const char *)cursor_take(&cursor, parts[i]->size + 1);
    }
    if (cursor.failed || out->size != bytes->size - cursor.left || out->kind >= ENTRY_KINDS)
        return false;
    *bytes = span_skip(*bytes, out->size);
    return true;
}

bool entry_next(Span *bytes, JournalEntry *out) {
    return decode(bytes, out, &(bool){false});
}

/* The size of the whole commit that the bytes begin with, or 0. */
static size_t commit_size(Span bytes) {
    Span rest = bytes;
    JournalEntry entry;
    for (bool goes_on = true; goes_on;) {
        const char *at = rest.at;
        if (!decode(&rest, &entry, &goes_on)) return 0;
        uint32_t sum = libdeflate_crc32(0, at + CRC_BYTES, entry.size - CRC_BYTES);
        if (memcmp(at, &sum, CRC_BYTES) != 0) return 0;
    }
    return bytes.size - rest.size;
}

/* A crash tears only the end, which was never acknowledged. Anything with a whole commit after it
 * is damage, so the segment is kept under another name and the rest is still read. */
static Status replay(Journal *journal, const char *name, Span bytes, Error *err) {
    for (size_t offset = HEADER_BYTES, sound_end = offset; offset < bytes.size;) {
        Span commit = span_skip(bytes, offset);
        if (!(commit.size = commit_size(commit))) {
            offset++;
            continue;
        }
        if (offset > sound_end) {
            char kept[NAME_ROOM + sizeof ".damaged"];
            snprintf(kept, sizeof kept, "%.*s.damaged", NAME_ROOM, name);
            if (linkat(journal->folder, name, journal->folder, kept, 0) && errno != EEXIST)
                return error_from_errno(err);
            log_write(LOG_ERROR,
                      "%s/%s: bytes %zu to %zu are damaged, and their rows are not loaded",
                      journal->path, kept, sound_end, offset);
        }
        for (JournalEntry entry; entry_next(&commit, &entry); offset += entry.size)
            TRY(deliver(journal, &entry, offset, err));
        sound_end = offset;
    }
    return ST_OK;
}

static Status check_header(Journal *journal, Span bytes, Error *err) {
    Cursor header = cursor_over(bytes.at, bytes.size);
    TRY(stamp_check(&header, MAGIC, FORMAT_VERSION, "a Pharos journal", err));
    uint64_t identity = cursor_le(&header, 8);
    if (header.failed) return error_set(err, ST_CORRUPT, "its header is cut short");
    if (journal->newest && identity != journal->identity)
        return error_set(err, ST_CORRUPT, "it belongs to another journal");
    journal->identity = identity;
    return ST_OK;
}

static Status recover_segment(Journal *journal, const char *name, Error *err) {
    int file = openat(journal->folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return error_from_errno(err);
    Buffer contents = {0};
    Status st = file_load(file, UINT32_MAX, &contents, err);
    Span bytes = buffer_span(&contents);
    if (!st) st = check_header(journal, bytes, err);
    /* A process that was killed may have left entries that are not on disk yet. */
    if (!st && fdatasync(file)) st = error_from_errno(err);
    if (st) close(file);
    if (!st) st = push_segment(journal, (uint32_t)strtoul(name, NULL, 10), file, bytes.size, err);
    if (!st) st = replay(journal, name, bytes, err);
    buffer_free(&contents);
    return st ? error_wrap(err, st, "%s", name) : ST_OK;
}

static int is_segment(const struct dirent *entry) {
    size_t digits = strspn(entry->d_name, "0123456789");
    return digits && !strcmp(entry->d_name + digits, ".log");
}

static Status recover(Journal *journal, Error *err) {
    struct dirent **names;
    journal->folder = open(journal->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int count = journal->folder < 0 ? -1 : scandir(journal->path, &names, is_segment, alphasort);
    if (count < 0) return error_from_errno(err);
    Status st = ST_OK;
    for (int i = 0; i < count; i++) {
        if (!st) st = recover_segment(journal, names[i]->d_name, err);
        free(names[i]);
    }
    free(names);
    return st;
}

Status journal_open(const char *folder, uint64_t limit, Delivery *deliver_to, OnSegment *on_segment,
                    void *context, Journal **out, Error *err) {
    Journal *journal = *out = malloc(sizeof *journal);
    if (!journal) return error_nomem(err);
    *journal = (Journal){.path = folder,
                         .limit = limit,
                         .deliver = deliver_to,
                         .on_segment = on_segment,
                         .context = context,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .waiting_end = &journal->waiting};
    randombytes_buf(&journal->identity, sizeof journal->identity);
    Status st = recover(journal, err);
    /* Nothing is added to an old segment, whose end may be torn. */
    journal->needs_segment = journal->newest;
    if (!st && !journal->newest) st = begin_segment(journal, err);
    return st ? error_wrap(err, st, "cannot open the journal %s", folder) : ST_OK;
}

void journal_close(Journal *journal) {
    if (!journal) return;
    close_segments(journal->newest);
    close_segments(journal->spent);
    if (journal->folder >= 0) close(journal->folder);
    free(journal);
}

uint64_t journal_identity(const Journal *journal) {
    return journal->identity;
}

bool journal_is_crowded(const Journal *journal) {
    return journal->size > journal->limit / 2;
}

Status journal_read(Journal *journal, uint64_t position, size_t size, Buffer *out, Error *err) {
    pthread_mutex_lock(&journal->lock);
    int file = (*find_segment(journal, position))->file;
    pthread_mutex_unlock(&journal->lock);
    void *room = buffer_extend(out, size);
    return room ? file_read_all(file, room, size, (uint32_t)position, err) : error_nomem(err);
}

static void encode(JournalEntry *entry, bool goes_on, Buffer *out) {
    const Span parts[PARTS] = {entry->table, entry->origin, entry->shape, entry->text};
    size_t start = out->size;
    entry->size = FIXED_BYTES;
    for (size_t i = 0; i < PARTS; i++) entry->size += parts[i].size + AROUND_PART;
    buffer_le(out, 0, CRC_BYTES);
    buffer_le(out, entry->size, 4);
    buffer_le(out, (uint64_t)entry->arrived, 8);
    buffer_le(out, entry->rows, 4);
    buffer_le(out, entry->kind, 1);
    buffer_le(out, goes_on, 1);
    for (size_t i = 0; i < PARTS; i++) {
        buffer_le(out, parts[i].size, 4);
        if (i == PARTS - 1 && !goes_on) break;
        if (parts[i].size) buffer_append(out, parts[i].at, parts[i].size);
        buffer_le(out, 0, 1);
    }
    if (out->failed) return;
    uint32_t sum =
        libdeflate_crc32(0, out->data + start + CRC_BYTES, out->size - start - CRC_BYTES);
    if (!goes_on) sum = libdeflate_crc32(sum, entry->text.at, entry->text.size + 1);
    memcpy(out->data + start, &sum, CRC_BYTES);
}

static Status write_commit(Journal *journal, const Commit *commit, uint64_t *end, Error *err) {
    Span text = commit->entries[commit->count - 1].text;
    struct iovec parts[] = {{commit->bytes.data, commit->bytes.size},
                            {(void *)text.at, text.size + 1}};
    size_t size = parts[0].iov_len + parts[1].iov_len;
    errno = ENOSPC; /* the cause of a short write */
    if (pwritev(journal->newest->file, parts, COUNT_OF(parts), (off_t)*end) != (ssize_t)size)
        return error_from_errno(err);
    *end += size;
    return ST_OK;
}

static uint64_t segment_limit(const Journal *journal) {
    return MIN(SEGMENT_BYTES, journal->limit / 4);
}

static Status write_and_sync(Journal *journal, const Commit *commits, Error *err) {
    if (journal->is_broken)
        return error_set(err, ST_IO, "it has failed, and the server must be restarted");
    if (journal->needs_segment || journal->newest->size > segment_limit(journal))
        TRY(begin_segment(journal, err));
    journal->needs_segment = false;
    if (journal->size >= journal->limit)
        return error_set(err, ST_LIMIT,
                         "it is full of rows that wait to be loaded (PHAROS_INGEST_BACKLOG_MB)");
    Segment *segment = journal->newest;
    uint64_t end = segment->size;
    Status st = ST_OK;
    for (; !st && commits; commits = commits->next) st = write_commit(journal, commits, &end, err);
    if (!st && fdatasync(segment->file)) st = error_from_errno(err);
    if (st) journal->is_broken = ftruncate(segment->file, (off_t)segment->size) != 0;
    return st;
}

static Status deliver_commits(Journal *journal, const Commit *commits, Error *err) {
    Segment *segment = journal->newest;
    for (; commits; commits = commits->next)
        for (JournalEntry *entry = commits->entries; entry < commits->entries + commits->count;
             entry++) {
            Status st = deliver(journal, entry, segment->size, err);
            if ((journal->is_broken = st)) return st;
            segment->size += entry->size;
            journal->size += entry->size;
        }
    return ST_OK;
}

static size_t commit_bytes(const Commit *commit) {
    return commit->bytes.size + commit->entries[commit->count - 1].text.size;
}

/* For the first commit that waits. A round is bounded, so that offsets fit their 32 bits. Threads
 * are woken outside the lock, or they would only go to sleep on that. */
static void write_round(Journal *journal) {
    pthread_mutex_lock(&journal->lock);
    Commit *commits = journal->waiting, *last = commits;
    for (size_t size = commit_bytes(last); last->next && size < SEGMENT_BYTES;
         size += commit_bytes(last))
        last = last->next;
    if (!(journal->waiting = last->next)) journal->waiting_end = &journal->waiting;
    last->next = NULL;
    pthread_mutex_unlock(&journal->lock);
    Error err;
    Status st = write_and_sync(journal, commits, &err);
    if (!st) st = deliver_commits(journal, commits, &err);
    pthread_mutex_lock(&journal->lock);
    Commit *heir = journal->waiting;
    journal->has_writer = heir;
    pthread_mutex_unlock(&journal->lock);
    if (heir) sem_post(&heir->woken);
    for (Commit *next; commits; commits = next) {
        next = commits->next;
        if (st)
            commits->status = error_set(commits->err, st, "the journal took no rows: %s", err.text);
        commits->is_done = true;
        sem_post(&commits->woken);
    }
}

static void await_turn(Journal *journal, Commit *commit) {
    sem_init(&commit->woken, 0, 0);
    pthread_mutex_lock(&journal->lock);
    *journal->waiting_end = commit;
    journal->waiting_end = &commit->next;
    bool waits = journal->has_writer;
    journal->has_writer = true;
    pthread_mutex_unlock(&journal->lock);
    while (waits && sem_wait(&commit->woken)) continue;
    if (!commit->is_done) write_round(journal);
    sem_destroy(&commit->woken);
}

Status journal_commit(Journal *journal, JournalEntry *entries, size_t count, Error *err) {
    if (!count) return ST_OK;
    Commit commit = {.entries = entries, .count = count, .err = err};
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) size += entries[i].text.size;
    if (size > MOST_TEXT_BYTES + MOST_TEXT_BYTES / 2)
        return error_set(err, ST_INVALID, "the rows are too many for one request");
    for (size_t i = 0; i < count; i++) encode(&entries[i], i + 1 < count, &commit.bytes);
    if (!(commit.status = buffer_status(&commit.bytes, err))) await_turn(journal, &commit);
    buffer_free(&commit.bytes);
    return commit.status;
}
