/* ipc_format.h: the numbers that Arrow's Message.fbs, Schema.fbs and File.fbs fix.
 *
 * A message is IPC_CONTINUATION, the size of its metadata in 4 bytes, the metadata, and a body.
 * A file is IPC_MAGIC padded to 8 bytes, a stream, the footer, its size in 4 bytes, and IPC_MAGIC.
 */
#pragma once

#include <stdint.h>

#define IPC_MAGIC "ARROW1"
#define IPC_CONTINUATION UINT32_C(0xffffffff)
#define IPC_NOT_COMPRESSED UINT64_MAX /* in place of the plain size of a buffer */

enum { IPC_MAGIC_SIZE = 6, IPC_PREFIX_SIZE = 8, IPC_VERSION_4 = 3, IPC_VERSION_5 = 4 };
enum { IPC_LZ4_FRAME, IPC_ZSTD };
enum { HEADER_SCHEMA = 1, HEADER_DICTIONARY, HEADER_RECORDS };

/* The fields of each table. */
enum { MESSAGE_VERSION, MESSAGE_HEADER_TYPE, MESSAGE_HEADER, MESSAGE_BODY_SIZE };
enum { FOOTER_VERSION, FOOTER_SCHEMA, FOOTER_DICTIONARIES, FOOTER_RECORDS };
enum { SCHEMA_ENDIANNESS, SCHEMA_COLUMNS, SCHEMA_METADATA };
enum {
    COLUMN_NAME,
    COLUMN_NULLABLE,
    COLUMN_TYPE_TAG,
    COLUMN_TYPE,
    COLUMN_ENCODING,
    COLUMN_CHILDREN,
    COLUMN_METADATA,
};
enum { ENCODING_ID, ENCODING_INDEX_TYPE, ENCODING_IS_ORDERED };
enum { RECORDS_LENGTH, RECORDS_NODES, RECORDS_BUFFERS, RECORDS_COMPRESSION, RECORDS_VARIADIC };
enum { DICTIONARY_ID, DICTIONARY_RECORDS, DICTIONARY_IS_DELTA };

typedef struct {
    int64_t length, null_count;
} IpcNode;

/* A buffer's place in the body. */
typedef struct {
    int64_t offset, size;
} IpcSpan;

/* A message's place in the file. Its metadata size includes the prefix. */
typedef struct {
    int64_t offset;
    int32_t metadata_size, padding;
    int64_t body_size;
} IpcBlock;
