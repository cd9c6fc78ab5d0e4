/* The parsers of tables: Arrow IPC, CSV and Parquet. */
#include <sys/mman.h>
#include <unistd.h>

#include "format/csv/csv.h"
#include "format/parquet/part.h"
#include "format/parquet/values.h"
#include "fuzz.h"
#include "wire/ipc_reader.h"

enum { MOST_BATCHES = 8, ONE_QUERY_IN = 16 };

/* Whether the file is sound. */
typedef bool Parser(Source *source, Arena *arena);

static bool parse_file(const char *name, Bytes input, Parser *parse) {
    Arena arena = {0};
    Entry entry;
    Source *source;
    Error err;
    fuzz_write_file(name, input);
    fuzz_require(store_stat(&fuzz_access, name, &arena, &entry, &err), &err);
    fuzz_require(source_open(&fuzz_access, &entry, &source, &err), &err);
    bool is_sound = parse(source, &arena);
    source_close(source);
    arena_free(&arena);
    return is_sound;
}

static bool parse_arrow(Source *source, Arena *arena) {
    IpcReader *reader;
    Error err;
    if (ipc_reader_open(source, arena, &reader, &err)) return false;
    size_t columns = (size_t)ipc_reader_schema(reader)->n_children, count;
    IpcNeed *needs = ARENA_NEW(arena, IpcNeed, columns);
    for (size_t i = 0; needs && i < columns; i++) needs[i] = IPC_LOAD;
    if (!needs || ipc_reader_prepare(reader, needs, &count, &err)) return false;
    Codecs codecs = {0};
    Status st = ST_OK;
    for (size_t i = 0; !st && i < MIN(count, MOST_BATCHES); i++)
        st = ipc_reader_batch(reader, i, needs, &codecs, arena, &(ArrowArray){0}, &err);
    codecs_free(&codecs);
    return !st;
}

/* The engine is slow to start a query, so only some of the sound files go on into its vectors. */
static void run_arrow(const char *name, Bytes input) {
    if (parse_file(name, input, parse_arrow) &&
        !(hash_bytes(input.data, input.size) % ONE_QUERY_IN))
        fuzz_statement("FROM read_arrow('arrow')");
}

static bool parse_csv(Source *source, Arena *arena) {
    CsvOptions options = {.punctuation.quote = '"', .skip = -1, .sample_rows = 8};
    CsvLayout layout;
    CsvReader reader = {0};
    CsvBlock block = {0};
    Error err;
    Status st = csv_inspect(source, &options, NULL, arena, &layout, &err);
    if (!st) st = csv_reader_open(source, &layout, 0, &reader, &err);
    while (!st && !(st = csv_reader_next(&reader, &block, &err)) && block.text.size) {
        st = csv_block_rows(&reader, &block, &err);
        for (size_t i = 0; !st && i < layout.column_count; i++) {
            CellKind kind = layout.columns[i].kind;
            st = csv_block_cells(&reader, &block, i, kind ? kind : CELLS_TEXT, arena,
                                 &(CsvCells){0}, &err);
        }
    }
    csv_block_free(&block);
    csv_reader_close(&reader);
    return !st;
}

static void run_csv(const char *name, Bytes input) {
    parse_file(name, input, parse_csv);
}

static void decode_group(Source *source, const ParquetFooter *footer, const RowGroup *group,
                         Arena *arena) {
    enum { MOST_BYTES = 4 << 20 };
    _Atomic int64_t room = 4 * MOST_BYTES;
    ParquetDecoder decoder = {.arena = arena, .room = &room};
    for (size_t c = 0; c < footer->column_count; c++) {
        ParquetFooter alone = {.columns = &footer->columns[c], .column_count = 1};
        Values out;
        if (parquet_decoded_size(&alone, group) > MOST_BYTES ||
            parquet_decode(&decoder, source, alone.columns,
                           &group->chunks[alone.columns->first_leaf], group->rows, &out,
                           &(Error){""}))
            continue;
        fuzz_touch(out.data, out.count * type_size(out.type));
        for (const Text *text = out.data; out.type == TYPE_TEXT && out.count--; text++)
            fuzz_touch(text_data(text), MIN(text->size, 100));
    }
    codecs_free(&decoder.codecs);
    arena_free(&decoder.scratch);
}

static bool parse_parquet(Source *source, Arena *arena) {
    ParquetFooter footer;
    Error err;
    if (parquet_read_schema(source, arena, &footer, &err)) return false;
    if (parquet_read_footer(source, arena, &footer, &err)) return false;
    for (size_t i = 0; i < footer.group_count; i++) {
        fuzz_touch(footer.groups[i].encoded.data, footer.groups[i].encoded.size);
        fuzz_touch(footer.groups[i].chunks, footer.leaf_count * sizeof(Chunk));
        if (i < MOST_BATCHES) decode_group(source, &footer, &footer.groups[i], arena);
    }
    ParquetPart part = {&footer, footer.groups, footer.group_count,
                        arena_alloc(arena, footer.column_count, 1)};
    int file = memfd_create("part", 0);
    if (part.count && part.wanted && memset(part.wanted, true, footer.column_count))
        (void)parquet_join_part(source, &part, file, &err);
    close(file);
    return true;
}

static void run_parquet(const char *name, Bytes input) {
    parse_file(name, input, parse_parquet);
}

const Target table_targets[] = {{"arrow", run_arrow},       {"csv", run_csv},
                                {"parquet", run_parquet},   {"json_rows", run_json_rows},
                                {"sql_rows", run_sql_rows}, {0}};
