/* A ZIP of Ocean Data View spreadsheets. Each run of rows with one key goes to the file of its
 * kind, which shows only at its end, so its lines wait: in memory at first, then in a scratch file.
 */
#include "query/output/odv.h"

#include <strings.h>
#include <unistd.h>

#include "query/output/text.h"

enum { PIECE_BYTES = 1 << 20 };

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
    Archive archive; /* with a member for each kind */
    int spill;
    Run run;
    Buffer marks[MARK_COUNT], scratch, piece;
    LastCell *last; /* for each column */
} Odv;

static Status file_lines(Odv *odv, OdvKind kind, Buffer *lines, Error *err) {
    Run *run = &odv->run;
    Buffer *out = &odv->archive.members[kind].pending;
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
    return archive_absorb(&odv->archive, &odv->archive.members[kind], err);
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
    char *at = text_reserve(&odv->run.lines, DIGITS_ROOM + 1);
    if (!at) return;
    *at++ = '\t';
    bool is_plain = column_is_plain(cell.column) && !cell_is_null(cell);
    if (is_plain) at = put_plain_again(at, cell, &odv->last[column]);
    if (is_plain && cell.column->kind == COLUMN_TIMESTAMP) {
        at -= at[-1] == 'Z';
        if (at[-3] == ':') at = stpcpy(at, ".000");
    }
    text_commit(&odv->run.lines, at);
    if (!is_plain) odv_append_text(&odv->run.lines, cell_text(cell, &odv->scratch));
}

/* Whether a cell differs from the mark, which it then replaces. */
static bool update_mark(Odv *odv, Buffer *mark, Cell cell) {
    bool is_raw = column_is_plain(cell.column) && cell.column->width && !cell_is_null(cell);
    Bytes value = is_raw ? (Bytes){cell_value(cell), (size_t)cell.column->width}
                         : cell_text(cell, &odv->scratch);
    if (mark->size == value.size && (!value.size || !memcmp(mark->data, value.data, value.size)))
        return false;
    mark->size = 0;
    buffer_append(mark, value.data, value.size);
    odv->scratch.failed |= mark->failed;
    return true;
}

/* A bit for each mark that differs from the last row's. */
static unsigned find_changes(Odv *odv, const ArrowArray *part, int64_t row) {
    unsigned changes = 0;
    for (size_t i = 0; i < MARK_COUNT; i++) {
        size_t column = i == MARK_KEY ? odv->layout.key : odv->layout.variables[i].column;
        if (column != NO_COLUMN &&
            update_mark(odv, &odv->marks[i], cell_of(odv->output->columns, part, column, row)))
            changes |= 1U << i;
    }
    return changes;
}

static void append_line(Odv *odv, const ArrowArray *part, int64_t row) {
    const OdvLayout *layout = &odv->layout;
    buffer_append(&odv->run.lines, "\t*", 2);
    append_field(odv, part, layout->variables[ODV_TIME].column, row);
    for (size_t i = 0; i < layout->variable_count; i++) {
        append_field(odv, part, layout->variables[i].column, row);
        if (layout->variables[i].flags != NO_COLUMN)
            append_field(odv, part, layout->variables[i].flags, row);
    }
    buffer_append(&odv->run.lines, "\n", 1);
}

static Status add_row(Odv *odv, const ArrowArray *part, int64_t row, Error *err) {
    Run *run = &odv->run;
    unsigned changes = find_changes(odv, part, row);
    /* With no key, each place is a station. */
    bool is_new_key =
        !run->rows || changes & (odv->layout.key == NO_COLUMN ? MOVES : 1U << MARK_KEY);
    if (is_new_key || (run->is_cut && changes & (MOVES | AGES))) {
        TRY(end_run(odv, err));
        run->part++;
        if (is_new_key) begin_key(odv, part, row);
    }
    if (run->rows++) run->changes |= changes;
    append_line(odv, part, row);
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

static Status write_all(Odv *odv, Error *err) {
    static const char *const names[] = {"profile.txt", "timeseries.txt", "trajectories.txt",
                                        "errors.txt"};
    Output *output = odv->output;
    TRY(odv_layout(output, &odv->layout, err));
    odv->archive = (Archive){.output = output, .method = odv->layout.compression};
    if (!(odv->last = ARENA_NEW(&output->arena, LastCell, output->column_count)))
        return error_nomem(err);
    TRY(output_scratch(output, &odv->spill, err));
    for (OdvKind kind = 0; kind < ODV_KIND_COUNT; kind++) {
        TRY(archive_add(&odv->archive, names[kind], err));
        odv_append_header(output, &odv->layout, kind, &odv->archive.members[kind].pending);
    }
    TRY(output_batches(output, &(BatchSteps){.emit = add_batch}, odv, err));
    TRY(end_run(odv, err));
    return archive_finish(&odv->archive, err);
}

Status write_odv(Output *output, Error *err) {
    Odv odv = {.output = output, .spill = -1};
    Status st = write_all(&odv, err);
    Buffer *buffers[] = {&odv.run.cruise, &odv.run.lines, &odv.run.spilled, &odv.scratch,
                         &odv.piece};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) buffer_free(buffers[i]);
    for (size_t i = 0; i < MARK_COUNT; i++) buffer_free(&odv.marks[i]);
    archive_free(&odv.archive);
    if (odv.spill >= 0) close(odv.spill);
    return st;
}
