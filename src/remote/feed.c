#include "remote/feed.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* A batch ends at either of the first two. */
enum { BATCH_ROWS = 8192, BATCH_BYTES = 1 << 20 };
enum { POLL_NANOS = 20000000 };

typedef struct Batch {
    Cells *cells;
    ArrowArray rows;
    bool is_delivered; /* until the query is done with it */
    struct Batch *next;
} Batch;

typedef struct {
    RowReader reader;
    Feed *feed;
    FeedWork *work;
    Batch batches[2], *filling;
    size_t rows, bytes;
    atomic_uint_fast64_t all_rows; /* tells the query that the database is alive */
    int socket;                    /* a duplicate, as the library may close its own; or -1 */
    Arena arena;
} Thread;

/* The lock guards all of it, and each thread's socket and delivered batches. */
struct Feed {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Database *database;
    Thread *threads[MOST_READERS];
    size_t thread_count, running;
    Batch *waiting, *lent;
    bool is_stopped;
    bool is_abandoned; /* the last thread frees it */
    Status status;
    Error err;
};

static void free_feed(Feed *feed) {
    for (size_t t = 0; t < feed->thread_count; t++) {
        Thread *thread = feed->threads[t];
        for (Batch *batch = thread->batches; batch < thread->batches + 2; batch++)
            for (size_t i = 0; batch->cells && i < thread->reader.count; i++)
                cells_free(&batch->cells[i]);
        arena_free(&thread->arena);
        free(thread);
    }
    database_release(feed->database);
    pthread_cond_destroy(&feed->changed);
    pthread_mutex_destroy(&feed->lock);
    free(feed);
}

static Status check_wanted(const Feed *feed, Error *err) {
    return feed->is_stopped ? error_set(err, ST_CANCELLED, "the query has ended") : ST_OK;
}

static void deliver(Thread *thread) {
    Feed *feed = thread->feed;
    Batch *batch = thread->filling, **last = &feed->waiting;
    batch->rows.length = (int64_t)thread->rows;
    for (size_t i = 0; i < thread->reader.count; i++)
        batch->rows.children[i] = cells_array(&batch->cells[i]);
    pthread_mutex_lock(&feed->lock);
    while (*last) last = &(*last)->next;
    *last = batch;
    batch->next = NULL;
    batch->is_delivered = true;
    pthread_mutex_unlock(&feed->lock);
    pthread_cond_broadcast(&feed->changed);
}

static Status take_other_batch(Thread *thread, Error *err) {
    Feed *feed = thread->feed;
    Batch *batch = &thread->batches[thread->filling == thread->batches];
    pthread_mutex_lock(&feed->lock);
    while (batch->is_delivered && !feed->is_stopped) pthread_cond_wait(&feed->changed, &feed->lock);
    Status st = check_wanted(feed, err);
    pthread_mutex_unlock(&feed->lock);
    if (st) return st;
    for (size_t i = 0; i < thread->reader.count; i++) cells_clear(&batch->cells[i]);
    thread->filling = batch;
    thread->reader.cells = batch->cells;
    thread->rows = thread->bytes = 0;
    return ST_OK;
}

Status feed_end_row(RowReader *reader, size_t size, Error *err) {
    Thread *thread = (Thread *)reader;
    atomic_store_explicit(&thread->all_rows, thread->all_rows + 1, memory_order_relaxed);
    if (++thread->rows < BATCH_ROWS && (thread->bytes += size) < BATCH_BYTES) return ST_OK;
    deliver(thread);
    return take_other_batch(thread, err);
}

static Status make_batches(Thread *thread, Error *err) {
    RowReader *reader = &thread->reader;
    for (Batch *batch = thread->batches; batch < thread->batches + 2; batch++) {
        batch->cells = ARENA_NEW(&thread->arena, Cells, reader->count);
        batch->rows.children = ARENA_NEW(&thread->arena, ArrowArray *, reader->count);
        batch->rows.n_children = (int64_t)reader->count;
        if (!batch->cells || !batch->rows.children) return error_nomem(err);
        for (size_t i = 0; i < reader->count; i++)
            TRY(cells_init(&batch->cells[i],
                           &reader->database->table.columns[reader->columns[i]].field, BATCH_ROWS,
                           err));
    }
    return take_other_batch(thread, err);
}

static Status connect_and_work(Thread *thread, Error *err) {
    RowReader *reader = &thread->reader;
    const DatabaseKind *kind = reader->database->kind;
    if (!reader->connection)
        reader->connection = atomic_exchange(&reader->database->idle_connection, NULL);
    if (!reader->connection) TRY(kind->connect(reader->database, &reader->connection, err));
    pthread_mutex_lock(&thread->feed->lock);
    if (kind->socket) thread->socket = fcntl(kind->socket(reader->connection), F_DUPFD_CLOEXEC, 0);
    pthread_mutex_unlock(&thread->feed->lock);
    TRY(make_batches(thread, err));
    TRY(thread->work(reader, err));
    if (thread->rows) deliver(thread);
    return ST_OK;
}

