/* A ZIP of Ocean Data View spreadsheets. Each run of rows with one key goes to the file of its
 * kind, which shows only at its end, so its lines wait: in memory at first, then in a scratch file.
 */
#include "query/output/odv.h"

#include <stdio.h>
#include <strings.h>
#include <unistd.h>
#include <zip.h>

#include "base/library.h"
#include "query/output/text.h"

// clang-format off
#define ZIP_SYMBOLS(X) \
    X(zip_open) X(zip_close) X(zip_discard) X(zip_strerror) X(zip_source_filep) X(zip_source_free) \
    X(zip_file_add) X(zip_set_file_compression) X(zip_register_cancel_callback_with_state)
// clang-format on
LIBRARY_DEFINE(libzip, ZIP_SYMBOLS)

enum { PIECE_BYTES = 1 << 20, FASTEST_LEVEL = 1 };

/* What is compared from row to row. The first four are the fixed variables. */
enum { MARK_KEY = ODV_FIXED_COUNT, MARK_COUNT };
enum {
    MOVES = 1 << ODV_LONGITUDE | 1 << ODV_LATITUDE,
    AGES = 1 << ODV_TIME,
    SINKS = 1 << ODV_DEPTH
};

typedef struct {
    Buffer cruise;
    OdvKind kind; /* ODV_KIND_COUNT unless a feature type gives it */
    bool is_cut;  /* a new place or time begins a new profile */
    uint64_t part, rows, stations;
    unsigned changes; /* a bit for each mark that varies */
    Buffer lines;     /* from the Type on */
    Buffer spilled;   /* the size of each piece in the scratch file */
} Run;

typedef struct {
    Output *output;
    OdvLayout layout;
    int files[ODV_KIND_COUNT], spill;
    Buffer pending[ODV_KIND_COUNT];
    Run run;
    Buffer line, marks[MARK_COUNT], scratch, piece;
    LastCell *last; /* for each column */
} Odv;

static Status flush(Odv *odv, OdvKind kind, Error *err) {
    Buffer *pending = &odv->pending[kind];
    TRY(buffer_status(pending, err));
    TRY(file_write_all(odv->files[kind], pending->data, pending->size, err));
    pending->size = 0;
    return ST_OK;
}

static Status file_lines(Odv *odv, OdvKind kind, Buffer *lines, Error *err) {
    Run *run = &odv->run;
    Buffer *out = &odv->pending[kind];
    TRY(buffer_status(lines, err));
    for (const char *line = buffer_text(lines), *end; *line; line = end) {
        end = strchr(line, '\n') + 1;
        char *at = text_reserve(out, run->cruise.size + DIGITS_ROOM + (size_t)(end - line));
        if (!at) break;
        at = mempcpy(at, buffer_text(&run->cruise), run->cruise.size);
        if (run->is_cut) at = stpcpy(put_unsigned(stpcpy(at, "[+"), run->part), "]");
        at = put_unsigned(stpcpy(at, "\t"), kind == ODV_TRAJECTORY ? ++run->stations : 1);
        text_commit(out, mempcpy(at, line, (size_t)(end - line)));
    }
    lines->size = 0;
    return out->size > PIECE_BYTES ? flush(odv, kind, err) : ST_OK;
}

static OdvKind kind_of(const Run *run) {
    if (run->kind != ODV_KIND_COUNT) return run->kind;
    if (!(run->changes & AGES)) return ODV_PROFILE;
    if (run->changes & MOVES) return run->changes & SINKS ? ODV_ERROR : ODV_TRAJECTORY;
    return run->changes & SINKS ? ODV_PROFILE : ODV_TIME_SERIES;
}

static Status end_run(Odv *odv, Error *err) {
    Run *run = &odv->run;
    const size_t *sizes = (const size_t *)run->spilled.data;
    uint64_t offset = 0;
    for (size_t i = 0; i < run->spilled.size / sizeof *sizes; offset += sizes[i++]) {
        void *room = buffer_extend(&odv->piece, sizes[i]);
        if (!room) return error_nomem(err);
        TRY(file_read_all(odv->spill, room, sizes[i], offset, err));
        TRY(file_lines(odv, kind_of(run), &odv->piece, err));
    }
    if (offset) lseek(odv->spill, 0, SEEK_SET);
    TRY(file_lines(odv, kind_of(run), &run->lines, err));
    run->rows = run->stations = run->changes = run->spilled.size = 0;
    return buffer_status(&run->cruise, err);
}

