#include "format/parquet/values.h"

#include "format/parquet/layout.h"
#include "format/parquet/pages.h"

/* Packed numbers are loaded as whole words, which may end past their page. */
enum { PADDING = 8, READ_AHEAD = 32 << 10, MOST_ROWS = 1 << 24 };

/* CODEC_COUNT for one that the table lacks. */
static CodecId codec_of(const Chunk *chunk) {
    switch (chunk->codec) {
    case PACKED_SNAPPY: return CODEC_SNAPPY;
    case PACKED_GZIP: return CODEC_GZIP;
    case PACKED_ZSTD: return CODEC_ZSTD;
    case PACKED_LZ4_RAW: return CODEC_LZ4_BLOCK;
    default: return CODEC_COUNT;
    }
}

/* Small integers are stored in 32 bits. */
static size_t cell_size_of(const ParquetColumn *column) {
    return column->stored_type == STORED_INT32 ? sizeof(int32_t) : type_size(column->type);
}

uint64_t parquet_decoded_size(const ParquetFooter *footer, const RowGroup *group) {
    const uint32_t known = 1 << ENCODING_PLAIN | 1 << ENCODING_PLAIN_DICTIONARY |
                           1 << ENCODING_RLE | 1 << ENCODING_BIT_PACKED |
                           1 << ENCODING_RLE_DICTIONARY;
    uint64_t size = 0;
    for (size_t c = 0; c < footer->column_count; c++) {
        const ParquetColumn *column = &footer->columns[c];
        const Chunk *chunk = &group->chunks[column->first_leaf];
        if (column->type == TYPE_COUNT || chunk->type != column->stored_type ||
            chunk->values != group->rows || chunk->values > MOST_ROWS ||
            chunk->plain_size > UINT32_MAX || !chunk->encodings || chunk->encodings & ~known ||
            (chunk->codec != PACKED_NOT && codec_of(chunk) == CODEC_COUNT))
            return UINT64_MAX;
        size += chunk->values * (cell_size_of(column) + 1) + chunk->plain_size;
    }
    return size;
}

typedef struct {
    ParquetDecoder *decoder;
    Source *source;
    const ParquetColumn *column;
    const Chunk *chunk;
    Error *err;
    size_t cell_size;
    uint64_t offset; /* in the file, of what follows `held` */
    Cursor held;
    Values dictionary;
    uint32_t *numbers; /* room for one for each row */
} Reading;

static Status damaged_page(const Reading *r) {
    return error_set(r->err, ST_CORRUPT, "a page is damaged");
}

/* Long text stays in its page. */
static Status make_room(const Reading *r, uint64_t size, bool holds_values, uint8_t **out) {
    if (atomic_fetch_sub(r->decoder->room, (int64_t)size) < (int64_t)size)
        return error_set(r->err, ST_CORRUPT, "its pages claim far more than the footer does");
    Arena *arena =
        holds_values && r->column->type == TYPE_TEXT ? r->decoder->arena : &r->decoder->scratch;
    if (!(*out = arena_alloc(arena, size + PADDING, 1))) return error_nomem(r->err);
    memset(*out + size, 0, PADDING);
    return ST_OK;
}

/* Some writers understate a chunk's size, so that bounds only what is read ahead. */
static Status hold(Reading *r, uint64_t size) {
    if (r->held.left >= size) return ST_OK;
    uint64_t end = r->chunk->extent.offset + r->chunk->extent.size, lacking = size - r->held.left;
    uint64_t ahead = end > r->offset ? MIN(end - r->offset, READ_AHEAD) : 0;
    Extent more = {r->offset, MAX(lacking, ahead)};
    uint8_t *bytes;
    TRY(make_room(r, r->held.left + more.size, r->chunk->codec == PACKED_NOT, &bytes));
    if (r->held.left) memcpy(bytes, r->held.at, r->held.left);
    TRY(source_read(r->source, more, bytes + r->held.left, r->err));
    r->held = cursor_over(bytes, r->held.left + more.size);
    r->offset += more.size;
    return ST_OK;
}

/* A header does not give its own length. */
static Status next_page(Reading *r, Page *page, Cursor *stored) {
    for (uint64_t size = 1;; size = 2 * r->held.left + 1) {
        TRY(hold(r, size));
        Cursor c = r->held;
        *page = parquet_read_page(&c);
        if (c.failed && r->held.left > r->chunk->extent.size) return damaged_page(r);
        if (c.failed) continue;
        r->held = c;
        TRY(hold(r, page->stored_size));
        *stored = cursor_split(&r->held, page->stored_size);
        return ST_OK;
    }
}