/* Says how the work went before disconnecting, which may take long. */
static void finish(Thread *thread, Status st, const Error *err) {
    Feed *feed = thread->feed;
    pthread_mutex_lock(&feed->lock);
    if (thread->socket >= 0) close(thread->socket);
    thread->socket = -1;
    if (st && !feed->status) {
        feed->status = st;
        feed->err = *err;
    }
    bool is_reusable = !st && !feed->is_stopped;
    pthread_mutex_unlock(&feed->lock);
    void *connection = thread->reader.connection;
    if (is_reusable) connection = atomic_exchange(&feed->database->idle_connection, connection);
    if (connection) feed->database->kind->disconnect(connection);

    pthread_mutex_lock(&feed->lock);
    bool is_last = !--feed->running && feed->is_abandoned;
    pthread_cond_broadcast(&feed->changed);
    pthread_mutex_unlock(&feed->lock);
    if (is_last) free_feed(feed);
}

static void *run(void *thread) {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);
    Error err;
    finish(thread, connect_and_work(thread, &err), &err);
    return NULL;
}

/* Copies what the model borrows. */
static Status add_thread(Feed *feed, FeedWork *work, RowReader model, Error *err) {
    Thread *thread = malloc(sizeof *thread);
    if (!thread) return error_nomem(err);
    *thread = (Thread){model, feed, work, .socket = -1};
    RowReader *reader = &thread->reader;
    reader->sql = arena_strdup(&thread->arena, model.sql);
    if (model.count)
        reader->columns = arena_copy(&thread->arena, model.columns, model.count * sizeof(size_t));
    pthread_t id;
    pthread_mutex_lock(&feed->lock);
    feed->threads[feed->thread_count++] = thread;
    bool is_started =
        reader->sql && (reader->columns || !model.count) && !pthread_create(&id, NULL, run, thread);
    feed->running += is_started;
    pthread_mutex_unlock(&feed->lock);
    if (!is_started) return error_nomem(err);
    pthread_detach(id);
    return ST_OK;
}

Status feed_fork(RowReader *reader, FeedWork *work, void *connection, const char *sql, Error *err) {
    RowReader model = {reader->database, connection, sql, reader->columns, reader->count, NULL};
    Status st = add_thread(((Thread *)reader)->feed, work, model, err);
    if (st) reader->database->kind->disconnect(connection);
    return st;
}

Status feed_start(Database *database, FeedWork *work, const char *sql, const size_t *columns,
                  size_t count, void **stream, Error *err) {
    Feed *feed = *stream = malloc(sizeof *feed);
    if (!feed) return error_nomem(err);
    *feed = (Feed){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .database = database};
    database->references++;
    return add_thread(feed, work, (RowReader){database, NULL, sql, columns, count, NULL}, err);
}

static void wait_briefly(Feed *feed) {
    int64_t until = clock_now() + POLL_NANOS;
    pthread_cond_timedwait(&feed->changed, &feed->lock,
                           &(struct timespec){until / NANOS_PER_SECOND, until % NANOS_PER_SECOND});
}

static Status await_batch(Feed *feed, Error *err) {
    unsigned timeout = feed->database->timeout_secs;
    uint64_t rows_seen = 0;
    int64_t heard = clock_steady();
    while (!feed->status && !feed->waiting && feed->running) {
        uint64_t rows = 0;
        for (size_t t = 0; t < feed->thread_count; t++) rows += feed->threads[t]->all_rows;
        if (rows != rows_seen) heard = clock_steady();
        rows_seen = rows;
        TRY(access_check_cancelled(feed->database->access, err));
        if (timeout && clock_steady() - heard > timeout * NANOS_PER_SECOND)
            return error_set(err, ST_IO, "no answer for %u s (PHAROS_REMOTE_TIMEOUT_SECS)",
                             timeout);
        wait_briefly(feed);
    }
    if (feed->status) *err = feed->err;
    return feed->status;
}

Status feed_next(void *stream, ForeignBatch *out, Error *err) {
    Feed *feed = stream;
    pthread_mutex_lock(&feed->lock);
    if (feed->lent) feed->lent->is_delivered = false;
    pthread_cond_broadcast(&feed->changed);
    Status st = await_batch(feed, err);
    if ((feed->lent = feed->waiting)) feed->waiting = feed->lent->next;
    *out = (ForeignBatch){.rows = feed->lent ? &feed->lent->rows : NULL};
    pthread_mutex_unlock(&feed->lock);
    return st;
}

/* Closing must reset the connection. A socket that is shut down never reopens its window, so the
 * database would wait a minute to send, with its locks held. */
static void hang_up(int socket) {
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    shutdown(socket, SHUT_RDWR);
}

/* A thread that is stuck in a library for over a second is left to end by itself. */
void feed_stop(void *stream) {
    Feed *feed = stream;
    pthread_mutex_lock(&feed->lock);
    feed->is_stopped = true;
    for (size_t t = 0; t < feed->thread_count; t++)
        if (feed->threads[t]->socket >= 0) hang_up(feed->threads[t]->socket);
    pthread_cond_broadcast(&feed->changed);
    int64_t deadline = clock_steady() + NANOS_PER_SECOND;
    while (feed->running && clock_steady() < deadline) wait_briefly(feed);
    bool is_abandoned = feed->is_abandoned = feed->running;
    pthread_mutex_unlock(&feed->lock);
    if (!is_abandoned) free_feed(feed);
}
