/* A server's own indexing: the periodic pass, and the files that its queries had to open. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "index/update.h"

enum {
    MAX_SUGGESTED = 1 << 17, /* later queries suggest the rest again */
    /* A segment is rewritten for suggestions that are at least one in this many of its records.
     * Fewer cost a query little, and wait for the periodic pass. */
    RECORDS_PER_SUGGESTION = 256,
    LOWEST_PRIORITY = 19,
};

/* Lets the query that made a suggestion finish, and others join it. */
#define SUGGESTION_DELAY (NANOS_PER_SECOND / 10)

typedef struct {
    const Format *format;
    Entry entry;
} Suggestion;

typedef struct {
    Map by_path; /* to Suggestion */
    Arena arena;
    int64_t due;
} Suggestions;

typedef struct Background {
    Job job;
    const Index *index;
    /* Threads inherit their priority from the one that starts them, so this work has a pool and a
     * store of its own. URLs need the secrets of the shared store. */
    Pool *pool;
    Store *store;
    Access root, urls;
    pthread_mutex_t lock; /* guards the suggestions */
    pthread_cond_t wake;
    Suggestions suggestions;
} Background;

static void suggestions_free(Suggestions *suggestions) {
    map_free(&suggestions->by_path);
    arena_free(&suggestions->arena);
}

static void suggestions_add(Suggestions *suggestions, const Format *format, const Entry *entry) {
    MapSlot *slot =
        map_put(&suggestions->by_path, &suggestions->arena, entry->path, strlen(entry->path) + 1);
    if (slot && !slot->value) slot->value = ARENA_NEW(&suggestions->arena, Suggestion, 1);
    Suggestion *suggestion = slot ? slot->value : NULL;
    if (!suggestion) return;
    *suggestion = (Suggestion){format, *entry};
    suggestion->entry.path = slot->key;
}

void index_suggest(Index *index, const Format *format, const Entry *entries, size_t count) {
    Background *background = index->background;
    if (!background || !count || !format->open) return;
    pthread_mutex_lock(&background->lock);
    Suggestions *suggestions = &background->suggestions;
    if (!suggestions->due) suggestions->due = clock_steady() + SUGGESTION_DELAY;
    for (size_t i = 0; i < count && suggestions->by_path.count < MAX_SUGGESTED; i++)
        suggestions_add(suggestions, format, &entries[i]);
    pthread_cond_signal(&background->wake);
    pthread_mutex_unlock(&background->lock);
}

static bool is_worth_rewriting(int index_folder, const Folder *folder) {
    Segment segment;
    uint64_t records =
        segment_find(index_folder, &folder->key, &segment) ? segment.record_count : 0;
    segment_close(&segment);
    return records / RECORDS_PER_SUGGESTION <= folder->count;
}

static Status index_suggested(Background *background, const Suggestions *suggestions,
                              Access *access, Error *err) {
    Folders folders = {0};
    Status st = ST_OK;
    for (size_t i = 0; !st && i < suggestions->by_path.capacity; i++) {
        Suggestion *it = suggestions->by_path.slots[i].value;
        if (it && (strstr(it->entry.path, "://") != NULL) == access->may_name_urls)
            st = folders_add(&folders, background->index, it->format, (EntryList){&it->entry, 1},
                             err);
    }
    folders_sort(&folders);
    size_t kept = 0;
    int folder = index_folder(background->index);
    for (size_t i = 0; i < folders.count; i++)
        if (is_worth_rewriting(folder, folders.items[i])) folders.items[kept++] = folders.items[i];
    if (folder >= 0) close(folder);
    Update update = {.index = background->index,
                     .access = access,
                     .pool = background->pool,
                     .most_files = UINT64_MAX,
                     .progress = &(IndexProgress){0}};
    if (!st) st = update_folders(&update, folders.items, kept, err);
    folders_free(&folders);
    return st;
}