static Status decompress(const Reading *r, bool is_compressed, size_t size, Cursor *bytes) {
    Filter filter = {.id = codec_of(r->chunk)};
    size_t count = is_compressed && bytes->left;
    if (r->chunk->codec == PACKED_NOT) return ST_OK;
    uint8_t *plain;
    TRY(codec_check_claim(&filter, count, bytes->left, size, r->err));
    TRY(make_room(r, size, true, &plain));
    TRY(codec_decode(&r->decoder->codecs, &filter, count, (Bytes){bytes->at, bytes->left}, plain,
                     size, r->err));
    *bytes = cursor_over(plain, size);
    return ST_OK;
}

static void unpack(const uint8_t *bits, size_t width, size_t count, uint32_t *restrict out) {
    for (size_t i = 0, at = 0; i < count; i++, at += width) {
        uint64_t word;
        memcpy(&word, bits + at / 8, sizeof word);
        out[i] = (uint32_t)(word >> at % 8 & ((UINT64_C(1) << width) - 1));
    }
}

/* Runs of one number take turns with groups of eight packed ones. */
KERNEL static bool read_runs(Cursor c, size_t width, size_t count, uint32_t *out) {
    for (size_t length; count && width <= 32; count -= length, out += length) {
        uint64_t header = cursor_varint(&c);
        length = MIN(MIN(header >> 1, count) * (header & 1 ? 8 : 1), count);
        if (header & 1) {
            const uint8_t *bits = cursor_take(&c, (length * width + 7) / 8);
            if (bits) unpack(bits, width, length, out);
        } else {
            uint32_t number = (uint32_t)cursor_le(&c, (width + 7) / 8);
            for (size_t i = 0; i < length; i++) out[i] = number;
        }
        if (c.failed) return false;
    }
    return !count;
}

/* Gives how many are set. */
KERNEL static size_t narrow_flags(const uint32_t *numbers, size_t count, uint8_t *restrict out) {
    uint32_t set = 0;
    for (size_t i = 0; i < count; i++) set += out[i] = numbers[i] == 1;
    return set;
}

static Status read_text(const Reading *r, Cursor c, size_t count, Text *out) {
    for (size_t i = 0; i < count; i++) {
        uint32_t size = (uint32_t)cursor_le(&c, 4);
        const char *bytes = (const char *)cursor_take(&c, size);
        if (c.failed) return damaged_page(r);
        if (!text_is_utf8(bytes, size))
            return error_set(r->err, ST_CORRUPT, "its text is not valid UTF-8");
        out[i] = text_borrow(bytes, size);
    }
    return ST_OK;
}

static Status read_plain(const Reading *r, Cursor c, size_t count, void *out) {
    if (r->column->type == TYPE_TEXT) return read_text(r, c, count, out);
    bool is_packed = r->column->type == TYPE_BOOL;
    const uint8_t *bytes = cursor_take(&c, is_packed ? (count + 7) / 8 : count * r->cell_size);
    if (c.failed) return damaged_page(r);
    if (is_packed)
        widen_bits(bytes, 0, count, out);
    else
        memcpy(out, bytes, count * r->cell_size);
    return ST_OK;
}

static Status read_dictionary(Reading *r, const Page *page, Cursor c) {
    uint8_t *cells;
    TRY(decompress(r, true, page->plain_size, &c));
    TRY(make_room(r, page->values * r->cell_size, false, &cells));
    r->dictionary = (Values){r->column->type, page->values, cells, NULL};
    return read_plain(r, c, page->values, cells);
}

#define LOOK_UP(T) \
    for (size_t i = 0; i < count; i++) ((T *)out)[i] = ((const T *)r->dictionary.data)[indices[i]]

KERNEL static bool look_up(const Reading *r, const uint32_t *indices, size_t count,
                           void *restrict out) {
    uint32_t greatest = 0;
    for (size_t i = 0; i < count; i++) greatest = MAX(greatest, indices[i]);
    if (greatest >= r->dictionary.count) return false;
    switch (r->cell_size) {
    case 1: LOOK_UP(uint8_t); break;
    case 4: LOOK_UP(uint32_t); break;
    case 8: LOOK_UP(uint64_t); break;
    default: LOOK_UP(Text);
    }
    return true;
}