static Bytes text_of(Odv *odv, const ArrowArray *part, size_t column, int64_t row) {
    if (column == NO_COLUMN) return bytes_of("");
    return cell_text(cell_of(odv->output->columns, part, column, row), &odv->scratch);
}

static void begin_key(Odv *odv, const ArrowArray *part, int64_t row) {
    static const struct {
        const char *name;
        OdvKind kind;
        bool is_cut;
    } features[] = {{"profile", ODV_PROFILE, false},
                    {"timeSeries", ODV_TIME_SERIES, false},
                    {"trajectory", ODV_TRAJECTORY, false},
                    {"trajectoryProfile", ODV_PROFILE, true},
                    {"timeSeriesProfile", ODV_PROFILE, true}};
    Run *run = &odv->run;
    Bytes key = text_of(odv, part, odv->layout.key, row);
    run->cruise.size = run->part = 0;
    if (key.size && *key.data == '/')
        buffer_puts(&run->cruise, " "); /* or it may read as a comment */
    odv_append_text(&run->cruise, key.size ? key : bytes_of("unknown"));
    Bytes feature = text_of(odv, part, odv->layout.feature_type, row);
    run->kind = ODV_KIND_COUNT;
    run->is_cut = false;
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        const char *name = features[i].name;
        if (feature.size != strlen(name) ||
            strncasecmp((const char *)feature.data, name, feature.size))
            continue;
        run->kind = features[i].kind;
        run->is_cut = features[i].is_cut;
    }
}

static void append_field(Odv *odv, const ArrowArray *part, size_t column, int64_t row) {
    Cell cell = cell_of(odv->output->columns, part, column, row);
    char *at = text_reserve(&odv->line, DIGITS_ROOM + 1);
    if (!at) return;
    *at++ = '\t';
    bool is_plain = column_is_plain(cell.column) && !cell_is_null(cell);
    if (is_plain) at = put_plain_again(at, cell, &odv->last[column]);
    if (is_plain && cell.column->kind == COLUMN_TIMESTAMP) {
        at -= at[-1] == 'Z';
        if (at[-3] == ':') at = stpcpy(at, ".000");
    }
    text_commit(&odv->line, at);
    if (!is_plain) odv_append_text(&odv->line, cell_text(cell, &odv->scratch));
}

/* Gives the mark's bit if it differs from the last row's. */
static unsigned update_mark(Odv *odv, size_t index, const uint8_t *text, size_t size) {
    Buffer *mark = &odv->marks[index];
    if (mark->size == size && !memcmp(buffer_text(mark), text, size)) return 0;
    mark->size = 0;
    buffer_append(mark, text, size);
    odv->line.failed |= mark->failed;
    return 1U << index;
}

/* Fills odv->line, and gives the marks that have changed. */
static unsigned format_line(Odv *odv, const ArrowArray *part, int64_t row) {
    const OdvLayout *layout = &odv->layout;
    Buffer *line = &odv->line;
    Bytes key = text_of(odv, part, layout->key, row);
    unsigned changes = update_mark(odv, MARK_KEY, key.data, key.size);
    line->size = 0;
    buffer_puts(line, "\t*");
    append_field(odv, part, layout->variables[ODV_TIME].column, row);
    for (size_t i = 0; i < layout->variable_count && !line->failed; i++) {
        size_t start = line->size;
        append_field(odv, part, layout->variables[i].column, row);
        if (i < ODV_FIXED_COUNT)
            changes |= update_mark(odv, i, line->data + start, line->size - start);
        if (layout->variables[i].flags != NO_COLUMN)
            append_field(odv, part, layout->variables[i].flags, row);
    }
    buffer_puts(line, "\n");
    return changes;
}

