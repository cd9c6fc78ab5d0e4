/* Reading a column's rows. */
#include <math.h>
#include <stdlib.h>

#include "array/chunks.h"
#include "base/thread_state.h"
#include "format/odv/odv.h"
#include "format/text/number.h"
#include "format/text/stream.h"
#include "format/text/timestamp.h"

const void *odv_fill(Type type) {
    static const Text no_text;
    static const int64_t no_integer = INT64_MIN;
    return type_is_float(type) ? NULL : type == TYPE_TEXT ? (const void *)&no_text : &no_integer;
}

enum { MAX_WINDOW_BYTES = 32 << 20 };

/* Some blocks in a row, split. The text starts with a line for the open station, if there is one.
 */
typedef struct {
    uint64_t dataset_id;
    const OdvBlock *first, *end; /* NULL if it holds nothing */
    Buffer text;
    Records rows;
    Buffer stations; /* uint32_t for each row: the row that starts its station; made on need */
} Window;

static void window_destroy(void *memory) {
    Window *window = memory;
    buffer_free(&window->text);
    records_free(&window->rows);
    buffer_free(&window->stations);
    free(window);
}

/* Each thread keeps its last window, so that the columns of a box share the splitting. */
static ThreadState windows = {.size = sizeof(Window), .destroy = window_destroy};

static size_t station_size(const OdvBlock *block) {
    return block->station.at ? block->station.size + 1 : 0;
}

static uint64_t first_row_of(const Odv *odv, const OdvBlock *block) {
    return block < odv->blocks + odv->block_count ? block->first_row : odv->rows;
}

static Status load_text(const OdvBlock *first, const OdvBlock *end, Reader *reader, Buffer *out,
                        Error *err) {
    Extent extent = {first->extent.offset,
                     end[-1].extent.offset + end[-1].extent.size - first->extent.offset};
    out->size = 0;
    buffer_append(out, first->station.at, first->station.size);
    if (first->station.at) buffer_puts(out, "\n");
    char *text = buffer_extend(out, extent.size);
    if (!text) return error_nomem(err);
    if (!first->packed.size) return source_read(reader->source, extent, text, err);
    for (const OdvBlock *block = first; block < end; text += block++->extent.size)
        TRY(codec_decode(&reader->codecs, &(Filter){.id = CODEC_LZ4_BLOCK}, 1, block->packed, text,
                         block->extent.size, err));
    return ST_OK;
}

/* `position` is in the window's text. */
static void blame_line(const OdvBlock *first, size_t position, Reader *reader, Error *err) {
    if (position >= station_size(first))
        text_blame_line(reader->source, NULL, first->extent.offset + position - station_size(first),
                        err);
}

static Status load_window(const Dataset *dataset, const OdvBlock *first, const OdvBlock *end,
                          Reader *reader, Window *window, Error *err) {
    const Odv *odv = dataset->storage;
    if (window->dataset_id == dataset->id && window->first && window->first <= first &&
        end <= window->end)
        return ST_OK;
    window->first = window->end = NULL;
    window->stations.size = 0;
    TRY(load_text(first, end, reader, &window->text, err));
    size_t count = first_row_of(odv, end) - first->first_row + (first->station.at != NULL);
    Status st = odv_split(odv, (Span){(const char *)window->text.data, window->text.size}, count,
                          &window->rows, err);
    if (st == ST_CORRUPT) blame_line(first, window->rows.used, reader, err);
    TRY(st);
    if (records_count(&window->rows) != count) return error_set(err, ST_IO, "the file has changed");
    window->dataset_id = dataset->id;
    window->first = first;
    window->end = end;
    return ST_OK;
}