static Status read_values(const Reading *r, uint32_t encoding, Cursor c, size_t count, void *out) {
    if (!count) return ST_OK;
    if (encoding == ENCODING_PLAIN) return read_plain(r, c, count, out);
    if (encoding == ENCODING_RLE && r->column->type == TYPE_BOOL) {
        if (!read_runs(cursor_split(&c, cursor_le(&c, 4)), 1, count, r->numbers))
            return damaged_page(r);
        narrow_flags(r->numbers, count, out);
        return ST_OK;
    }
    if (encoding != ENCODING_RLE_DICTIONARY && encoding != ENCODING_PLAIN_DICTIONARY)
        return error_set(r->err, ST_CORRUPT,
                         "a page has an encoding that the footer does not list");
    size_t width = cursor_le(&c, 1);
    return read_runs(c, width, count, r->numbers) && look_up(r, r->numbers, count, out)
               ? ST_OK
               : damaged_page(r);
}

#define SPREAD(T)                                                                      \
    for (T *all = cells; rows-- > kept;) all[rows] = valid[rows] ? all[--kept] : (T) { \
            0                                                                          \
        }

/* Moves the first `kept` cells to the valid rows. */
static void spread(void *cells, size_t cell_size, const uint8_t *valid, size_t rows, size_t kept) {
    switch (cell_size) {
    case 1: SPREAD(uint8_t); break;
    case 4: SPREAD(uint32_t); break;
    case 8: SPREAD(uint64_t); break;
    default: SPREAD(Text);
    }
}

static Status read_data(const Reading *r, const Page *page, Cursor c, size_t first, size_t rows,
                        Values *out) {
    cursor_take(&c, page->repetitions_size);
    Cursor levels = cursor_split(&c, page->definitions_size);
    uint64_t levels_size = (uint64_t)page->repetitions_size + page->definitions_size;
    if (c.failed || levels_size > page->plain_size) return damaged_page(r);
    TRY(decompress(r, page->is_compressed, page->plain_size - levels_size, &c));
    size_t kept = rows;
    if (r->column->is_optional) {
        if (!page->is_v2) levels = cursor_split(&c, cursor_le(&c, 4));
        if (!read_runs(levels, 1, rows, r->numbers)) return damaged_page(r);
        kept = narrow_flags(r->numbers, rows, out->valid + first);
    }
    void *cells = (char *)out->data + first * r->cell_size;
    TRY(read_values(r, page->encoding, c, kept, cells));
    if (kept < rows) spread(cells, r->cell_size, out->valid + first, rows, kept);
    return ST_OK;
}

static Status read_pages(Reading *r, Values *out) {
    for (size_t done = 0; done < out->count;) {
        Page page;
        Cursor stored;
        TRY(next_page(r, &page, &stored));
        if (page.is_dictionary) TRY(read_dictionary(r, &page, stored));
        if (!page.is_data) continue;
        size_t rows = MIN(page.values, out->count - done);
        TRY(read_data(r, &page, stored, done, rows, out));
        done += rows;
    }
    return ST_OK;
}

static void narrow_integers(const Values *values) {
    uint8_t *bytes = values->data;
    bool has_two = type_size(values->type) == 2;
    for (size_t i = 0; has_two && i < values->count; i++) memmove(bytes + 2 * i, bytes + 4 * i, 2);
    for (size_t i = 0; !has_two && i < values->count; i++) bytes[i] = bytes[4 * i];
}

Status parquet_decode(ParquetDecoder *decoder, Source *source, const ParquetColumn *column,
                      const Chunk *chunk, size_t rows, Values *out, Error *err) {
    arena_reset(&decoder->scratch);
    Reading r = {decoder,
                 source,
                 column,
                 chunk,
                 err,
                 cell_size_of(column),
                 chunk->extent.offset,
                 .numbers = arena_alloc(&decoder->scratch, rows, sizeof *r.numbers)};
    /* Most columns that may have NULLs have none, so the flags are kept only where they count. */
    *out = (Values){column->type, rows, arena_alloc(decoder->arena, rows, r.cell_size),
                    arena_alloc(&decoder->scratch, rows, 1)};
    if (!r.numbers || !out->data || !out->valid) return error_nomem(err);
    TRY(read_pages(&r, out));
    if (type_size(column->type) < r.cell_size) narrow_integers(out);
    bool has_nulls = column->is_optional && memchr(out->valid, 0, rows);
    out->valid = has_nulls ? arena_copy(decoder->arena, out->valid, rows) : NULL;
    return has_nulls && !out->valid ? error_nomem(err) : ST_OK;
}
