/* ipc_arrays.h: the arrays in the body of one IPC message. Only for the readers here. */
#pragma once

#include "wire/ipc_reader.h"

/* Finds the values of a dictionary's field; NULL if the stream has given none. */
typedef ArrowArray *DictionaryLookup(const void *context, const IpcField *field);

typedef struct {
    FlatTable records; /* a RecordBatch of Message.fbs */
    Source *source;    /* holds the body, unless `memory` does */
    const uint8_t *memory;
    Extent body;
    bool is_big_endian, unions_have_validity;
    DictionaryLookup *dictionary_of;
    const void *context;
    Codecs *codecs;
    Arena *arena;
} IpcMessage;

/* Reads the needed children of a struct into *out. */
Status ipc_arrays_read(const IpcMessage *message, const ArrowSchema *columns, const IpcNeed *needs,
                       ArrowArray *out, Error *err);
