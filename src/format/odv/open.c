/* Opening counts the rows of every block of lines, so that any rows can be read by themselves. */
#include <stdlib.h>

#include "format/format.h"
#include "format/odv/odv.h"
#include "format/text/stream.h"

#define MAX_PACKED_BYTES (UINT64_C(2) << 30)

enum {
    LEAST_BLOCK_BYTES = 64 << 10,
    BLOCK_BYTES_PER_COLUMN = 2 << 10,
    SAMPLE_BYTES = 256 << 10,
    LINE_GUESS = 1 << 10,
    ROUND_BYTES = 4 << 20,
    BLOCKS_PER_ROUND = 2 * ROUND_BYTES / LEAST_BLOCK_BYTES,
    CHUNK_BYTES = 512 << 10
};

typedef struct {
    Span text, last_station;
    uint64_t offset, rows;
    Buffer packed;
} Counted;

typedef struct {
    Records rows;
    Codecs codecs;
    Buffer text;
    Arena stations;
} Lane;

typedef struct {
    Odv *odv;
    Dataset *dataset;
    Reader *reader;
    TextStream *stream;
    bool keeps_text;
    Buffer text;     /* read, but not yet in a block */
    uint64_t offset; /* of that text */
    Buffer ahead;    /* what follows the blocks of this round */
    size_t block_bytes;
    Span station; /* the last so far */
    Counted round[BLOCKS_PER_ROUND];
    Counted *slices; /* instead of rounds */
    Lane *lanes;
} Opening;

static Span text_of(const Opening *o) {
    return (Span){(const char *)o->text.data, o->text.size};
}

static Status add_attributes(const OdvColumn *column, Arena *arena, Attributes *out, Error *err) {
    static const char *const names[ODV_NOTE_COUNT] = {"units", "qf_schema", "comment",
                                                      "sdn_parameter_urn", "sdn_uom_urn"};
    Attribute *items = ARENA_NEW(arena, Attribute, ODV_NOTE_COUNT);
    Text *texts = ARENA_NEW(arena, Text, ODV_NOTE_COUNT);
    if (!(out->items = items) || !texts) return error_nomem(err);
    for (size_t i = 0; i < ODV_NOTE_COUNT; i++) {
        if (!column->notes[i].size) continue;
        const char *text = name_copy(arena, column->notes[i].at, column->notes[i].size);
        if (!text) return error_nomem(err);
        texts[i] = text_borrow(text, (uint32_t)strlen(text));
        items[out->count++] =
            (Attribute){names[i], {.type = TYPE_TEXT, .count = 1, .data = &texts[i]}};
    }
    return ST_OK;
}

static Status add_variables(Dataset *dataset, const Odv *odv, const uint64_t *chunk, Error *err) {
    static const uint32_t only_dimension;
    if (!(dataset->variables = ARENA_NEW(&dataset->arena, Variable, odv->column_count)))
        return error_nomem(err);
    for (OdvColumn *column = odv->columns; column < odv->columns + odv->column_count; column++) {
        Variable *variable = &dataset->variables[dataset->variable_count++];
        *variable = (Variable){.name = column->name,
                               .type = column->type,
                               .rank = 1,
                               .dimensions = &only_dimension,
                               .chunk = chunk,
                               .fill = odv_fill(column->type),
                               .storage = column};
        TRY(add_attributes(column, &dataset->arena, &variable->attributes, err));
    }
    return ST_OK;
}

static Status read_header(Opening *o, const uint64_t *chunk, Error *err) {
    size_t size = 0;
    for (size_t wanted = SAMPLE_BYTES; !size; wanted *= 2) {
        if (wanted > MAX_RECORD_BYTES)
            return error_set(err, ST_LIMIT, "no labels in the first %d MB", MAX_RECORD_BYTES >> 20);
        /* The columns borrow from the text, so it must not move once they have been read. */
        TRY(text_stream_fill(o->stream, wanted + SAMPLE_BYTES, &o->text, err));
        bool is_whole = text_stream_has_ended(o->stream);
        Span head = {text_of(o).at, is_whole ? o->text.size : wanted};
        TRY(odv_read_header(head, is_whole, &o->dataset->arena, o->odv, &size, err));
    }
    Span sample = span_skip(text_of(o), size);
    if (sample.size >= SAMPLE_BYTES)
        sample.size = whole_lines_size((Span){sample.at, SAMPLE_BYTES});
    Status st = odv_split(o->odv, sample, odv_count_rows(sample), &o->lanes->rows, err);
    if (st == ST_CORRUPT) text_blame_line(o->reader->source, NULL, size + o->lanes->rows.used, err);
    TRY(st);
    odv_settle_columns(o->odv, &o->lanes->rows);
    TRY(add_variables(o->dataset, o->odv, chunk, err));
    memmove(o->text.data, o->text.data + size, o->text.size -= size);
    o->offset = size;
    return ST_OK;
}