static Status add_row(Odv *odv, const ArrowArray *part, int64_t row, Error *err) {
    Run *run = &odv->run;
    unsigned changes = format_line(odv, part, row);
    TRY(buffer_status(&odv->line, err));
    /* With no key, each place is a station. */
    bool is_new_key =
        !run->rows || changes & (odv->layout.key == NO_COLUMN ? MOVES : 1U << MARK_KEY);
    if (is_new_key || (run->is_cut && changes & (MOVES | AGES))) {
        TRY(end_run(odv, err));
        run->part++;
        if (is_new_key) begin_key(odv, part, row);
    }
    if (run->rows++) run->changes |= changes;
    buffer_append(&run->lines, odv->line.data, odv->line.size);
    if (run->lines.size < PIECE_BYTES) return ST_OK;
    TRY(file_write_all(odv->spill, run->lines.data, run->lines.size, err));
    buffer_append(&run->spilled, &run->lines.size, sizeof run->lines.size);
    run->lines.size = 0;
    return buffer_status(&run->spilled, err);
}

static Status add_batch(void *context, Batch *batch, Error *err) {
    Odv *odv = context;
    for (const ArrowArray *part = batch->parts; part < batch->parts + batch->part_count; part++)
        for (int64_t row = 0; row < part->length; row++) TRY(add_row(odv, part, row, err));
    return buffer_status(&odv->scratch, err);
}

static bool add_to_archive(Odv *odv, zip_t *archive, OdvKind kind) {
    static const char *const names[] = {"profile.txt", "timeseries.txt", "trajectories.txt",
                                        "errors.txt"};
    lseek(odv->files[kind], 0, SEEK_SET);
    FILE *file = fdopen(odv->files[kind], "r");
    if (!file) return false;
    odv->files[kind] = -1;
    zip_source_t *source = libzip.zip_source_filep(archive, file, 0, -1);
    zip_int64_t index = source ? libzip.zip_file_add(archive, names[kind], source, 0) : -1;
    if (!source) fclose(file);
    if (index < 0) libzip.zip_source_free(source);
    return index >= 0 && !libzip.zip_set_file_compression(archive, (zip_uint64_t)index,
                                                          odv->layout.compression, FASTEST_LEVEL);
}

static int is_cancelled(zip_t *archive, void *access) {
    (void)archive;
    return ((Access *)access)->cancelled;
}

static Status write_archive(void *context, const char *path, Error *err) {
    Odv *odv = context;
    zip_t *archive = libzip.zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (!archive) return error_set(err, ST_IO, "cannot create the ZIP file");
    libzip.zip_register_cancel_callback_with_state(archive, is_cancelled, NULL,
                                                   odv->output->access);
    OdvKind kind = 0;
    while (kind < ODV_KIND_COUNT && add_to_archive(odv, archive, kind)) kind++;
    if (kind == ODV_KIND_COUNT && !libzip.zip_close(archive)) return ST_OK;
    error_format(err, "cannot write the ZIP file: %s", libzip.zip_strerror(archive));
    libzip.zip_discard(archive);
    return ST_IO;
}

static Status write_all(Odv *odv, Error *err) {
    Output *output = odv->output;
    TRY(odv_layout(output, &odv->layout, err));
    TRY(libzip_load(err));
    if (!(odv->last = ARENA_NEW(&output->arena, LastCell, output->column_count)))
        return error_nomem(err);
    TRY(output_scratch(output, &odv->spill, err));
    for (OdvKind kind = 0; kind < ODV_KIND_COUNT; kind++) {
        TRY(output_scratch(output, &odv->files[kind], err));
        odv_append_header(output, &odv->layout, kind, &odv->pending[kind]);
    }
    TRY(output_batches(output, &(BatchSteps){.emit = add_batch}, odv, err));
    TRY(end_run(odv, err));
    for (OdvKind kind = 0; kind < ODV_KIND_COUNT; kind++) TRY(flush(odv, kind, err));
    return output_through_file(output, write_archive, odv, err);
}

Status write_odv(Output *output, Error *err) {
    Odv odv = {.output = output, .files = {-1, -1, -1, -1}, .spill = -1};
    Status st = write_all(&odv, err);
    Buffer *buffers[] = {&odv.run.cruise, &odv.run.lines, &odv.run.spilled,
                         &odv.line,       &odv.scratch,   &odv.piece};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) buffer_free(buffers[i]);
    for (size_t i = 0; i < MARK_COUNT; i++) buffer_free(&odv.marks[i]);
    for (OdvKind kind = 0; kind < ODV_KIND_COUNT; kind++) {
        buffer_free(&odv.pending[kind]);
        if (odv.files[kind] >= 0) close(odv.files[kind]);
    }
    if (odv.spill >= 0) close(odv.spill);
    return st;
}