/* NULL when out of memory. Rows before the file's first station inherit nothing. */
static const uint32_t *find_stations(const Odv *odv, Window *window) {
    if (window->stations.size) return (const uint32_t *)window->stations.data;
    size_t count = records_count(&window->rows);
    uint32_t *stations = buffer_extend(&window->stations, count * sizeof *stations);
    for (uint32_t row = 0, station = UINT32_MAX; stations && row < count; row++) {
        if (odv_starts_station(odv, &window->rows, records_items(&window->rows)[row]))
            station = row;
        stations[row] = MIN(station, row);
    }
    return stations;
}

/* A time may end after its year, month, day or hour. */
static bool parse_time(Span cell, int64_t *out) {
    char whole[] = "0000-01-01T00:00";
    if (cell.size == 4 || cell.size == 7 || cell.size == 13)
        cell = (Span){memcpy(whole, cell.at, cell.size), sizeof whole - 1};
    Timestamp time;
    bool is_time = span_to_timestamp(cell, ORDER_UNKNOWN, &time);
    *out = time.micros;
    return is_time;
}

static bool is_indicator(const Odv *odv, const OdvColumn *column, double value) {
    /* -99 is a longitude like any other. */
    for (size_t i = 0; i < odv->missing_count && !column->starts_station; i++)
        if (value == odv->missing[i]) return true;
    return false;
}

static inline void store_floats(const Odv *odv, const OdvColumn *column, double *numbers,
                                size_t count, void *out) {
    for (size_t i = 0; odv->missing_count && i < count; i++)
        if (is_indicator(odv, column, numbers[i])) numbers[i] = NAN;
    if (column->type == TYPE_F64)
        memcpy(out, numbers, count * sizeof *numbers);
    else
        for (size_t i = 0; i < count; i++) ((float *)out)[i] = (float)numbers[i];
}

static bool parse_grouped(const OdvColumn *column, Span cell, double *out) {
    char room[LONGEST_GROUPED];
    Span bare = span_ungroup(cell, column->point, room);
    return bare.size &&
           (column->has_groups || !span_to_number(cell, column->point == '.' ? ',' : '.', out)) &&
           span_to_number(bare, column->point, out);
}

static inline bool parse_float(const OdvColumn *column, Span cell, double *out) {
    if (cell.size && (span_to_number(cell, column->point, out) || parse_grouped(column, cell, out)))
        return true;
    *out = NAN;
    return !cell.size || is_missing_word(cell);
}

/* False if the cell is not of the column's type. */
static inline bool parse_cell(const Odv *odv, const OdvColumn *column, Span cell, void *out) {
    if (type_is_float(column->type)) {
        double number;
        bool fits = parse_float(column, cell, &number);
        store_floats(odv, column, &number, 1, out);
        return fits;
    }
    int64_t *integer = out;
    bool is_parsed = column->type == TYPE_TIME ? parse_time(cell, integer)
                                               : span_to_whole_number(cell, column->point, integer);
    if (!is_parsed || (column->type == TYPE_I64 && is_indicator(odv, column, (double)*integer)))
        *integer = INT64_MIN;
    return is_parsed || !cell.size || is_missing_word(cell);
}

static Status refuse_cell(const Window *window, const OdvColumn *column, Span cell, Reader *reader,
                          Error *err) {
    Arena arena = {0};
    const char *shown = name_copy(&arena, cell.at, MIN(cell.size, 60));
    error_format(err, "'%s' is not %s", shown ? shown : "",
                 column->type == TYPE_TIME ? "a time such as 2024-01-31T12:00"
                 : column->type == TYPE_I64
                     ? "an integer"
                     : "a number; if the column holds text, end its label with :TEXT");
    arena_free(&arena);
    blame_line(window->first, (size_t)(cell.at - window->rows.text), reader, err);
    return ST_CORRUPT;
}

/* A column's rows in a window. */
typedef struct {
    const Odv *odv;
    const OdvColumn *column;
    Window *window;
    Reader *reader;
    Arena *arena;
} Parsing;