static Status count_lines(const Opening *o, Counted *block, Lane *lane, Error *err) {
    block->rows = odv_count_rows(block->text);
    return odv_find_last_station(o->odv, block->text, &lane->rows, &block->last_station, err);
}

/* Item 0 reads the next round meanwhile. */
static Status count_block(void *context, size_t item, size_t lane, Error *err) {
    Opening *o = context;
    if (!item)
        return text_stream_fill(o->stream, o->ahead.size + MAX(ROUND_BYTES, o->ahead.size),
                                &o->ahead, err);
    Counted *block = &o->round[item - 1];
    TRY(count_lines(o, block, &o->lanes[lane], err));
    block->packed.size = 0;
    if (!o->keeps_text) return ST_OK;
    return codec_compress(&o->lanes[lane].codecs, CODEC_LZ4_BLOCK, 1,
                          (Bytes){(const uint8_t *)block->text.at, block->text.size},
                          &block->packed, err);
}

static Status add_block(Opening *o, const Counted *counted, Error *err) {
    Odv *odv = o->odv;
    Arena *arena = &o->dataset->arena;
    if (arena->reserved > MAX_PACKED_BYTES)
        return error_set(err, ST_LIMIT,
                         "too large to read while it is compressed: decompress it first");
    Bytes packed = {arena_copy(arena, counted->packed.data, counted->packed.size),
                    counted->packed.size};
    if (!packed.data ||
        !(odv->blocks = arena_grow(arena, odv->blocks, odv->block_count, sizeof(OdvBlock))))
        return error_nomem(err);
    odv->blocks[odv->block_count++] =
        (OdvBlock){{counted->offset, counted->text.size}, odv->rows, o->station, packed};
    odv->rows += counted->rows;
    Span station = counted->last_station;
    if (!station.at) return ST_OK;
    o->station = (Span){arena_copy(arena, station.at, station.size), station.size};
    return o->station.at ? ST_OK : error_nomem(err);
}

/* Cuts blocks from the text, and moves the rest of it ahead. Returns how many. */
static size_t cut_round(Opening *o) {
    Span text = text_of(o), rest = text;
    size_t count = 0;
    if (!text_stream_has_ended(o->stream)) rest.size = whole_lines_size(rest);
    for (; rest.size && count < BLOCKS_PER_ROUND; count++) {
        Span beyond = span_skip(rest, MIN(rest.size, o->block_bytes));
        span_take_line(&beyond);
        o->round[count].text = (Span){rest.at, rest.size - beyond.size};
        o->round[count].offset = o->offset;
        o->offset += rest.size - beyond.size;
        rest = beyond;
    }
    o->ahead.size = 0;
    buffer_append(&o->ahead, rest.at, text.size - (size_t)(rest.at - text.at));
    return count;
}

static Status refuse_long_line(Error *err) {
    return error_set(err, ST_LIMIT, "a line has more than %d MB", MAX_RECORD_BYTES >> 20);
}

static Status index_in_rounds(Opening *o, Pool *pool, Error *err) {
    while (o->text.size || !text_stream_has_ended(o->stream)) {
        TRY(access_check_cancelled(o->reader->access, err));
        size_t count = cut_round(o);
        if (!count && o->text.size > MAX_RECORD_BYTES) return refuse_long_line(err);
        TRY(pool_for(pool, count + 1, count_block, o, err));
        for (size_t i = 0; i < count; i++) TRY(add_block(o, &o->round[i], err));
        Buffer counted = o->text;
        o->text = o->ahead;
        o->ahead = counted;
    }
    return ST_OK;
}

/* The position after the first line end from `at` on; past the end of the text if it has none. */
static size_t after_line_end(const Buffer *text, size_t at) {
    while (at < text->size && text->data[at] != '\n' && text->data[at] != '\r') at++;
    return at + 1;
}

/* A slice holds the lines that follow the line ends in its part of the file. */
static Status count_slice(void *context, size_t item, size_t lane, Error *err) {
    Opening *o = context;
    Buffer *text = &o->lanes[lane].text;
    uint64_t from = o->offset - 1 + item * o->block_bytes;
    uint64_t left = source_size(o->reader->source) - from;
    size_t start = 0, end = SIZE_MAX;
    TRY(access_check_cancelled(o->reader->access, err));
    for (text->size = 0; end > text->size && text->size < left;) {
        if (text->size > MAX_RECORD_BYTES) return refuse_long_line(err);
        Extent more = {from + text->size,
                       MIN(MAX(text->size, o->block_bytes + LINE_GUESS), left - text->size)};
        void *at = buffer_extend(text, more.size);
        TRY(at ? source_read(o->reader->source, more, at, err) : error_nomem(err));
        start = after_line_end(text, 0);
        if (start > MIN(o->block_bytes, text->size)) return ST_OK;
        end = after_line_end(text, o->block_bytes);
    }
    Counted *slice = &o->slices[item];
    slice->text = (Span){(const char *)text->data + start, MIN(end, text->size) - start};
    slice->offset = from + start;
    TRY(count_lines(o, slice, &o->lanes[lane], err));
    Span *station = &slice->last_station;
    if (!station->at) return ST_OK;
    station->at = arena_copy(&o->lanes[lane].stations, station->at, station->size);
    return station->at ? ST_OK : error_nomem(err);
}

