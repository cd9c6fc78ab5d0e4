#include "format/atlas/segment_writer.h"

#include <libdeflate.h>

#include "format/atlas/footer_writer.h"
#include "format/atlas/ledger.h"

/* Gives the size of the blocks together. */
static uint64_t set_blocks(Archiver *a, size_t root, const AtlasColumn *column) {
    const SpilledBlock *blocks = (const SpilledBlock *)column->blocks.data;
    uint64_t offset = 0;
    Run run = archiver_begin(a);
    for (size_t i = 0; i < column->blocks.size / sizeof *blocks;
         offset += blocks[i++].extent.size) {
        size_t place = archiver_add(a, BLOCK_SIZE);
        archiver_set(a, place, i, 4);
        archiver_set(a, place + BLOCK_OFFSET, offset, 8);
        archiver_set(a, place + BLOCK_STORED, blocks[i].extent.size, 8);
        archiver_set(a, place + BLOCK_PLAIN, blocks[i].size, 8);
        archiver_set(a, place + BLOCK_CODEC, 1, 1);
        archiver_set_string(a, place + BLOCK_CODEC + RKYV_PAYLOAD, "lz4", 3);
    }
    archiver_set_vec(a, root + ROOT_BLOCKS, archiver_end(a, run, BLOCK_SIZE));
    return offset;
}

static void set_strings(Archiver *a, size_t root, const AtlasColumn *column) {
    const Text *strings = (const Text *)column->strings.data;
    Run run = archiver_begin(a);
    for (size_t i = 0; i < column->strings.size / sizeof *strings; i++)
        archiver_set_string(a, archiver_add(a, RKYV_STRING), text_data(&strings[i]),
                            strings[i].size);
    archiver_set_vec(a, root + ROOT_STRINGS, archiver_end(a, run, RKYV_STRING));
}

typedef struct {
    Archiver footer;
    Buffer spilled, ledger, packed;
    Codecs codecs;
} Lane;

typedef struct {
    BundleWriter *writer;
    WriterColumn **columns;
    Lane *lanes;
} Finishing;

static Status make_footer_and_ledger(BundleWriter *writer, const AtlasColumn *column, Lane *lane,
                                     uint64_t *blocks_size, Error *err) {
    Archiver *a = &lane->footer;
    a->out.size = lane->ledger.size = 0;
    ledger_put_blocks(&lane->ledger, (const SpilledBlock *)column->blocks.data,
                      column->blocks.size / sizeof(SpilledBlock));
    Run whole = archiver_begin(a);
    size_t root = archiver_add(a, ROOT_SIZE);
    archiver_set(a, root, FOOTER_VERSION, 4);
    *blocks_size = set_blocks(a, root, column);
    set_strings(a, root, column);
    Run run = archiver_begin(a);
    const Note *notes = (const Note *)column->base.notes.data;
    for (size_t i = 0; i < column->base.notes.size / sizeof *notes; i++) {
        TRY(draft_read(&writer->spill, notes[i].extent, &lane->spilled, err));
        lane->spilled.size -= sizeof(uint64_t);
        size_t size = load_le(lane->spilled.data + lane->spilled.size, sizeof(uint64_t));
        lane->spilled.size -= size;
        buffer_append(&lane->ledger, lane->spilled.data + lane->spilled.size, size);
        archiver_resume(a, &lane->spilled);
    }
    archiver_set_vec(a, root + ROOT_ARRAYS, archiver_end(a, run, ARRAY_SIZE));
    archiver_end(a, whole, ROOT_SIZE);
    return archiver_status(a, err);
}

static Status write_segment(void *context, size_t item, size_t lane_number, Error *err) {
    const Finishing *work = context;
    BundleWriter *writer = work->writer;
    AtlasColumn *column = (AtlasColumn *)work->columns[item];
    Lane *lane = &work->lanes[lane_number];
    uint64_t size;
    TRY(make_footer_and_ledger(writer, column, lane, &size, err));
    Buffer *footer = &lane->footer.out;
    if (lane->ledger.size > INT32_MAX)
        return error_set(err, ST_LIMIT, "the datasets are too many for one store");
    TRY(writer_compress(&lane->codecs, &lane->ledger, &lane->packed, err));
    LedgerMark mark = {(uint32_t)lane->packed.size, (uint32_t)lane->ledger.size,
                       libdeflate_crc32(0, footer->data, footer->size)};
    buffer_append(&lane->packed, &mark, sizeof mark);
    TRY(buffer_status(&lane->packed, err));
    buffer_le(footer, footer->size, 8);
    buffer_append(footer, ARRAY_FILE_MAGIC, MAGIC_SIZE);
    TRY(buffer_status(footer, err));
    size += lane->packed.size + footer->size;
    uint64_t offset = atomic_fetch_add(&writer->output.size, size);
    column->segment = (Extent){offset, size};

    const SpilledBlock *blocks = (const SpilledBlock *)column->blocks.data;
    for (size_t i = 0; i < column->blocks.size / sizeof *blocks;
         offset += blocks[i++].extent.size) {
        TRY(access_check_cancelled(writer->access, err));
        TRY(draft_read(&writer->spill, blocks[i].extent, &lane->spilled, err));
        TRY(draft_write(&writer->output, offset, lane->spilled.data, lane->spilled.size, err));
    }
    TRY(draft_write(&writer->output, offset, lane->packed.data, lane->packed.size, err));
    return draft_write(&writer->output, offset + lane->packed.size, footer->data, footer->size,
                       err);
}

Status atlas_finish(BundleWriter *writer, Error *err) {
    size_t lanes = pool_size(writer->pool);
    Finishing work = {writer, writer_columns(writer), ARENA_NEW(&writer->arena, Lane, lanes)};
    if (!work.columns || !work.lanes) return error_nomem(err);
    Status st = pool_for(writer->pool, writer->columns.count, write_segment, &work, err);
    for (size_t i = 0; i < lanes; i++) {
        archiver_free(&work.lanes[i].footer);
        buffer_free(&work.lanes[i].spilled);
        buffer_free(&work.lanes[i].ledger);
        buffer_free(&work.lanes[i].packed);
        codecs_free(&work.lanes[i].codecs);
    }
    return st ? st : atlas_write_footer(writer, work.columns, err);
}