static inline Status store_cell(const Parsing *p, Span cell, void *out, Error *err) {
    if (p->column->type == TYPE_TEXT)
        return text_copy(p->arena, cell.at, (uint32_t)cell.size, out) ? ST_OK : error_nomem(err);
    return parse_cell(p->odv, p->column, cell, out)
               ? ST_OK
               : refuse_cell(p->window, p->column, cell, p->reader, err);
}

/* Each parser takes the window's rows from `row` up to `end`. */
static Status parse_floats(const Parsing *p, size_t row, size_t end, char *out, Error *err) {
    const Records *rows = &p->window->rows;
    const OdvColumn *column = p->column;
    size_t position = (size_t)(column - p->odv->columns);
    for (size_t count; row < end; row += count, out += count * type_size(column->type)) {
        const Record *items = records_items(rows) + row;
        double numbers[NUMBER_BATCH];
        count = MIN(end - row, NUMBER_BATCH);
        records_to_numbers(rows, items, count, position, column->point, numbers);
        for (size_t i = 0; i < count; i++) {
            if (!isnan(numbers[i])) continue;
            Span cell = odv_cell(rows, items[i], position);
            if (!parse_float(column, cell, &numbers[i]))
                return refuse_cell(p->window, column, cell, p->reader, err);
        }
        store_floats(p->odv, column, numbers, count, out);
    }
    return ST_OK;
}

static Status parse_cells(const Parsing *p, size_t row, size_t end, char *out, Error *err) {
    const uint32_t *stations = p->column->is_of_station ? find_stations(p->odv, p->window) : NULL;
    if (p->column->is_of_station && !stations) return error_nomem(err);
    const Records rows = p->window->rows;
    const Record *items = records_items(&rows);
    size_t position = (size_t)(p->column - p->odv->columns), width = type_size(p->column->type);
    for (size_t next; row < end; out += (next - row) * width, row = next) {
        Span cell = odv_cell(&rows, items[row], position);
        next = row + 1;
        if (stations && !cell.size) {
            cell = odv_cell(&rows, items[stations[row]], position);
            while (next < end && stations[next] == stations[row] &&
                   (p->column->starts_station || !record_field(&rows, items[next], position).size))
                next++;
        }
        TRY(store_cell(p, cell, out, err));
        if (next > row + 1) cells_fill(out + width, next - row - 1, out, width);
    }
    return ST_OK;
}

/* Parses `count` rows from the file's row `first` on. */
static Status parse_rows(const Parsing *p, uint64_t first, size_t count, char *out, Error *err) {
    const OdvBlock *block = p->window->first;
    size_t row = first - block->first_row + (block->station.at != NULL);
    bool is_quick = type_is_float(p->column->type) && !p->column->is_of_station;
    return (is_quick ? parse_floats : parse_cells)(p, row, row + count, out, err);
}

static const OdvBlock *block_of_row(const Odv *odv, uint64_t row) {
    size_t low = 0, high = odv->block_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (odv->blocks[middle].first_row <= row)
            low = middle;
        else
            high = middle;
    }
    return &odv->blocks[low];
}

Status odv_read(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                Arena *arena, void *out, Error *err) {
    const Odv *odv = dataset->storage;
    uint64_t row = box->start[0], end = row + box->count[0];
    reader->chunks_read += (end - 1) / *variable->chunk - row / *variable->chunk + 1;
    Window *window = thread_state(&windows);
    if (!window) return error_nomem(err);
    while (row < end) {
        const OdvBlock *first = block_of_row(odv, row), *after = first + 1;
        while (first_row_of(odv, after) < end &&
               after->extent.offset - first->extent.offset < MAX_WINDOW_BYTES)
            after++;
        uint64_t count = MIN(end, first_row_of(odv, after)) - row;
        TRY(access_check_cancelled(reader->access, err));
        TRY(load_window(dataset, first, after, reader, window, err));
        TRY(parse_rows(&(Parsing){odv, variable->storage, window, reader, arena}, row, count,
                       (char *)out + (row - box->start[0]) * type_size(variable->type), err));
        row += count;
    }
    return ST_OK;
}