/* Each thread reads for itself, into memory that stays in its cache. */
static Status index_in_slices(Opening *o, Pool *pool, Error *err) {
    size_t count = (source_size(o->reader->source) - o->offset) / o->block_bytes + 1;
    if (!(o->slices = calloc(count, sizeof *o->slices))) return error_nomem(err);
    TRY(pool_for(pool, count, count_slice, o, err));
    for (size_t i = 0; i < count; i++)
        if (o->slices[i].text.size) TRY(add_block(o, &o->slices[i], err));
    return ST_OK;
}

static Status index_blocks(Opening *o, Pool *pool, Error *err) {
    /* Each block keeps a line, which must stay a small part of it. */
    o->block_bytes =
        MIN(MAX(o->odv->column_count * BLOCK_BYTES_PER_COLUMN, LEAST_BLOCK_BYTES), SAMPLE_BYTES);
    bool is_sliced = !o->keeps_text && !source_is_remote(o->reader->source);
    return (is_sliced ? index_in_slices : index_in_rounds)(o, pool, err);
}

/* Read as a station, a row of sums would double every sum. A cruise of that name has a date. */
static Status refuse_totals(Opening *o, Error *err) {
    const Odv *odv = o->odv;
    Records *rows = &o->lanes->rows;
    if (!o->station.at) return ST_OK;
    TRY(records_split(rows, o->station, (Punctuation){.delimiter = odv->delimiter}, true, err));
    if (!span_means_total(odv_cell(rows, *records_items(rows), 0))) return ST_OK;
    for (size_t c = 0; c < odv->column_count; c++)
        if (type_is_time(odv->columns[c].type) && odv_cell(rows, *records_items(rows), c).size)
            return ST_OK;
    return error_set(err, ST_CORRUPT,
                     "the last station looks like a spreadsheet's totals: remove that row");
}

static Status fill_dataset(Opening *o, Pool *pool, Error *err) {
    Dataset *dataset = o->dataset;
    uint64_t *chunk = ARENA_NEW(&dataset->arena, uint64_t, 1);
    dataset->storage = o->odv = ARENA_NEW(&dataset->arena, Odv, 1);
    dataset->dimensions = ARENA_NEW(&dataset->arena, Dimension, 1);
    if (!chunk || !o->odv || !dataset->dimensions || !o->lanes) return error_nomem(err);
    TRY(text_stream_open(o->reader->source, NULL, &o->stream, err));
    o->keeps_text = !text_stream_is_plain(o->stream);
    TRY(read_header(o, chunk, err));
    TRY(index_blocks(o, pool, err));
    TRY(refuse_totals(o, err));
    *chunk = MAX(o->odv->rows / MAX(o->odv->block_count * o->block_bytes / CHUNK_BYTES, 1), 1);
    dataset->dimensions[dataset->dimension_count++] =
        (Dimension){"row", o->odv->rows, .has_no_index = true};
    dataset->keeps_order = dataset->shares_chunks = true;
    dataset->read = odv_read;
    return ST_OK;
}

static Status odv_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    (void)options;
    Pool *pool = store_pool(reader->access->store, reader->entry->path);
    Opening o = {
        .dataset = dataset, .reader = reader, .lanes = calloc(pool_size(pool), sizeof(Lane))};
    Status st = fill_dataset(&o, pool, err);
    for (size_t i = 0; o.lanes && i < pool_size(pool); i++) {
        records_free(&o.lanes[i].rows);
        codecs_free(&o.lanes[i].codecs);
        buffer_free(&o.lanes[i].text);
        arena_free(&o.lanes[i].stations);
    }
    for (size_t i = 0; i < BLOCKS_PER_ROUND; i++) buffer_free(&o.round[i].packed);
    free(o.slices);
    free(o.lanes);
    buffer_free(&o.text);
    buffer_free(&o.ahead);
    text_stream_close(o.stream);
    return st;
}

const Format format_odv = {
    .name = "odv",
    .selector = {.extensions = (const char *const[]){".txt", ".txt.zst", NULL}},
    .open = odv_open,
};
