/* ipc_schema.h: the schema of an IPC file or stream, from its untrusted metadata. */
#pragma once

#include "base/arena.h"
#include "wire/arrow_type.h"
#include "wire/flatbuffer.h"

enum { IPC_MAX_DEPTH = 64, IPC_UNION_IDS = 128 };

/* A dictionary's field has the type of its indices, and schema.dictionary that of its values. */
typedef struct {
    ArrowSchema schema; /* without metadata or a release function */
    ArrowType type;
    int64_t dictionary_id;
    const int8_t *child_of_id; /* of a union; -1 for an id that it lacks */
} IpcField;

static inline const IpcField *ipc_field(const ArrowSchema *schema) {
    return (const IpcField *)schema;
}

static inline const IpcField *ipc_child(const IpcField *field, int64_t index) {
    return ipc_field(field->schema.children[index]);
}

/* `table` is a Schema of Schema.fbs. What *out points to dies with arena. */
Status ipc_schema_parse(FlatTable table, Arena *arena, IpcField *out, Error *err);