static Status run_pass(Background *background, Error *err) {
    const Settings *settings = background->index->settings;
    IndexProgress progress = {0};
    Update update = {.index = background->index,
                     .access = &background->root,
                     .pool = background->pool,
                     .pattern =
                         settings->file_stats_scan_prefix ? settings->file_stats_scan_prefix : "",
                     .most_files = settings->file_stats_batch_files,
                     .progress = &progress};
    TRY(update_all(&update, err));
    log_write(progress.segments ? LOG_INFO : LOG_DEBUG,
              "file index: %" PRIu64 " analyzed, %" PRIu64 " failed, %" PRIu64 " pending",
              (uint64_t)progress.analyzed, (uint64_t)progress.failed, (uint64_t)progress.pending);
    return ST_OK;
}

/* Waits for the next pass or for suggestions, and takes those that are due. */
static Suggestions await_work(Background *background, int64_t next_pass) {
    Suggestions taken = {0};
    pthread_mutex_lock(&background->lock);
    while (!background->root.cancelled) {
        int64_t due = background->suggestions.due, now = clock_steady();
        if (due && due <= now) {
            taken = background->suggestions;
            background->suggestions = (Suggestions){0};
        }
        if (taken.due || next_pass <= now) break;
        int64_t until = due ? MIN(due, next_pass) : next_pass;
        pthread_cond_clockwait(
            &background->wake, &background->lock, CLOCK_MONOTONIC,
            &(struct timespec){until / NANOS_PER_SECOND, until % NANOS_PER_SECOND});
    }
    pthread_mutex_unlock(&background->lock);
    return taken;
}

/* An interval of 0 means no periodic pass. */
static int64_t time_of_next_pass(const Settings *settings) {
    uint64_t seconds = settings->file_stats_interval_secs;
    return clock_steady() +
           (int64_t)(seconds && seconds < INT32_MAX ? seconds : INT32_MAX) * NANOS_PER_SECOND;
}

static void run_background(Job *job) {
    Background *background = (Background *)job;
    const Settings *settings = background->index->settings;
    setpriority(PRIO_PROCESS, (id_t)gettid(), LOWEST_PRIORITY); /* on Linux, of this thread alone */
    int64_t next_pass = settings->file_stats_on_startup ? 0 : time_of_next_pass(settings);
    while (!background->root.cancelled) {
        Suggestions suggestions = await_work(background, next_pass);
        Error err;
        Status st = index_suggested(background, &suggestions, &background->root, &err);
        if (!st) st = index_suggested(background, &suggestions, &background->urls, &err);
        suggestions_free(&suggestions);
        if (next_pass <= clock_steady()) {
            if (!st) st = run_pass(background, &err);
            next_pass = time_of_next_pass(settings);
        }
        if (st && st != ST_CANCELLED) log_write(LOG_WARN, "file index: %s", err.text);
    }
}

void background_stop(Background *background) {
    if (!background) return;
    pthread_mutex_lock(&background->lock);
    background->root.cancelled = background->urls.cancelled = true;
    pthread_cond_signal(&background->wake);
    pthread_mutex_unlock(&background->lock);
    pool_destroy(background->pool);
    store_close(background->store);
    suggestions_free(&background->suggestions);
    free(background);
}

Status index_start_background(Index *index, Error *err) {
    const Settings *settings = index->settings;
    if (!settings->file_stats_enable) return ST_OK;
    Background *background = malloc(sizeof *background);
    if (!background) return error_nomem(err);
    size_t threads = settings->file_stats_concurrency;
    *background = (Background){.job = {.run = run_background},
                               .index = index,
                               .pool = pool_create(threads ? threads : MAX(cpu_count() / 4, 2)),
                               .urls = {.store = index->store, .may_name_urls = true},
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .wake = PTHREAD_COND_INITIALIZER};
    Status st = background->pool ? store_open(store_root(index->store), settings, background->pool,
                                              &background->store, err)
                                 : error_nomem(err);
    background->root.store = background->store;
    if (!st && !pool_submit(background->pool, &background->job))
        st = error_set(err, ST_NOMEM, "cannot start a thread for the file index");
    if (st)
        background_stop(background);
    else
        index->background = background;
    return st;
}
