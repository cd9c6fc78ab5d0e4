/* Reading a column's rows. The reader keeps split blocks, so that several columns share the work.
 */
#include <math.h>

#include "array/chunks.h"
#include "format/odv/odv.h"
#include "format/text/number.h"
#include "format/text/stream.h"
#include "format/text/timestamp.h"

const void *odv_fill(Type type) {
    static const Text no_text;
    static const int64_t no_integer = INT64_MIN;
    return type_is_float(type) ? NULL : type == TYPE_TEXT ? (const void *)&no_text : &no_integer;
}

/* A split block starts with this. Its text follows, after a line for its open station if it has
 * one, and then the arrays at these positions. */
typedef struct {
    size_t ends, items, stations; /* stations: for each row, the first row of its station */
} SplitBlock;

typedef struct {
    const Odv *odv;
    const OdvBlock *block;
    Reader *reader;
} Loading;

static size_t station_size(const OdvBlock *block) {
    return block->station.at ? block->station.size + 1 : 0;
}

static Status load_text(const Loading *loading, Buffer *out, Error *err) {
    const OdvBlock *block = loading->block;
    Reader *reader = loading->reader;
    buffer_extend(out, sizeof(SplitBlock));
    buffer_append(out, block->station.at, block->station.size);
    if (block->station.at) buffer_puts(out, "\n");
    void *text = buffer_extend(out, block->extent.size);
    if (!text) return error_nomem(err);
    if (!block->packed.size) return source_read(reader->source, block->extent, text, err);
    return codec_decode(&reader->codecs, &(Filter){.id = CODEC_LZ4_BLOCK}, 1, block->packed, text,
                        block->extent.size, err);
}

static size_t append_aligned(Buffer *out, const Buffer *items) {
    buffer_le(out, 0, -out->size % 8);
    buffer_append(out, items->data, items->size);
    return out->size - items->size;
}

static uint64_t end_row(const Odv *odv, const OdvBlock *block) {
    return block + 1 < odv->blocks + odv->block_count ? block[1].first_row : odv->rows;
}

static Status append_arrays(const Loading *loading, Records *rows, Buffer *out, Error *err) {
    const OdvBlock *block = loading->block;
    size_t count = records_count(rows);
    if (count != end_row(loading->odv, block) - block->first_row + (block->station.at != NULL))
        return error_set(err, ST_IO, "the file has changed");
    SplitBlock split;
    split.ends = append_aligned(out, &rows->ends);
    split.items = append_aligned(out, &rows->items);
    split.stations = out->size;
    uint32_t *stations = buffer_extend(out, count * sizeof *stations);
    if (!stations) return error_nomem(err);
    rows->text = (const char *)memcpy(out->data, &split, sizeof split) + sizeof split;
    /* Rows before the file's first station inherit nothing. */
    for (uint32_t row = 0, station = UINT32_MAX; row < count; row++) {
        if (odv_starts_station(loading->odv, rows, records_items(rows)[row])) station = row;
        stations[row] = MIN(station, row);
    }
    return ST_OK;
}

static Status load_block(const void *context, Buffer *out, Error *err) {
    const Loading *loading = context;
    TRY(load_text(loading, out, err));
    Records rows = {0};
    Span text = span_skip((Span){(const char *)out->data, out->size}, sizeof(SplitBlock));
    Status st = odv_split(loading->odv, text, &rows, err);
    if (!st) st = append_arrays(loading, &rows, out, err);
    records_free(&rows);
    return st;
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

/* False if the cell is not of the column's type. */
static inline bool parse_cell(const Odv *odv, const OdvColumn *column, Span cell, void *out,
                              size_t at) {
    if (type_is_float(column->type)) {
        double number;
        bool is_number = cell.size && span_to_number(cell, column->point, &number);
        if (!is_number || is_indicator(odv, column, number)) number = NAN;
        if (column->type == TYPE_F32)
            ((float *)out)[at] = (float)number;
        else
            ((double *)out)[at] = number;
        return is_number || !cell.size || is_missing_word(cell);
    }
    int64_t *integer = (int64_t *)out + at;
    bool is_parsed = column->type == TYPE_TIME ? parse_time(cell, integer)
                                               : span_to_whole_number(cell, column->point, integer);
    if (!is_parsed || (column->type == TYPE_I64 && is_indicator(odv, column, (double)*integer)))
        *integer = INT64_MIN;
    return is_parsed || !cell.size || is_missing_word(cell);
}

/* `position` is the cell's in the text of the split block. */
static Status refuse_cell(const Loading *loading, const OdvColumn *column, Span cell,
                          size_t position, Error *err) {
    const OdvBlock *block = loading->block;
    Arena arena = {0};
    const char *shown = name_copy(&arena, cell.at, MIN(cell.size, 60));
    error_format(err, "'%s' is not %s", shown ? shown : "",
                 column->type == TYPE_TIME ? "a time such as 2024-01-31T12:00"
                 : column->type == TYPE_I64
                     ? "an integer"
                     : "a number; if the column holds text, end its label with :TEXT");
    arena_free(&arena);
    if (position >= station_size(block))
        text_blame_line(loading->reader->source, NULL,
                        block->extent.offset + position - station_size(block), err);
    return ST_CORRUPT;
}

/* Parses `count` rows of a block from its row `first` on. */
static Status parse_rows(const Loading *loading, const OdvColumn *column, Bytes bytes, size_t first,
                         size_t count, Arena *arena, void *out, Error *err) {
    const SplitBlock *split = (const SplitBlock *)bytes.data;
    const Records rows = {.text = (const char *)(split + 1),
                          .ends.data = (uint8_t *)bytes.data + split->ends};
    const Record *items = (const Record *)(bytes.data + split->items);
    const uint32_t *stations = (const uint32_t *)(bytes.data + split->stations);
    size_t position = (size_t)(column - loading->odv->columns), width = type_size(column->type);
    const char *previous = NULL;
    first += loading->block->station.at != NULL;
    for (size_t i = 0; i < count; i++) {
        Span cell = odv_cell(&rows, items[first + i], position);
        if (!cell.size && column->is_of_station)
            cell = odv_cell(&rows, items[stations[first + i]], position);
        if (cell.at == previous) {
            memcpy((char *)out + i * width, (char *)out + (i - 1) * width, width);
        } else if (column->type == TYPE_TEXT) {
            if (!text_copy(arena, cell.at, (uint32_t)cell.size, (Text *)out + i))
                return error_nomem(err);
        } else if (!parse_cell(loading->odv, column, cell, out, i)) {
            return refuse_cell(loading, column, cell, (size_t)(cell.at - rows.text), err);
        }
        previous = cell.at;
    }
    return ST_OK;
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
    for (const OdvBlock *block = block_of_row(odv, row); row < end; block++) {
        uint64_t key[] = {dataset->id, block->first_row},
                 count = MIN(end, end_row(odv, block)) - row;
        Loading loading = {odv, block, reader};
        Bytes bytes;
        TRY(access_check_cancelled(reader->access, err));
        TRY(reader_block(reader, (Bytes){(const uint8_t *)key, sizeof key}, load_block, &loading,
                         &bytes, err));
        TRY(parse_rows(&loading, variable->storage, bytes, row - block->first_row, count, arena,
                       (char *)out + (row - box->start[0]) * type_size(variable->type), err));
        row += count;
    }
    return ST_OK;
}
